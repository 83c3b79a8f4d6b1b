"""float32 matrix products for AVX2, with a norm, a gate and a residual fused in.

The output is computed in tiles of 6 rows and 16 columns, which fill 12 of the 16 vector registers.
The weight is packed into panels of 16 columns on every call, so no copy of it can become stale.
Both channel counts must be multiples of 8, and at least 16.
"""

from typing import Any

import torch
from numpy import ndarray
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..layers import needs_gradient
from .functions import Vector
from .launch import (
    EMPTY_MATRIX,
    allocate_array,
    allocate_scratch,
    compile_kernel,
    get_inner_range,
    inline,
    launch_kernel,
)
from .norm import LANES, load, make_bias_table, normalize_vector, splat
from .simd import (
    accumulate,
    define_vector_intrinsics,
    load_scalar,
    prefetch,
    store,
    transpose_block,
)

_TILE_ROWS = 6
_HALF = LANES // 2
_STRIP_SIZE = _HALF * LANES
load_half, _ = define_vector_intrinsics(_HALF)
# The floats of packed weight that are in use at once: half of a second-level cache.
_PACKED_SIZE = 64 * 1024
# The weight gradient processes blocks of this many input rows and columns.
_BLOCK_ROWS, _BLOCK_COLUMNS = 128, 96


def multiply_matrices(
    x: ndarray,
    weight: ndarray,
    table: ndarray = EMPTY_MATRIX,
    gate: ndarray = EMPTY_MATRIX,
    residual: ndarray | None = None,
    y: ndarray | None = None,
    is_transposed: bool = True,
) -> ndarray:
    """Compute norm((x * gate) @ weight.T) + residual on contiguous arrays.

    Args:
        x: (batch, ..., in_channels).
        weight: (out_channels, in_channels).
        table: The scale and the shift of the norm, (2, out_channels), or empty.
        gate: (batch, in_channels), or empty.
        residual: (batch, ..., out_channels). It must not overlap `y`.
        y: The output array. By default, a new one.
        is_transposed: If false, `weight` is (in_channels, out_channels).

    Returns:
        `y`, (batch, ..., out_channels).
    """
    depth, width = x.shape[-1], weight.shape[0 if is_transposed else 1]
    y = allocate_array((*x.shape[:-1], width)) if y is None else y
    row_count = x.size // depth
    # Each thread reads its part of the larger operand, and all of the other.
    is_split_by_rows = row_count >= width
    launch_kernel(
        _run_matmul_kernel,
        -(-row_count // _TILE_ROWS) if is_split_by_rows else -(-width // LANES),
        x.size * width // LANES,
        *(x.reshape(row_count, depth), weight, table, gate),
        EMPTY_MATRIX if residual is None else residual.reshape(row_count, width),
        (is_transposed, is_split_by_rows),
        y.reshape(row_count, width),
    )
    return y


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `F.linear(x, weight, bias)` for contiguous tensors, with autograd."""
    function = _Linear.apply if needs_gradient(x, weight, bias) else _compute_linear
    return function(x, weight, bias)


def _compute_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    table = EMPTY_MATRIX if bias is None else make_bias_table(bias)
    return torch.from_numpy(multiply_matrices(x.numpy(), weight.numpy(), table))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return _compute_linear(x, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        grad = grad.contiguous()
        grad_rows, grad_x = grad.view(-1, grad.shape[-1]), None
        if needs_x:
            grad_x = torch.from_numpy(
                multiply_matrices(grad.numpy(), weight.numpy(), is_transposed=False)
            )
        return (
            grad_x,
            _compute_weight_gradient(grad_rows, x.view(-1, x.shape[-1])) if needs_weight else None,
            grad_rows.sum(0) if needs_bias else None,
        )


def _compute_weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """Return `grad.T @ x`. The partial sums depend on the shapes only, not on the thread count."""
    if grad.shape[1] < x.shape[1]:
        return _compute_weight_gradient(x, grad).T.contiguous()
    (row_count, width), depth = grad.shape, x.shape[1]
    partition_count = min(2 * (row_count // 1500) or 1, 16)
    group_count = -(-width // _BLOCK_COLUMNS)
    sums = x.new_zeros(partition_count, group_count * _BLOCK_COLUMNS, -(-depth // LANES) * LANES)
    job_count = partition_count * group_count
    launch_kernel(
        _sum_outer_products,
        job_count,
        grad.numel() * depth // 16,
        grad,
        x,
        sums,
        max_partitions_per_thread=partition_count // 2,
    )
    return sums[:, :width, :depth].sum(0)


@inline
def _multiply_tile(
    left: ndarray, offset: int, strides: tuple[int, int], panels: ndarray, panel: int, depth: int
) -> tuple[Vector, ...]:
    """Multiply 6 rows of the flat array `left`, with the given strides, by one panel."""
    row_stride, depth_stride = strides
    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = splat(0.0)
    for k in range(depth):
        right, index = load(panels, (panel, k, 0)), offset + k * depth_stride
        sum0 += right * load_scalar(left, (index,))
        sum1 += right * load_scalar(left, (index + row_stride,))
        sum2 += right * load_scalar(left, (index + 2 * row_stride,))
        sum3 += right * load_scalar(left, (index + 3 * row_stride,))
        sum4 += right * load_scalar(left, (index + 4 * row_stride,))
        sum5 += right * load_scalar(left, (index + 5 * row_stride,))
    return sum0, sum1, sum2, sum3, sum4, sum5


@compile_kernel
def _run_matmul_kernel(  # noqa: C901 (one fused loop nest)
    first: int,
    last: int,
    x: ndarray,
    weight: ndarray,
    table: ndarray,
    gate: ndarray,
    residual: ndarray,
    flags: tuple[bool, bool],
    y: ndarray,
) -> None:
    """A partial last panel overlaps the previous one, and both write the same values."""
    is_transposed, is_split_by_rows = flags
    (row_count, depth), width = x.shape, y.shape[1]
    first_row, last_row, first_panel, last_panel = 0, row_count, first, last
    if is_split_by_rows:
        first_row, last_row = first * _TILE_ROWS, min(last * _TILE_ROWS, row_count)
        first_panel, last_panel = 0, -(-width // LANES)
    group_count = -(-(last_panel - first_panel) // max(_PACKED_SIZE // (depth * LANES), 6))
    group_size = -(-(last_panel - first_panel) // group_count)
    panels = allocate_scratch(group_size, depth, LANES)
    row_stride = depth + LANES  # Not a power of two, which would map all rows to one cache set.
    rows = allocate_scratch(1, _TILE_ROWS, row_stride).reshape(-1)
    tile = allocate_scratch(1, _TILE_ROWS, LANES)
    rows_per_image = row_count // max(len(gate), 1)

    for group_start in range(first_panel, last_panel, group_size):
        panel_count = min(group_size, last_panel - group_start)
        for panel in range(panel_count):
            column = min((group_start + panel) * LANES, width - LANES)
            if is_transposed:
                for k in range(0, depth, _HALF):
                    prefetch(weight, (column + LANES, k * LANES), _STRIP_SIZE)
                    for lane in range(0, LANES, _HALF):
                        transpose_block(weight, (column + lane, k), panels, (panel, k, lane))
            else:
                for k in range(depth):
                    store(panels, (panel, k, 0), load(weight, (k, column)))

        for row in range(first_row, last_row, _TILE_ROWS):
            tile_rows = min(_TILE_ROWS, last_row - row)
            for i in range(tile_rows):
                if len(gate):
                    b = (row + i) // rows_per_image
                    for k in range(0, depth, _HALF):
                        value = load_half(x, (row + i, k)) * load_half(gate, (b, k))
                        store(rows, (i * row_stride + k,), value)
                else:
                    for k in range(0, depth, _HALF):
                        store(rows, (i * row_stride + k,), load_half(x, (row + i, k)))
            prefetch_size = _TILE_ROWS * depth // panel_count + 1
            for panel in range(panel_count):
                column = min((group_start + panel) * LANES, width - LANES)
                for k in range(panel * prefetch_size, (panel + 1) * prefetch_size, LANES):
                    prefetch(x, (row + 2 * _TILE_ROWS, k), LANES)
                sums = _multiply_tile(rows, 0, (row_stride, 1), panels, panel, depth)
                for i in range(_TILE_ROWS):
                    store(tile, (0, i, 0), sums[i])
                for i in range(tile_rows):
                    prefetch(y, (row + i + 2 * _TILE_ROWS, column), LANES)
                    value = load(tile, (0, i, 0))
                    if len(table):
                        value = normalize_vector(value, table, column)
                    if len(residual):
                        value += load(residual, (row + i, column))
                    store(y, (row + i, column), value)


@compile_kernel
def _sum_outer_products(  # noqa: C901 (one fused loop nest)
    first: int, last: int, left: ndarray, right: ndarray, sums: ndarray
) -> None:
    """Add `left.T @ right` to `sums`. A job is one partition of the rows and one column group."""
    (row_count, width), depth = left.shape, right.shape[1]
    group_count, panel_count = sums.shape[1] // _BLOCK_COLUMNS, sums.shape[2] // LANES
    panels = allocate_scratch(panel_count, _BLOCK_ROWS + 1, LANES)
    row_stride = _BLOCK_COLUMNS + LANES
    block = allocate_scratch(1, _BLOCK_ROWS, row_stride).reshape(-1)
    for partition in range(first // group_count, -(-last // group_count)):
        first_group, last_group = get_inner_range(first, last, partition, group_count)
        last_row = row_count * (partition + 1) // len(sums)
        for row in range(row_count * partition // len(sums), last_row, _BLOCK_ROWS):
            block_rows = min(_BLOCK_ROWS, last_row - row)
            for i in range(block_rows):
                for k in range(0, depth, _HALF):
                    store(panels, (k // LANES, i, k % LANES), load_half(right, (row + i, k)))
            for group in range(first_group, last_group):
                column = group * _BLOCK_COLUMNS
                block_columns = min(_BLOCK_COLUMNS, width - column)
                for i in range(block_rows):
                    for j in range(0, block_columns, _HALF):
                        store(block, (i * row_stride + j,), load_half(left, (row + i, column + j)))
                # The next block is prefetched a few rows at a time, between the tiles.
                next_row, next_column = row, column + _BLOCK_COLUMNS
                if group + 1 == last_group:
                    next_row, next_column = row + _BLOCK_ROWS, first_group * _BLOCK_COLUMNS
                step = -(-_BLOCK_ROWS // (-(-block_columns // _TILE_ROWS) * panel_count))
                prefetched_rows = 0
                for j in range(0, block_columns, _TILE_ROWS):
                    for panel in range(panel_count):
                        for i in range(prefetched_rows, min(prefetched_rows + step, _BLOCK_ROWS)):
                            for k in range(0, min(_BLOCK_COLUMNS, width - next_column), LANES):
                                prefetch(left, (next_row + i, next_column + k), LANES)
                            for k in range(0, depth if next_row > row else 0, LANES):
                                prefetch(right, (next_row + i, k), LANES)
                        prefetched_rows += step
                        tile = _multiply_tile(block, j, (1, row_stride), panels, panel, block_rows)
                        for i in range(_TILE_ROWS):
                            accumulate(sums, (partition, column + j + i, panel * LANES), tile[i])
