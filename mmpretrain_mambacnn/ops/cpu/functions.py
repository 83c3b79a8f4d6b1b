"""Elementary functions on vectors, with a relative error below 1e-6. All of them propagate NaN."""

from typing import Any, TypeAlias

from .launch import inline
from .simd import select_if_less, shift_into_exponent

Vector: TypeAlias = Any

LN2 = 0.6931471805599453
# Adding this rounds a float32 to an integer k, and leaves k + 127 in its lowest bits.
_ROUNDING_OFFSET = 1.5 * 2**23 + 127
# 2^-127 is encoded as 0, so results flush to zero instead of becoming subnormal.
_EXPONENT_LIMIT = 127.0


@inline
def compute_exp2_terms(x: Vector) -> tuple[Vector, Vector, Vector]:
    """Return 2^x, 2^x - 1 and q, where q = (2^x - 1 - x ln 2) / x² if |x| < 0.5."""
    x = select_if_less(x, -_EXPONENT_LIMIT, -_EXPONENT_LIMIT, x)
    x = select_if_less(_EXPONENT_LIMIT, x, _EXPONENT_LIMIT, x)
    shifted = x + _ROUNDING_OFFSET
    r = x - (shifted - _ROUNDING_OFFSET)
    q = 0.24022415 + r * (0.055503525 + r * (0.009663116 + r * 0.001339511))  # A minimax fit.
    exp2_r_minus_one = r * (LN2 + r * q)
    power = shift_into_exponent(shifted)
    return power * exp2_r_minus_one + power, power * exp2_r_minus_one + (power - 1.0), q


@inline
def sigmoid(x: Vector) -> Vector:
    return 1.0 / (1.0 + compute_exp2_terms(x * (-1 / LN2))[0])


@inline
def silu(x: Vector) -> Vector:
    return x / (1.0 + compute_exp2_terms(x * (-1 / LN2))[0])


@inline
def compute_silu_derivative(x: Vector, sigmoid_x: Vector) -> Vector:
    return sigmoid_x * (1.0 + x * (1.0 - sigmoid_x))


@inline
def softplus(x: Vector) -> Vector:
    """Return max(x, 0) + log(1 + e), where e = exp(-|x|) and log(1 + e) = 2 atanh(e / (2 + e))."""
    e = compute_exp2_terms(select_if_less(x, 0.0, x, 0.0 - x) * (1 / LN2))[0]
    s = e / (2.0 + e)
    w = s * s
    series = 2.0 + w * (2 / 3 + w * (2 / 5 + w * (2 / 7 + w * (2 / 9 + w * (2 / 11 + w / 6)))))
    return select_if_less(x, 0.0, 0.0, x) + s * series
