"""Inference by an inverted residual block: three kernels and a gate, with no torch call between.

Norms are applied inside the kernels from their current parameters, so nothing is cached.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from .depthwise import Padding, convolve_depthwise, pack_taps
from .functions import sigmoid, silu
from .launch import EMPTY_MATRIX, allocate_array, compile_kernel, launch_kernel
from .linear import multiply_matrices
from .norm import LANES, compute_eval_table, load, splat
from .simd import load_scalar, reduce_lanes, store

# A batch is split so that each thread's part of the expanded map, of about this many elements, is
# still in the processor's cache when the next kernel reads it.
_CACHED_ELEMENTS = 1_000_000


class ConvNorm(NamedTuple):
    """The weight of a convolution without a bias, and the batch norm that follows it."""

    weight: Tensor
    norm: nn.BatchNorm2d


def infer_block(
    x: Tensor,
    expansion: ConvNorm | None,
    depthwise: ConvNorm,
    stride: int,
    padding: Padding,
    se_parameters: tuple[Tensor, ...],
    projection: ConvNorm,
    has_skip: bool,
) -> Tensor:
    """Map contiguous float32 (batch, height, width, channels) to the block's output, likewise."""
    images, taps, outputs = x.numpy(), pack_taps(depthwise.weight), None
    channels = len(taps) * LANES
    input_table = compute_eval_table(expansion.norm) if expansion else EMPTY_MATRIX
    tables = input_table, compute_eval_table(depthwise.norm)
    projection_arrays = _to_matrix(projection.weight), compute_eval_table(projection.norm)
    se_arrays = [_to_matrix(parameter) for parameter in se_parameters]
    image_size = images.shape[1] * images.shape[2] * channels
    chunk_size = max(_CACHED_ELEMENTS // image_size, 1) * torch.get_num_threads()
    for start in range(0, len(images), chunk_size):
        chunk = images[start : start + chunk_size]
        expanded = multiply_matrices(chunk, _to_matrix(expansion.weight)) if expansion else chunk
        hidden, gate = convolve_depthwise(expanded, taps, None, stride, padding, *tables)
        scale = 1 / (hidden.shape[1] * hidden.shape[2])
        launch_kernel(
            _write_gate, len(gate), (len(gate) - 1) * se_arrays[0].size, gate, scale, *se_arrays
        )
        if outputs is None:
            outputs = allocate_array((len(images), *hidden.shape[1:3], len(projection.weight)))
        residual = chunk if has_skip else None
        multiply_matrices(
            hidden, *projection_arrays, gate, residual, outputs[start : start + chunk_size]
        )
    return torch.from_numpy(outputs)


def _to_matrix(parameter: Tensor) -> ndarray:
    array = parameter.numpy()
    return np.ascontiguousarray(array.reshape(len(array), -1))


@compile_kernel
def _write_gate(
    first: int,
    last: int,
    sums: ndarray,
    scale: float,
    reduce_weight: ndarray,
    reduce_bias: ndarray,
    expand_weight: ndarray,
    expand_bias: ndarray,
) -> None:
    """Replace each image's channel sums by its squeeze-and-excitation gate."""
    hidden_size, channels = reduce_weight.shape
    hidden = np.zeros(hidden_size + LANES, np.float32)
    for b in range(first, last):
        for j in range(hidden_size):
            products = splat(0.0)
            for c in range(0, channels, LANES):
                products += load(sums, (b, c)) * load(reduce_weight, (j, c))
            hidden[j] = reduce_lanes(products, 1) * scale + reduce_bias[j, 0]
        for j in range(0, hidden_size, LANES):
            store(hidden, (j,), silu(load(hidden, (j,))))
        vector_size = hidden_size // LANES * LANES
        for c in range(channels):
            products, total = splat(0.0), expand_bias[c, 0]
            for j in range(0, vector_size, LANES):
                products += load(hidden, (j,)) * load(expand_weight, (c, j))
            for j in range(vector_size, hidden_size):
                total += load_scalar(hidden, (j,)) * load_scalar(expand_weight, (c, j))
            sums[b, c] = total + reduce_lanes(products, 1)
        for c in range(0, channels, LANES):
            store(sums, (b, c), sigmoid(load(sums, (b, c))))
