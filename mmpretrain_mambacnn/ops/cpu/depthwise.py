"""Depthwise convolution on (batch, height, width, channels), fused with norms and SiLU.

Rows pass through a ring of float32 buffers, with 16 channels of adjacent columns side by side, so
that one wide vector holds several columns. A stride splits the columns into phases. A job is one
block of 16 channels of one image.
"""

from typing import Any, TypeAlias

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from .functions import compute_silu_derivative, sigmoid, silu
from .launch import (
    EMPTY_MATRIX,
    allocate_array,
    allocate_scratch,
    compile_kernel,
    get_inner_range,
    launch_kernel,
    to_array,
    to_tensor,
)
from .norm import (
    LANES,
    MEAN,
    SCALE,
    SHIFT,
    backpropagate_norm,
    compute_norm_table,
    load,
    make_bias_table,
    normalize_vector,
    splat,
)
from .simd import (
    REGISTER_LANES,
    accumulate,
    define_vector_intrinsics,
    prefetch,
    reduce_lanes,
    store,
    tile_vector,
)

# A wide vector fills eight registers.
_COLUMNS = 8 * REGISTER_LANES // LANES
_WIDE = _COLUMNS * LANES
load_wide, splat_wide = define_vector_intrinsics(_WIDE)
# For one row in the backward pass: the convolution's input, SiLU's derivative, and their gradient.
_INPUT, _DERIVATIVE, _GRAD = range(3)
Padding: TypeAlias = tuple[int, int, int, int]


def depthwise_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: int,
    padding: Padding,
    norm: nn.BatchNorm2d | None = None,
) -> Tensor:
    """Convolve `x`, or SiLU(norm(x)) if there is a `norm`, with autograd.

    `weight` is (channels, 1, height, width), as in `nn.Conv2d`. `padding` is left, right, top and
    bottom, as in `F.pad`, each less than the kernel size.
    """
    if norm is None:
        return _Depthwise.apply(x, weight, bias, stride, padding, weight.new_empty(0, 0), False)
    fused = (compute_norm_table(x, norm), norm.training, norm.weight, norm.bias)
    return _Depthwise.apply(x, weight, bias, stride, padding, *fused)


def infer_depthwise_silu(x: Tensor, weight: Tensor, bias: Tensor, padding: Padding) -> Tensor:
    """Return SiLU of the convolution of `x` at stride 1, without autograd."""
    table = make_bias_table(bias)
    y, _ = convolve_depthwise(to_array(x), pack_taps(weight), None, 1, padding, output_table=table)
    return to_tensor(y)


def convolve_depthwise(
    x: ndarray,
    taps: ndarray,
    bias: Tensor | None,
    stride: int,
    padding: Padding,
    input_table: Tensor | ndarray = EMPTY_MATRIX,
    output_table: ndarray = EMPTY_MATRIX,
) -> tuple[ndarray, ndarray]:
    """Convolve a contiguous array. Each norm table adds that norm and SiLU on its side.

    Returns:
        The output, and its sum over rows and columns, (batch, channels).
    """
    left, right, top, bottom = padding
    batch, height, width, channels = x.shape
    height = (height + top + bottom - taps.shape[1]) // stride + 1
    width = (width + left + right - taps.shape[2]) // stride + 1
    y = allocate_array((batch, height, width, channels), x.dtype == np.int16)
    sums = np.zeros((batch, channels), np.float32)
    launch_kernel(
        _forward,
        batch * len(taps),
        x.size * 2,
        *(x, taps, np.zeros(channels, np.float32) if bias is None else bias),
        *(input_table, output_table, (stride, top, left), y, sums),
    )
    return y, sums


def pack_taps(weight: Tensor) -> ndarray:
    """Return (channels, 1, height, width) as (channels / LANES, height, width, LANES)."""
    array = weight.numpy()
    return array.reshape(-1, LANES, *array.shape[2:]).transpose(0, 2, 3, 1).copy()


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: int,
        padding: Padding,
        table: Tensor,
        training: bool,
        *_affine: Tensor,
    ) -> Tensor:
        ctx.geometry = stride, padding[2], padding[0]
        ctx.training, ctx.has_bias = training, bias is not None
        ctx.save_for_backward(x, table, weight)
        return to_tensor(
            convolve_depthwise(to_array(x), pack_taps(weight), bias, stride, padding, table)[0]
        )

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, table, weight = ctx.saved_tensors
        taps = pack_taps(weight)
        grad_x, grad_taps = torch.empty_like(x), weight.new_zeros(len(x), *taps.shape)
        sums = weight.new_zeros(len(x), 3, x.shape[3])  # The norm's two, and the bias's.
        inputs = (grad.contiguous(), x, table, taps, ctx.geometry)
        launch_kernel(_backward, len(x) * len(taps), x.numel(), *inputs, grad_x, grad_taps, sums)
        sums = sums.sum(0)
        grad_affine: tuple[Tensor, ...] = ()
        if len(table):
            grad_affine = backpropagate_norm(grad_x, x, table, sums, ctx.training, grad_x)
        grad_weight = grad_taps.sum(0).permute(0, 3, 1, 2).reshape(weight.shape)
        return grad_x, grad_weight, sums[2] if ctx.has_bias else None, *[None] * 4, *grad_affine


@compile_kernel
def _forward(  # noqa: C901 (one fused loop nest)
    first: int,
    last: int,
    x: ndarray,
    taps: ndarray,
    bias: ndarray,
    input_table: ndarray,
    output_table: ndarray,
    geometry: tuple[int, int, int],
    y: ndarray,
    sums: ndarray,
) -> None:
    stride, top, left = geometry
    block_count, kernel_height, kernel_width, _ = taps.shape
    _, height, width, _ = x.shape
    output_width = y.shape[2]
    phase_width = output_width + kernel_width + _COLUMNS  # With padding for the last vector.
    slot_size = stride * phase_width
    ring = allocate_scratch(block_count, kernel_height * slot_size, LANES)
    output_row = allocate_scratch(1, output_width + _COLUMNS, LANES)
    ring_columns = np.empty(left + width + kernel_width, np.intp)
    for j in range(len(ring_columns)):
        ring_columns[j] = j % stride * phase_width + j // stride
    tap_offsets = np.empty(kernel_height * kernel_width, np.intp)

    for b in range(first // block_count, -(-last // block_count)):
        first_block, last_block = get_inner_range(first, last, b, block_count)
        buffered_rows = 0
        for i in range(y.shape[1]):
            origin = i * stride - top
            start, end = max(origin, 0), min(origin + kernel_height, height)
            tap_count = 0
            for row in range(start, end):
                for k in range(kernel_width):
                    tap_offsets[tap_count] = row % kernel_height * slot_size + ring_columns[k]
                    tap_count += 1
            for block in range(first_block, last_block):
                c = block * LANES
                for row in range(buffered_rows, end):
                    slot = row % kernel_height * slot_size
                    for j in range(width):
                        # A block's reads are strided, so fetch the next row in memory order.
                        prefetch(x, (b, row + stride, 0, c * width + j * LANES), LANES)
                        value = load(x, (b, row, j, c))
                        if len(input_table):
                            value = silu(normalize_vector(value, input_table, c))
                        store(ring, (block, slot + ring_columns[np.uintp(j + left)], 0), value)
                for j in range(0, output_width, _COLUMNS):
                    prefetch(y, (b, i + 1, 0, c * output_width + j * LANES), _WIDE)
                    total = tile_vector(load(bias, (c,)), _WIDE)
                    for t in range(tap_count):
                        tap = tile_vector(load(taps, (block, start - origin, t, 0)), _WIDE)
                        total += tap * load_wide(ring, (block, tap_offsets[t] + j, 0))
                    if len(output_table):
                        total *= tile_vector(load(output_table, (SCALE, c)), _WIDE)
                        total = silu(total + tile_vector(load(output_table, (SHIFT, c)), _WIDE))
                    store(output_row, (0, j, 0), total)
                row_sum = splat(0.0)
                for j in range(output_width):
                    value = load(output_row, (0, j, 0))
                    store(y, (b, i, j, c), value)
                    row_sum += value
                accumulate(sums, (b, c), row_sum)
            buffered_rows = end


@compile_kernel
def _backward(  # noqa: C901 (one fused loop nest)
    first: int,
    last: int,
    grad: ndarray,
    x: ndarray,
    table: ndarray,
    taps: ndarray,
    geometry: tuple[int, int, int],
    grad_x: ndarray,
    grad_taps: ndarray,
    sums: ndarray,
) -> None:
    """Compute both gradients in one pass over the input rows, since they read one window."""
    stride, top, left = geometry
    block_count, kernel_height, kernel_width, _ = taps.shape
    _, height, width, _ = x.shape
    output_width = grad.shape[2]
    phase_width = (-(-width // stride) + _COLUMNS - 1) // _COLUMNS * _COLUMNS
    slot_size = max(phase_width, output_width) + 2 * kernel_width
    ring = allocate_scratch(block_count, kernel_height * slot_size, LANES)
    row_buffer = allocate_scratch(3, stride * phase_width, LANES)
    buffer_columns = np.empty(width, np.intp)
    for j in range(width):
        buffer_columns[j] = j % stride * phase_width + j // stride
    # For each phase: the taps that touch the current row, and the offsets of their windows.
    tap_counts = np.empty(stride, np.intp)
    tap_indices = np.empty((stride, kernel_height * kernel_width), np.intp)
    tap_offsets = np.empty_like(tap_indices)

    for b in range(first // block_count, -(-last // block_count)):
        first_block, last_block = get_inner_range(first, last, b, block_count)
        buffered_rows = 0
        for i in range(height):
            start = max((i + top - kernel_height) // stride + 1, 0)
            end = min((i + top) // stride + 1, grad.shape[1])
            for phase in range(stride):
                t = 0
                for row in range(start, end):
                    slot = row % kernel_height * slot_size + kernel_width
                    for k in range((phase + left) % stride, kernel_width, stride):
                        tap_indices[phase, t] = (i + top - row * stride) * kernel_width + k
                        tap_offsets[phase, t] = slot + (phase + left - k) // stride
                        t += 1
                tap_counts[phase] = t

            for block in range(first_block, last_block):
                c = block * LANES
                for row in range(buffered_rows, end):
                    slot, row_sum = row % kernel_height * slot_size + kernel_width, splat(0.0)
                    for j in range(output_width):
                        prefetch(grad, (b, row + 1, 0, c * output_width + j * LANES), LANES)
                        value = load(grad, (b, row, j, c))
                        store(ring, (block, slot + j, 0), value)
                        row_sum += value
                    accumulate(sums, (b, 2, c), row_sum)
                for j in range(width):
                    prefetch(x, (b, i + 1, 0, c * width + j * LANES), LANES)
                    value, derivative = load(x, (b, i, j, c)), splat(1.0)
                    if len(table):
                        value = normalize_vector(value, table, c)
                        sigmoid_value = sigmoid(value)
                        derivative = compute_silu_derivative(value, sigmoid_value)
                        value *= sigmoid_value
                    store(row_buffer, (_INPUT, buffer_columns[j], 0), value)
                    store(row_buffer, (_DERIVATIVE, buffer_columns[j], 0), derivative)

                for phase in range(stride):
                    for j in range(0, phase_width, _COLUMNS):
                        column, total = phase * phase_width + j, splat_wide(0.0)
                        prefetch(grad_x, (b, i + 1, 0, c * width + column * LANES), _WIDE)
                        for t in range(tap_counts[phase]):
                            tap = load(taps, (block, 0, tap_indices[phase, t], 0))
                            window = load_wide(ring, (block, tap_offsets[phase, t] + j, 0))
                            total += tile_vector(tap, _WIDE) * window
                        total *= load_wide(row_buffer, (_DERIVATIVE, column, 0))
                        store(row_buffer, (_GRAD, column, 0), total)
                        # A second loop, because both wide vectors don't fit in the registers.
                        values = load_wide(row_buffer, (_INPUT, column, 0))
                        for t in range(tap_counts[phase]):
                            window = load_wide(ring, (block, tap_offsets[phase, t] + j, 0))
                            index = (b, block, 0, tap_indices[phase, t], 0)
                            accumulate(grad_taps, index, reduce_lanes(values * window, LANES))

                grad_sum, centered_sum = splat(0.0), splat(0.0)
                mean = load(table, (MEAN, c)) if len(table) else splat(0.0)
                for j in range(width):
                    g = load(row_buffer, (_GRAD, buffer_columns[j], 0))
                    store(grad_x, (b, i, j, c), g)
                    grad_sum += g
                    centered_sum += g * (load(x, (b, i, j, c)) - mean)
                accumulate(sums, (b, 0, c), grad_sum)
                accumulate(sums, (b, 1, c), centered_sum)
            buffered_rows = end
