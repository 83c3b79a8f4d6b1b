"""Compare an exported graph with the PyTorch model."""

import numpy as np
import onnx
import torch

from ..data.labels.classes import CLASSES
from ..data.synthetic.leaves import draw_leaf
from ..errors import UserError
from ..io.images import resize_image
from ..models import PixelClassifier
from .graph import run_onnx

# The largest accepted difference in any probability, by the bits per stored weight.
TOLERANCES = {None: 1e-4, 32: 1e-4, 16: 0.02, 8: 0.15}


def verify_graph(
    proto: onnx.ModelProto, model: PixelClassifier, shape: tuple[int, ...], weight_bits: int | None
) -> float:
    """Return the largest probability difference on drawn leaves of `shape`, at batch 3 and 1.

    Raises:
        UserError: If the difference exceeds the tolerance for `weight_bits`.
    """
    rng, tolerance = np.random.default_rng(0), TOLERANCES[weight_bits]
    leaves = [draw_leaf(name, rng, 256) for name in CLASSES[:3]]
    # A model with region logic examines this mosaic tile by tile.
    mosaic = np.vstack([np.hstack(leaves[row:] + leaves[:row]) for row in range(3)])
    images = np.stack([resize_image(image, shape[1], shape[0]) for image in (*leaves, mosaic)])
    with torch.no_grad():
        expected = model(torch.from_numpy(images)).probabilities.numpy()
    difference = float(np.abs(run_onnx(proto, images)[0] - expected).max())
    if not difference <= tolerance:
        raise UserError(
            f"The ONNX graph differs from PyTorch by {difference:.1e} in probability, and the "
            f"tolerance for weight_bits={weight_bits} is {tolerance:g}. Nothing was written."
        )
    return difference
