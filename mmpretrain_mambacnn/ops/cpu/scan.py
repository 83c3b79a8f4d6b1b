"""The fused selective scan for CPUs.

A job is one sequence and up to 128 channels, in vectors. It processes the sequence a chunk at a
time, so that what the backward pass recomputes stays in the first-level cache. Exponentials have
loops of their own: in a longer loop, the processor can't overlap their dependency chains.
"""

import torch
import torch.nn.functional as F
from numpy import ndarray
from torch import Tensor

from ..reference import CHUNK
from .functions import LN2, compute_exp2_terms, compute_silu_derivative, sigmoid, silu, softplus
from .launch import allocate_scratch, compile_kernel, launch_kernel
from .simd import (
    REGISTER_LANES,
    accumulate,
    define_vector_intrinsics,
    load_scalar,
    prefetch,
    reduce_lanes,
    select_if_less,
    store,
)

LANES = 2 * REGISTER_LANES
load, splat = define_vector_intrinsics(LANES)
# Activations run on several steps at once, to overlap their dependency chains.
_WIDE_STEPS = 4
load_wide, _ = define_vector_intrinsics(_WIDE_STEPS * LANES)
# Sums over channels are reduced to this width before they are accumulated.
_SUM = REGISTER_LANES
load_sum, splat_sum = define_vector_intrinsics(_SUM)
_GROUP = 128
# A multiple of every processor's LANES, so that padding never depends on how a kernel was compiled.
_CHANNEL_MULTIPLE = 32
# The ZOH factor divides by A. This close to 0 it equals its limit, Δ, in float32.
_SMALLEST_A = 1e-20
# Rows of the working memory, one vector for each step of a chunk. The forward pass uses four.
_DT, _U, _Y, _GATE = range(4)
_GRAD_Y, _GRAD_U, _GRAD_DT, _DT_DERIVATIVE = range(4, 8)
# For one state: exp(ΔA), exp(ΔA) - 1, the ZOH factor's derivative by A, and the previous state.
_DECAY, _EXPM1, _D_FACTOR, _STATE = range(8, 12)


def forward(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    delta_bias: Tensor,
    z: Tensor | None,
    zoh: bool,
    use_softplus: bool,
    reverse: bool,
    y: Tensor,
    states: Tensor,
) -> None:
    """Fill `y`, and `states` unless it is empty."""
    inputs = _prepare_inputs(u, delta, A, B, C, D, delta_bias, z)
    batch, _, channels = inputs[0].shape
    is_in_place = inputs[0].dtype == y.dtype and channels == y.shape[2]
    padded_y = y if is_in_place else torch.empty_like(inputs[0])
    padded_states = states if is_in_place else states.new_empty(*states.shape[:3], channels)
    flags = (z is not None, zoh, use_softplus, reverse)
    job_count = batch * _count_groups(channels)
    launch_kernel(
        _forward, job_count, u.numel() * A.shape[1], *inputs, flags, padded_y, padded_states
    )
    if not is_in_place:
        y.copy_(padded_y[..., : y.shape[2]])
        states.copy_(padded_states[..., : y.shape[2]])


def backward(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    delta_bias: Tensor,
    z: Tensor | None,
    zoh: bool,
    use_softplus: bool,
    reverse: bool,
    grad_y: Tensor,
    states: Tensor,
) -> list[Tensor]:
    """Return the gradients of u, delta, A, B, C, D, delta_bias and z."""
    inputs = _prepare_inputs(u, delta, A, B, C, D, delta_bias, z)
    padded_u = inputs[0]
    batch, length, channels = padded_u.shape
    state_size, groups = A.shape[1], _count_groups(channels)
    grad_u, grad_delta = torch.empty_like(padded_u), torch.empty_like(padded_u)
    grad_z = grad_u if z is None else torch.empty_like(padded_u)
    # Partial sums, one for each job: A's rows, then D and delta_bias; and B beside C.
    per_channel = states.new_zeros(batch, state_size + 2, channels)
    per_step = states.new_empty(2, groups, batch, length, state_size)
    launch_kernel(
        _backward,
        batch * groups,
        u.numel() * state_size,
        *inputs,
        (z is not None, zoh, use_softplus, reverse),
        _pad_channels(grad_y, padded_u.dtype),
        _pad_channels(states),
        *(grad_u, grad_delta, grad_z, per_channel, per_step),
    )
    grad_u, grad_delta, grad_z, sums = (
        grad[..., : u.shape[2]] for grad in (grad_u, grad_delta, grad_z, per_channel.sum(0))
    )
    grad_b, grad_c = (partial_sums.sum(0) for partial_sums in per_step)
    grad_d, grad_bias = (row.clone() for row in sums[state_size:])
    return [grad_u, grad_delta, sums[:state_size].T, grad_b, grad_c, grad_d, grad_bias, grad_z]


def _prepare_inputs(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    delta_bias: Tensor,
    z: Tensor | None,
) -> tuple[Tensor, ...]:
    sequences = (u, delta, u if z is None else z)
    is_bfloat16 = all(tensor.dtype == torch.bfloat16 for tensor in sequences)
    rates = _pad_channels(A.T)
    rates = rates.masked_fill(rates.abs() < _SMALLEST_A, -_SMALLEST_A)
    return (
        *(
            _pad_channels(tensor, torch.bfloat16 if is_bfloat16 else torch.float32)
            for tensor in sequences
        ),
        *(rates, rates.reciprocal(), B.float().contiguous(), C.float().contiguous()),
        *(_pad_channels(D), _pad_channels(delta_bias)),
    )


def _pad_channels(tensor: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return a contiguous tensor whose last axis is zero-padded to `_CHANNEL_MULTIPLE`."""
    if padding := -tensor.shape[-1] % _CHANNEL_MULTIPLE:
        tensor = F.pad(tensor, (0, padding))
    return tensor.to(dtype).contiguous()


def _count_groups(channels: int) -> int:
    return (channels + _GROUP - 1) // _GROUP


@compile_kernel
def _forward(  # noqa: C901 (one fused loop nest)
    first: int,
    last: int,
    u: ndarray,
    delta: ndarray,
    z: ndarray,
    A: ndarray,
    inverse_rates: ndarray,
    B: ndarray,
    C: ndarray,
    D: ndarray,
    delta_bias: ndarray,
    flags: tuple[bool, bool, bool, bool],
    y: ndarray,
    states: ndarray,
) -> None:
    is_gated, zoh, use_softplus, reverse = flags
    batch, length, channels = u.shape
    state_size = A.shape[0]
    h = allocate_scratch(_GROUP // LANES, state_size, LANES)
    work = allocate_scratch(4, CHUNK + 1, LANES)
    rates = allocate_scratch(state_size, 3, LANES)  # A / ln 2, 1 / A and exp(ΔA) - 1.
    for job in range(first, last):
        b, base = job % batch, job // batch * _GROUP
        h[:] = 0
        for start in range(0, length, CHUNK):
            count = min(CHUNK, length - start)
            origin, direction = (length - 1 - start, -1) if reverse else (start, 1)
            for block in range(min(_GROUP, channels - base) // LANES):
                c = base + block * LANES
                for n in range(state_size):
                    store(rates, (n, 0, 0), load(A, (n, c)) * (1 / LN2))
                    store(rates, (n, 1, 0), load(inverse_rates, (n, c)))
                    if states.shape[1]:
                        store(states, (b, start // CHUNK, n, c), load(h, (block, n, 0)))
                for i in range(count):
                    index = (b, origin + direction * i, c)
                    store(work, (_DT, i, 0), load(delta, index) + load(delta_bias, (c,)))
                    store(work, (_U, i, 0), load(u, index))
                    store(work, (_GATE, i, 0), load(z, index))
                for i in range(0, count if use_softplus else 0, _WIDE_STEPS):
                    store(work, (_DT, i, 0), softplus(load_wide(work, (_DT, i, 0))))
                is_last_block = c + LANES == min(base + _GROUP, channels)
                next_step, next_c = (CHUNK, base) if is_last_block else (0, c + LANES)
                for i in range(count):
                    t = origin + direction * i
                    dt, x = load(work, (_DT, i, 0)), load(work, (_U, i, 0))
                    next_index = (b, t + direction * next_step, next_c)
                    prefetch(u, next_index, LANES)
                    prefetch(delta, next_index, LANES)
                    prefetch(z, next_index, LANES)
                    prefetch(y, next_index, LANES)
                    for n in range(state_size):
                        store(rates, (n, 2, 0), compute_exp2_terms(dt * load(rates, (n, 0, 0)))[1])
                    out = x * load(D, (c,))
                    for n in range(state_size):
                        state, expm1 = load(h, (block, n, 0)), load(rates, (n, 2, 0))
                        input_term = x * load_scalar(B, (b, t, n))
                        if zoh:
                            state += expm1 * (state + input_term * load(rates, (n, 1, 0)))
                        else:
                            state += expm1 * state + dt * input_term
                        store(h, (block, n, 0), state)
                        out += state * load_scalar(C, (b, t, n))
                    store(work, (_Y, i, 0), out)
                for i in range(0, count if is_gated else 0, _WIDE_STEPS):
                    gate = silu(load_wide(work, (_GATE, i, 0)))
                    store(work, (_Y, i, 0), load_wide(work, (_Y, i, 0)) * gate)
                for i in range(count):
                    store(y, (b, origin + direction * i, c), load(work, (_Y, i, 0)))


@compile_kernel
def _backward(  # noqa: C901 (one fused loop nest)
    first: int,
    last: int,
    u: ndarray,
    delta: ndarray,
    z: ndarray,
    A: ndarray,
    inverse_rates: ndarray,
    B: ndarray,
    C: ndarray,
    D: ndarray,
    delta_bias: ndarray,
    flags: tuple[bool, bool, bool, bool],
    grad_y: ndarray,
    states: ndarray,
    grad_u: ndarray,
    grad_delta: ndarray,
    grad_z: ndarray,
    per_channel: ndarray,
    per_step: ndarray,
) -> None:
    is_gated, zoh, use_softplus, reverse = flags
    batch, length, channels = u.shape
    state_size = A.shape[0]
    work = allocate_scratch(12, CHUNK + 1, LANES)  # An odd length avoids cache conflicts.
    carry = allocate_scratch(_GROUP // LANES, state_size, LANES)
    weights = allocate_scratch(state_size, CHUNK, 2)  # This chunk's B and C, in scan order.
    grad_weights = allocate_scratch(state_size, CHUNK, 2 * _SUM)
    for job in range(first, last):
        b, group = job % batch, job // batch
        carry[:] = 0
        for chunk in range(states.shape[1] - 1, -1, -1):
            start = chunk * CHUNK
            count = min(CHUNK, length - start)
            origin, direction = (length - 1 - start, -1) if reverse else (start, 1)
            for i in range(count):
                for n in range(state_size):
                    weights[n, i, 0] = B[b, origin + direction * i, n]
                    weights[n, i, 1] = C[b, origin + direction * i, n]

            for block in range(min(_GROUP, channels - group * _GROUP) // LANES):
                c = group * _GROUP + block * LANES
                skip, bias = load(D, (c,)), load(delta_bias, (c,))
                for i in range(count):
                    index = (b, origin + direction * i, c)
                    store(work, (_DT, i, 0), load(delta, index) + bias)
                    store(work, (_U, i, 0), load(u, index))
                    store(work, (_GATE, i, 0), load(z, index))
                    store(work, (_GRAD_Y, i, 0), load(grad_y, index))
                for i in range(0, count if use_softplus else 0, _WIDE_STEPS):
                    store(work, (_DT_DERIVATIVE, i, 0), sigmoid(load_wide(work, (_DT, i, 0))))
                    store(work, (_DT, i, 0), softplus(load_wide(work, (_DT, i, 0))))
                for i in range(0, count if is_gated else 0, _WIDE_STEPS):
                    store(work, (_Y, i, 0), sigmoid(load_wide(work, (_GATE, i, 0))))
                for i in range(count):
                    dy = load(work, (_GRAD_Y, i, 0))
                    if is_gated:  # From here on, _GATE holds the gate's gradient divided by y.
                        gate, sigmoid_gate = load(work, (_GATE, i, 0)), load(work, (_Y, i, 0))
                        store(work, (_GATE, i, 0), dy * compute_silu_derivative(gate, sigmoid_gate))
                        dy *= gate * sigmoid_gate
                        store(work, (_GRAD_Y, i, 0), dy)
                    store(work, (_Y, i, 0), load(work, (_U, i, 0)) * skip)
                    store(work, (_GRAD_U, i, 0), dy * skip)
                    store(work, (_GRAD_DT, i, 0), splat(0.0))

                is_last_block = c + LANES == min((group + 1) * _GROUP, channels)
                next_step, next_c = (-CHUNK, group * _GROUP) if is_last_block else (0, c + LANES)
                for n in range(state_size):
                    for i in range(n, CHUNK, state_size):
                        next_index = (b, origin + direction * (i + next_step), next_c)
                        index = (b, origin + direction * i, c)
                        prefetch(u, next_index, LANES)
                        prefetch(delta, next_index, LANES)
                        prefetch(z, next_index, LANES)
                        prefetch(grad_y, next_index, LANES)
                        prefetch(grad_u, index, LANES)
                        prefetch(grad_delta, index, LANES)
                        prefetch(grad_z, index, LANES)
                    rate, inverse = load(A, (n, c)), load(inverse_rates, (n, c))
                    binary_rate = rate * (1 / LN2)
                    for i in range(count):
                        decay, expm1, q = compute_exp2_terms(load(work, (_DT, i, 0)) * binary_rate)
                        store(work, (_DECAY, i, 0), decay)
                        store(work, (_EXPM1, i, 0), expm1)
                        store(work, (_D_FACTOR, i, 0), q)

                    state = load(states, (b, chunk, n, c))
                    for i in range(count):
                        dt, expm1 = load(work, (_DT, i, 0)), load(work, (_EXPM1, i, 0))
                        input_term = load(work, (_U, i, 0)) * weights[n, i, 0]
                        decay = load(work, (_DECAY, i, 0))
                        store(work, (_STATE, i, 0), state)
                        if zoh:
                            factor = expm1 * inverse
                            # The closed form of the derivative cancels for small ΔA.
                            q = load(work, (_D_FACTOR, i, 0)) * (1 / LN2**2)
                            series = dt * (factor - dt * q)
                            closed = (dt * decay - factor) * inverse
                            derivative = select_if_less(expm1, -0.28, closed, series)
                            store(work, (_D_FACTOR, i, 0), derivative)
                            state = decay * state + factor * input_term
                        else:
                            state = decay * state + dt * input_term
                        accumulate(work, (_Y, i, 0), state * weights[n, i, 1])
                        grad_c = state * load(work, (_GRAD_Y, i, 0))
                        accumulate(grad_weights, (n, i, _SUM), reduce_lanes(grad_c, _SUM))

                    carried, grad_rate = load(carry, (block, n, 0)), splat(0.0)
                    for i in range(count - 1, -1, -1):
                        dt, x = load(work, (_DT, i, 0)), load(work, (_U, i, 0))
                        expm1, state = load(work, (_EXPM1, i, 0)), load(work, (_STATE, i, 0))
                        b_value = load_scalar(weights, (n, i, 0))
                        c_value = load_scalar(weights, (n, i, 1))
                        grad_state = carried + load(work, (_GRAD_Y, i, 0)) * c_value
                        carried = grad_state * load(work, (_DECAY, i, 0))
                        input_term, grad_exponent = x * b_value, carried * state
                        if zoh:
                            grad_input_term = grad_state * expm1 * inverse
                            grad_dt = grad_exponent * rate + carried * input_term
                            grad_factor = grad_state * input_term
                            grad_rate += (
                                grad_factor * load(work, (_D_FACTOR, i, 0)) + grad_exponent * dt
                            )
                        else:
                            grad_input_term = grad_state * dt
                            grad_dt = grad_exponent * rate + grad_state * input_term
                            grad_rate += grad_exponent * dt
                        accumulate(grad_weights, (n, i, 0), reduce_lanes(grad_input_term * x, _SUM))
                        accumulate(work, (_GRAD_U, i, 0), grad_input_term * b_value)
                        accumulate(work, (_GRAD_DT, i, 0), grad_dt)
                    store(carry, (block, n, 0), carried)
                    accumulate(per_channel, (b, n, c), grad_rate)

                grad_skip, grad_bias = splat(0.0), splat(0.0)
                for i in range(count):
                    index = (b, origin + direction * i, c)
                    grad_dt = load(work, (_GRAD_DT, i, 0))
                    if use_softplus:
                        grad_dt *= load(work, (_DT_DERIVATIVE, i, 0))
                    if is_gated:
                        store(grad_z, index, load(work, (_GATE, i, 0)) * load(work, (_Y, i, 0)))
                    store(grad_u, index, load(work, (_GRAD_U, i, 0)))
                    store(grad_delta, index, grad_dt)
                    grad_skip += load(work, (_GRAD_Y, i, 0)) * load(work, (_U, i, 0))
                    grad_bias += grad_dt
                accumulate(per_channel, (b, state_size, c), grad_skip)
                accumulate(per_channel, (b, state_size + 1, c), grad_bias)

            for n in range(state_size):
                for i in range(count):
                    for operand in range(2):
                        lanes = (n, i, operand * _SUM)
                        t = origin + direction * i
                        per_step[operand, group, b, t, n] = reduce_lanes(
                            load_sum(grad_weights, lanes), 1
                        )
                        store(grad_weights, lanes, splat_sum(0.0))
