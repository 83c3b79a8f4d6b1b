"""Export a checkpoint as one self-contained ONNX file."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import UserError
from ..export.graph import convert_to_onnx
from ..export.int8 import load_calibration_images, quantize_model
from ..export.verification import TOLERANCES, verify_graph
from ..export.weights import compress_weights
from ..inference.predictor import Predictor
from ..io.files import Paths, prepare_output_path
from ..io.onnx_file import OnnxMetadata, is_onnx_path, write_onnx_file
from ..models import PixelClassifier
from ..models.outputs import UNCERTAINTY_REASONS


def export(
    out: str | Path,
    model: str | Path | None = None,
    *,
    input_size: Sequence[int] | None = None,
    weight_bits: int | None = None,
    details: bool = False,
    int8: bool = False,
    data_root: Paths | None = None,
) -> str:
    """Write an ONNX file, if its probabilities agree with PyTorch's.

    Args:
        out: The `.onnx` file.
        model: A checkpoint, a work directory or a zoo name. Defaults to the shipped model.
        input_size: A fixed input height and width. By default the graph takes any size.
        weight_bits: 32, 16 or 8 bits per stored weight. By default, 16 wherever that is lossless,
            and 32 elsewhere. The graph always computes in float32.
        details: Add the output `reason`, and for a model that scores tokens, `evidence_box` and
            `heat_map`.
        int8: Store weights in 8 bits and quantize activations, calibrated on `data_root`.
        data_root: Directories of representative images. They need no labels.

    Returns:
        A summary of the checks and the file size.
    """
    if not is_onnx_path(out):
        raise UserError(f"out must be an .onnx file, not {out}. The checkpoint goes in `model`.")
    if int8 != bool(data_root):
        raise UserError(
            "int8 and data_root go together: INT8 is calibrated on those images. "
            "weight_bits=8 needs no images."
        )
    if weight_bits not in TOLERANCES or (int8 and weight_bits not in (None, 8)):
        raise UserError(f"weight_bits must be 32, 16 or 8, and 8 with int8, not {weight_bits}.")
    if input_size and (len(input_size) != 2 or min(input_size) < 1):
        raise UserError(f"input_size must be a positive height and width, not {input_size}.")
    out = prepare_output_path(out)
    predictor = Predictor(model, "cpu")
    classifier, size = predictor.model, predictor.model.input_size
    if not isinstance(classifier, PixelClassifier):
        raise UserError(f"model must be a checkpoint, but {model} is already an ONNX file.")
    if size is None:
        raise UserError("Only a test pipeline of LoadPhoto and ResizeFrame can be exported.")
    shape = tuple(input_size or size)
    images = load_calibration_images(predictor, data_root, shape) if data_root else None

    proto = convert_to_onnx(classifier, input_size, details)
    verified_bits = 32 if int8 else weight_bits  # `quantize_model` measures its own drift.
    if verified_bits != 32:
        proto = compress_weights(proto, weight_bits)
    difference = verify_graph(proto, classifier, shape, verified_bits)
    lines = [f"Largest difference from PyTorch: {difference:.1e}"]
    if images is not None:
        proto, summary = quantize_model(proto, images)
        lines.append(summary)
    metadata = OnnxMetadata(
        classes=predictor.classes,
        input_size=size[0] if size[0] == size[1] else size,
        min_side=predictor.min_side or 2 * max(size),
        synthetic=predictor.synthetic,
        int8=int8,
        reasons=UNCERTAINTY_REASONS if details else (),
    )
    write_onnx_file(out, proto, metadata)
    return "\n".join([*lines, f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB)"])
