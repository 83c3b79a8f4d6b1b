"""The antialiased bilinear resize in ONNX operators.

OpenVINO ignores the `antialias` attribute of `Resize`, and TensorRT rejects it. Where the source
size is static, the filter is therefore written as one constant matrix product per axis.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnxscript import opset18 as op


def translate_antialiased_resize(
    x: ir.Value, size: Sequence[int], *_: object, **__: object
) -> ir.Value:
    """Translate `aten::_upsample_bilinear2d_aa` on (batch_size, channels, height, width)."""
    source_size = [side for side in (x.shape or ())[2:] if isinstance(side, int)]
    if len(source_size) < 2:
        # `exclude_outside` treats the border as torch and Pillow do.
        sizes = op.Concat(op.Shape(x, end=2), op.Constant(value_ints=list(size)), axis=0)
        return op.Resize(x, None, None, sizes, mode="linear", antialias=1, exclude_outside=1)
    # The filter is the left operand, so that it is not quantized as a layer's weight.
    for source_length, length in zip(source_size, size, strict=True):
        weights = op.Constant(value=ir.tensor(_compute_filter_matrix(source_length, length)))
        x = op.Transpose(op.MatMul(weights, x), perm=[0, 1, 3, 2])
    return x


def _compute_filter_matrix(source_length: int, length: int) -> np.ndarray:
    """Return the normalized triangle filter, shape (length, source_length)."""
    scale = source_length / length
    distances = np.arange(source_length) + 0.5 - (np.arange(length)[:, None] + 0.5) * scale
    weights = (1 - np.abs(distances) / max(scale, 1)).clip(0)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)
