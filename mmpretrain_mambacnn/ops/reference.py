"""The selective scan in plain autograd: the reference that every kernel is tested against."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

# Below this |ΔA|, the derivative of expm1(ΔA)/A cancels, so the ZOH factor uses its series.
_SERIES_THRESHOLD = 0.03
# Backends store one state per CHUNK steps, and recompute the others in the backward pass.
CHUNK = 32


def selective_scan_reference(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    *,
    discretization: str = "zoh",
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    reverse: bool = False,
    chunk: int | None = None,
) -> Tensor:
    """Run `selective_scan` step by step, on any device and dtype.

    The arguments and the result are those of `selective_scan`. With `chunk`, only every
    `chunk`-th state is stored and the backward pass recomputes the others, which bounds memory.
    """
    result_dtype = u.dtype
    dtype = torch.promote_types(result_dtype, torch.float32)
    u, delta, A, B, C = (tensor.to(dtype) for tensor in (u, delta, A, B, C))
    if delta_bias is not None:
        delta = delta + delta_bias
    if delta_softplus:
        delta = F.softplus(delta)

    sequences = [tensor.flip(1) if reverse else tensor for tensor in (u, delta, B, C)]
    state = u.new_zeros(u.shape[0], *A.shape)
    outputs, zoh = [], discretization == "zoh"
    for chunks in zip(*(tensor.split(chunk or u.shape[1], 1) for tensor in sequences), strict=True):
        if chunk and torch.is_grad_enabled():
            output, state = checkpoint(_scan_chunk, state, A, zoh, *chunks, use_reentrant=False)
        else:
            output, state = _scan_chunk(state, A, zoh, *chunks)
        outputs.append(output)
    y = torch.cat(outputs, 1)

    if reverse:
        y = y.flip(1)
    if D is not None:
        y = y + D * u
    if z is not None:
        y = y * F.silu(z.to(dtype))
    return y.to(result_dtype)


selective_scan_chunked = partial(selective_scan_reference, chunk=CHUNK)


def _scan_chunk(state: Tensor, A: Tensor, zoh: bool, *sequences: Tensor) -> tuple[Tensor, Tensor]:
    outputs = []
    for u, delta, B, C in zip(*(tensor.unbind(1) for tensor in sequences), strict=True):
        exponent = delta[..., None] * A
        input_term = (delta * u)[..., None] * B[:, None]
        if zoh:
            input_term = input_term * _compute_exprel(exponent)
        state = exponent.exp() * state + input_term
        outputs.append((state * C[:, None]).sum(-1))
    return torch.stack(outputs, 1), state


def _compute_exprel(x: Tensor) -> Tensor:
    """Return (exp(x) - 1) / x, with an accurate value and derivative near 0."""
    is_small = x.abs() < _SERIES_THRESHOLD
    small_x, large_x = torch.where(is_small, x, 0.0), torch.where(is_small, 1.0, x)
    series = torch.ones_like(x)
    for order in range(7, 1, -1):
        series = 1 + series * small_x / order
    return torch.where(is_small, series, large_x.expm1() / large_x)
