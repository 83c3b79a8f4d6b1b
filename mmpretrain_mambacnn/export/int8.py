"""INT8 quantization, with the quantized layers chosen by their effect on calibration images.

Large matrix products run in integer arithmetic. Convolutions and the scan lose too much accuracy
with 8-bit activations, so they compute in float, and only their weights are compressed.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from ..errors import UserError
from ..inference.predictor import Predictor
from ..io.discovery import find_images
from ..io.files import Paths, to_path_list
from ..io.images import resize_image
from ..io.onnx_file import INPUT_NAME
from .graph import iterate_graphs, run_onnx, suppress_logs
from .weights import MIN_INT8_WEIGHT_SIZE, compress_weights

# Drift is the total variation distance from the float probabilities, averaged over the images.
_TARGET_DRIFT, _MAX_DRIFT = 0.01, 0.03
_MAX_IMAGE_COUNT, _MIN_IMAGE_COUNT = 96, 8


class _CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, images: np.ndarray) -> None:
        self._batches = ({INPUT_NAME: image[None]} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._batches, None)


def load_calibration_images(
    predictor: Predictor, data_root: Paths, shape: tuple[int, ...]
) -> np.ndarray:
    """Sample an equal number of images from each root, as uint8 of shape (count, *shape, 3)."""
    roots = to_path_list(data_root)
    rng, paths = np.random.default_rng(0), []
    for root_paths in map(find_images, roots):
        indices = rng.permutation(len(root_paths))[: _MAX_IMAGE_COUNT // len(roots)]
        paths += [root_paths[index] for index in indices]
    if len(paths) < _MIN_IMAGE_COUNT:
        raise UserError(f"int8 needs {_MIN_IMAGE_COUNT} images in data_root, not {len(paths)}.")
    images = (predictor.load_image(paths[index]) for index in rng.permutation(len(paths)))
    return np.stack([resize_image(image, shape[1], shape[0]) for image in images])


def quantize_model(proto: onnx.ModelProto, images: np.ndarray) -> tuple[onnx.ModelProto, str]:
    """Calibrate on a third of `images`, and measure each candidate's drift on the rest.

    Returns:
        The quantized model, and a summary of its drift.
    """
    calibration_images, validation_images = np.split(images, [len(images) // 3])
    expected, expected_uncertain = run_onnx(proto, validation_images)
    shapes = {tensor.name: tensor.dims for tensor in proto.graph.initializer}
    # onnxruntime cannot calibrate a subgraph, so quantizing a weight that one shares would store
    # the weight twice.
    _, *subgraphs = iterate_graphs(proto.graph)
    shared_names = {name for graph in subgraphs for node in graph.node for name in node.input}
    products = {
        node.name: shapes[node.input[1]]
        for node in proto.graph.node
        if node.op_type == "MatMul"
        and node.input[1] not in shared_names
        and np.prod(shapes.get(node.input[1], 0)) >= MIN_INT8_WEIGHT_SIZE
    }
    # Up-projections read normalized activations, which have no outliers, so they drift least.
    up_projections = [name for name, shape in products.items() if shape[0] < shape[1]]

    candidates = []
    for names in dict.fromkeys([tuple(products), tuple(up_projections), ()]):
        candidate = compress_weights(_quantize_products(proto, names, calibration_images), 8)
        probabilities, uncertain = run_onnx(candidate, validation_images)
        drift = float(np.abs(probabilities - expected).sum(1).mean() / 2)
        match_count = (probabilities.argmax(1) == expected.argmax(1)).sum()
        summary = (
            f"INT8: {len(names)} of {len(products)} eligible products run in integers. On "
            f"{len(validation_images)} images, probabilities drift by {drift:.4f}, {match_count} "
            f"labels are the same, and {uncertain.sum()} are uncertain "
            f"({expected_uncertain.sum()} in float)."
        )
        candidates.append((drift, candidate, summary))
        if drift <= _TARGET_DRIFT:
            break
    min_drift = min(drift for drift, _, _ in candidates)
    if not min_drift <= _MAX_DRIFT:
        raise UserError(f"{summary} The limit is {_MAX_DRIFT}, so nothing was written.")
    # Among the candidates near the minimum drift, the first has the most integer arithmetic.
    limit = max(1.1 * min_drift, _TARGET_DRIFT)
    return next((model, summary) for drift, model, summary in candidates if drift <= limit)


def _quantize_products(
    proto: onnx.ModelProto, names: tuple[str, ...], images: np.ndarray
) -> onnx.ModelProto:
    copy = onnx.load_from_string(proto.SerializeToString())
    if not names:
        return copy
    with tempfile.TemporaryDirectory() as directory, suppress_logs():
        source, result = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
        onnx.save(copy, source)
        quantization.quantize_static(
            source,
            result,
            _CalibrationReader(images),
            op_types_to_quantize=["MatMul"],
            nodes_to_quantize=list(names),
            per_channel=True,
            reduce_range=True,  # Without VNNI, x86 saturates on full-range weights.
            activation_type=quantization.QuantType.QUInt8,
            extra_options=dict(OpTypesToExcludeOutputQuantization=["MatMul"]),
        )
        return onnx.load(result)
