# Kernels take untyped pointers, and name matrices and compile-time constants in upper case.
# ruff: noqa: ANN001, ANN201, ANN202, C901, N803, N806
"""The fused selective scan for GPUs.

A program is one sequence and up to 32 channels, with its (state, channels) tile in registers. It
walks the sequence in groups of four steps. A group is loaded, activated and stored as one
(steps, channels) tile, so that memory is waited for once a group and no lane repeats a softplus.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..scan import CHUNK

# The backward kernel names one variable for each step of a group.
_STEPS = tl.constexpr(4)
_GROUPS_PER_CHUNK = tl.constexpr(CHUNK // _STEPS.value)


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
    program_count, arguments = _build_arguments(
        u, delta, A, B, C, D, delta_bias, z, zoh, use_softplus, reverse
    )
    with torch.cuda.device_of(u):
        forward_kernel[(program_count,)](y, states, KEEP_STATES=states.numel() > 0, **arguments)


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
    program_count, arguments = _build_arguments(
        u, delta, A, B, C, D, delta_bias, z, zoh, use_softplus, reverse
    )
    batch, length, channels = u.shape
    d_state = A.shape[1]
    grad_u, grad_delta = u.new_empty(u.shape), delta.new_empty(u.shape)
    grad_z = grad_u if z is None else z.new_empty(u.shape)
    # Partial sums, one for each program: A's rows, then D and delta_bias; and B and C.
    per_channel = states.new_empty(batch, d_state + 2, channels)
    per_step = states.new_empty(2, program_count // batch, batch, length, d_state)
    scratch = states.new_empty(
        program_count, _GROUPS_PER_CHUNK.value, arguments["BLOCK_N"], arguments["BLOCK_C"]
    )
    with torch.cuda.device_of(u):
        backward_kernel[(program_count,)](
            *(grad_y.contiguous(), states, scratch),
            *(grad_u, grad_delta, grad_z, per_channel, *per_step),
            **arguments,
        )
    sums = per_channel.sum(0)
    # An operator's results may not share memory.
    grad_B, grad_C = (part.sum(0) for part in per_step)
    grad_D, grad_bias = (row.clone() for row in sums[d_state:])
    return [grad_u, grad_delta, sums[:d_state].T, grad_B, grad_C, grad_D, grad_bias, grad_z]


def _build_arguments(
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
) -> tuple[int, dict[str, Any]]:
    """Return the grid size and the keyword arguments that both kernels share."""
    batch, length, channels = u.shape
    block_n = triton.next_power_of_2(max(A.shape[1], _STEPS.value))
    block_c = min(32, max(4096 // block_n, 8))
    arguments = dict(
        A_ptr=A.T.float().contiguous(),
        D_ptr=D.contiguous(),
        bias_ptr=delta_bias.contiguous(),
        length=length,
        channels=channels,
        d_state=A.shape[1],
        GATED=z is not None,
        ZOH=zoh,
        SOFTPLUS=use_softplus,
        REVERSE=reverse,
        BLOCK_N=block_n,
        BLOCK_C=block_c,
        # 16 states a thread is as many as the backward pass can keep in registers.
        num_warps=min(max(block_n // 16, 1), 8),
        enable_fp_fusion=True,
    )
    for name, tensor in dict(u=u, delta=delta, z=u if z is None else z, B=B, C=C).items():
        # Slices of a projection's output, which is what a mixer passes, are read in place.
        rows = tensor.flatten(0, 1)
        rows = rows if rows.stride(1) == 1 else rows.contiguous()
        arguments |= {f"{name}_ptr": rows, f"{name}_stride": rows.stride(0)}
    return batch * triton.cdiv(channels, block_c), arguments


@triton.jit
def _load_float32(pointer, mask):
    return tl.load(pointer, mask, other=0.0).to(tl.float32)


@triton.jit
def _exp(x):
    # One instruction on the GPU, where tl.exp takes more to handle subnormals.
    return tl.exp2(x * 1.4426950408889634)


@triton.jit
def _locate_program(channels, BLOCK_C: tl.constexpr):
    """Return the batch index, the channel block index and the (1, BLOCK_C) channel indices."""
    blocks = (channels + BLOCK_C - 1) // BLOCK_C
    block = tl.program_id(0) % blocks
    c = block * BLOCK_C + tl.arange(0, BLOCK_C)[None, :]
    return (tl.program_id(0) // blocks).to(tl.int64), block, c


@triton.jit
def _load_dynamics(A_ptr, n, c, d_state, channels):
    """Return A and 1 / A. Where A is 0, the zero-order hold uses its series instead."""
    A = _load_float32(A_ptr + n.to(tl.int64) * channels + c, (n < d_state) & (c < channels))
    return A, 1.0 / tl.where(A == 0.0, 1.0, A)


@triton.jit
def _get_token_row(b, step, length, REVERSE: tl.constexpr):
    """Return the row of the flattened (batch * length) tensor that `step` reads."""
    return b * length + (length - 1 - step if REVERSE else step)


@triton.jit
def _compute_step_size(biased, mask, SOFTPLUS: tl.constexpr):
    """Return Δ, which is 0 past the end of the sequence so that the state is unchanged."""
    dt = biased
    if SOFTPLUS:
        e = _exp(-tl.abs(biased))
        series = e * (1.0 - e * (0.5 - e * (1 / 3 - e * 0.25)))
        dt = tl.maximum(biased, 0.0) + tl.where(e < 0.03, series, tl.log(1.0 + e))
    return tl.where(mask, dt, 0.0)


@triton.jit
def _select_row(tile, i):
    """Return row `i` of a (_STEPS, BLOCK_C) tile."""
    return tl.sum(tl.where(tl.arange(0, _STEPS)[:, None] == i, tile, 0.0), 0)[None, :]


@triton.jit
def _discretize_step(dt, A, inverse_A, ZOH: tl.constexpr):
    """Return exp(ΔA), the factor that turns B into B̄, and that factor's derivative by A."""
    x = dt * A
    decay = _exp(x)
    if ZOH:
        # The closed forms cancel for small ΔA. q is the series of (exp(x) - 1 - x) / x².
        small = tl.abs(x) < 0.25
        q = dt * (0.5 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120))))
        zoh_factor = tl.where(small, dt + x * q, (decay - 1.0) * inverse_A)
        derivative = tl.where(small, dt * (zoh_factor - q), (dt * decay - zoh_factor) * inverse_A)
    else:
        zoh_factor, derivative = dt, 0.0
    return decay, zoh_factor, derivative


@triton.jit
def _update_state(h, dts, us, i, B, A, inverse_A, ZOH: tl.constexpr):
    """Return the state after step `i` of a group."""
    decay, zoh_factor, _ = _discretize_step(_select_row(dts, i), A, inverse_A, ZOH)
    return decay * h + zoh_factor * _select_row(us, i) * B


# fmt: off
@triton.jit
def forward_kernel(
    y_ptr, states_ptr,
    u_ptr, delta_ptr, z_ptr, A_ptr, B_ptr, C_ptr, D_ptr, bias_ptr,
    u_stride, delta_stride, z_stride, B_stride, C_stride, length, channels, d_state,
    GATED: tl.constexpr, ZOH: tl.constexpr, SOFTPLUS: tl.constexpr, REVERSE: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_C: tl.constexpr, KEEP_STATES: tl.constexpr,
):
    # fmt: on
    b, _, c = _locate_program(channels, BLOCK_C)
    n, steps = tl.arange(0, BLOCK_N)[:, None], tl.arange(0, _STEPS)[:, None]
    A, inverse_A = _load_dynamics(A_ptr, n, c, d_state, channels)
    D, bias = _load_float32(D_ptr + c, c < channels), _load_float32(bias_ptr + c, c < channels)
    groups = (length + _STEPS - 1) // _STEPS
    chunks = (groups + _GROUPS_PER_CHUNK - 1) // _GROUPS_PER_CHUNK

    h = tl.zeros((BLOCK_N, BLOCK_C), tl.float32)
    for group in tl.range(0, groups, num_stages=3):
        if KEEP_STATES:
            chunk = group // _GROUPS_PER_CHUNK
            if group == chunk * _GROUPS_PER_CHUNK:
                state_offsets = ((b * chunks + chunk) * d_state + n) * channels + c
                tl.store(states_ptr + state_offsets, h, (n < d_state) & (c < channels))
        start = group * _STEPS
        rows = _get_token_row(b, start + steps, length, REVERSE)
        mask = (start + steps < length) & (c < channels)
        us = _load_float32(u_ptr + rows * u_stride + c, mask)
        biased = _load_float32(delta_ptr + rows * delta_stride + c, mask) + bias
        dts = _compute_step_size(biased, mask, SOFTPLUS)

        ys = D * us
        for i in tl.static_range(_STEPS):
            row = _get_token_row(b, tl.minimum(start + i, length - 1), length, REVERSE)
            B = _load_float32(B_ptr + row * B_stride + n, n < d_state)
            C = _load_float32(C_ptr + row * C_stride + n, n < d_state)
            h = _update_state(h, dts, us, i, B, A, inverse_A, ZOH)
            ys = tl.where(steps == i, ys + tl.sum(h * C, 0)[None, :], ys)
        if GATED:
            zs = _load_float32(z_ptr + rows * z_stride + c, mask)
            ys *= zs * tl.sigmoid(zs)
        tl.store(y_ptr + rows * channels + c, ys, mask)


# fmt: off
@triton.jit
def backward_kernel(
    grad_y_ptr, states_ptr, scratch_ptr,
    grad_u_ptr, grad_delta_ptr, grad_z_ptr, per_channel_ptr, grad_B_ptr, grad_C_ptr,
    u_ptr, delta_ptr, z_ptr, A_ptr, B_ptr, C_ptr, D_ptr, bias_ptr,
    u_stride, delta_stride, z_stride, B_stride, C_stride, length, channels, d_state,
    GATED: tl.constexpr, ZOH: tl.constexpr, SOFTPLUS: tl.constexpr, REVERSE: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_C: tl.constexpr,
):
    # fmt: on
    b, block, c = _locate_program(channels, BLOCK_C)
    flat_n = tl.arange(0, BLOCK_N)
    n, steps = flat_n[:, None], tl.arange(0, _STEPS)[:, None]
    A, inverse_A = _load_dynamics(A_ptr, n, c, d_state, channels)
    D, bias = _load_float32(D_ptr + c, c < channels), _load_float32(bias_ptr + c, c < channels)
    groups = (length + _STEPS - 1) // _STEPS
    chunks = (groups + _GROUPS_PER_CHUNK - 1) // _GROUPS_PER_CHUNK
    batch = tl.num_programs(0) // ((channels + BLOCK_C - 1) // BLOCK_C)
    scratch_ptr += tl.program_id(0).to(tl.int64) * (_GROUPS_PER_CHUNK * BLOCK_N * BLOCK_C)
    scratch_ptr += n * BLOCK_C + tl.arange(0, BLOCK_C)[None, :]

    grad_state = tl.zeros((BLOCK_N, BLOCK_C), tl.float32)
    grad_A = tl.zeros((BLOCK_N, BLOCK_C), tl.float32)
    grad_D = tl.zeros((_STEPS, BLOCK_C), tl.float32)
    grad_bias = tl.zeros((_STEPS, BLOCK_C), tl.float32)
    for chunk_offset in range(chunks):
        chunk = chunks - 1 - chunk_offset
        first = chunk * _GROUPS_PER_CHUNK
        group_count = tl.minimum(groups - first, _GROUPS_PER_CHUNK)

        # Replay the chunk and keep the state before each group: little enough to stay in cache.
        state_offsets = ((b * chunks + chunk) * d_state + n) * channels + c
        h = _load_float32(states_ptr + state_offsets, (n < d_state) & (c < channels))
        tl.store(scratch_ptr, h)
        for group in tl.range(0, group_count - 1, num_stages=2):
            start = (first + group) * _STEPS
            rows = _get_token_row(b, start + steps, length, REVERSE)
            us = _load_float32(u_ptr + rows * u_stride + c, c < channels)
            biased = _load_float32(delta_ptr + rows * delta_stride + c, c < channels) + bias
            dts = _compute_step_size(biased, c < channels, SOFTPLUS)
            for i in tl.static_range(_STEPS):
                row = _get_token_row(b, start + i, length, REVERSE)
                B = _load_float32(B_ptr + row * B_stride + n, n < d_state)
                h = _update_state(h, dts, us, i, B, A, inverse_A, ZOH)
            tl.store(scratch_ptr + (group + 1) * (BLOCK_N * BLOCK_C), h)
        tl.debug_barrier()

        for group_offset in range(group_count):
            group = group_count - 1 - group_offset
            start = (first + group) * _STEPS
            rows = _get_token_row(b, start + steps, length, REVERSE)
            mask = (start + steps < length) & (c < channels)
            us = _load_float32(u_ptr + rows * u_stride + c, mask)
            biased = _load_float32(delta_ptr + rows * delta_stride + c, mask) + bias
            grad_outs = _load_float32(grad_y_ptr + rows * channels + c, mask)
            if GATED:
                zs = _load_float32(z_ptr + rows * z_stride + c, mask)
            dts = _compute_step_size(biased, mask, SOFTPLUS)

            # Replay the group, pushing the state before each step on a stack of registers.
            previous = tl.load(scratch_ptr + group * (BLOCK_N * BLOCK_C))
            second, third, fourth = previous, previous, previous
            step_count = tl.minimum(length - start, _STEPS)
            for i in range(step_count - 1):
                second, third, fourth = previous, second, third
                row = _get_token_row(b, start + i, length, REVERSE)
                B = _load_float32(B_ptr + row * B_stride + n, n < d_state)
                previous = _update_state(previous, dts, us, i, B, A, inverse_A, ZOH)

            grad_ys = grad_outs
            if GATED:
                gates = tl.sigmoid(zs)
                grad_ys = grad_outs * zs * gates
                grad_outs *= gates * (1.0 + zs * (1.0 - gates))
            ys, grad_us, grad_dts = D * us, D * grad_ys, tl.zeros((_STEPS, BLOCK_C), tl.float32)
            grad_D += grad_ys * us
            for j in range(step_count):
                i = step_count - 1 - j
                row = _get_token_row(b, start + i, length, REVERSE)
                B = _load_float32(B_ptr + row * B_stride + n, n < d_state)
                C = _load_float32(C_ptr + row * C_stride + n, n < d_state)
                dt, u, grad_y = _select_row(dts, i), _select_row(us, i), _select_row(grad_ys, i)
                decay, zoh_factor, derivative = _discretize_step(dt, A, inverse_A, ZOH)

                grad_h = grad_state + grad_y * C
                grad_state = grad_h * decay
                grad_input_term, grad_exponent = grad_h * zoh_factor, grad_state * previous
                input_term = u * B
                grad_A += grad_exponent * dt
                if ZOH:
                    grad_A += grad_h * input_term * derivative
                grad_dt = grad_exponent * A + (grad_state if ZOH else grad_h) * input_term

                current, is_current = decay * previous + zoh_factor * input_term, steps == i
                grad_dts = tl.where(is_current, tl.sum(grad_dt, 0)[None, :], grad_dts)
                grad_u = tl.sum(grad_input_term * B, 0)[None, :]
                grad_us = tl.where(is_current, grad_us + grad_u, grad_us)
                if GATED:
                    ys = tl.where(is_current, ys + tl.sum(current * C, 0)[None, :], ys)
                partial = (block.to(tl.int64) * batch * length + row) * d_state + flat_n
                tl.store(grad_B_ptr + partial, tl.sum(grad_input_term * u, 1), flat_n < d_state)
                tl.store(grad_C_ptr + partial, tl.sum(current * grad_y, 1), flat_n < d_state)
                previous, second, third = second, third, fourth

            if SOFTPLUS:
                grad_dts *= tl.sigmoid(biased)
            grad_bias += grad_dts
            tl.store(grad_u_ptr + rows * channels + c, grad_us, mask)
            tl.store(grad_delta_ptr + rows * channels + c, grad_dts, mask)
            if GATED:
                tl.store(grad_z_ptr + rows * channels + c, grad_outs * ys, mask)
        tl.debug_barrier()

    sums = b * (d_state + 2)
    tl.store(per_channel_ptr + (sums + n) * channels + c, grad_A, (n < d_state) & (c < channels))
    per_channel_ptr += (sums + d_state) * channels + c
    tl.store(per_channel_ptr, tl.sum(grad_D, 0)[None, :], c < channels)
    tl.store(per_channel_ptr + channels, tl.sum(grad_bias, 0)[None, :], c < channels)
