"""The format of an exported ONNX file: tensor names and metadata."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import UserError
from .files import validate_format_version, write_bytes

if TYPE_CHECKING:
    import onnx

FORMAT_VERSION = 1
INPUT_NAME = "image"
OUTPUT_NAMES = ("probabilities", "uncertain")
# Optional outputs. The last two exist only for a model that scores tokens.
DETAIL_OUTPUT_NAMES = ("reason", "evidence_box", "heat_map")


@dataclass(frozen=True)
class OnnxMetadata:
    """The file's metadata. Each field is one property, encoded as JSON.

    Attributes:
        classes: Class names, in the order of `probabilities`.
        input_size: The size that the graph resizes an image to: a side, or height and width.
        min_side: A client may shrink an image until its short side has this length.
        synthetic: Whether the weights were trained on synthetic leaves.
        int8: Whether activations were quantized with calibration images.
        reasons: The name of each value of the optional `reason` output.
        fixed_size: The (height, width) that the input must have, or `None`. It is read from the
            graph, and not stored.
    """

    classes: tuple[str, ...]
    input_size: int | tuple[int, ...]
    min_side: int
    synthetic: bool = False
    int8: bool = False
    reasons: tuple[str, ...] = ()
    fixed_size: tuple[int, ...] | None = None


def is_onnx_path(path: str | Path | None) -> bool:
    """Return whether `path` has the extension `.onnx`, in any case."""
    return path is not None and Path(path).suffix.lower() == ".onnx"


def write_onnx_file(path: Path, model: "onnx.ModelProto", metadata: OnnxMetadata) -> None:
    """Add `metadata` to `model`, and write it atomically."""
    for key, value in dict(format_version=FORMAT_VERSION, **asdict(metadata)).items():
        if key != "fixed_size":
            model.metadata_props.add(key=key, value=json.dumps(value))
    write_bytes(path, model.SerializeToString())


def read_onnx_metadata(path: str | Path) -> OnnxMetadata:
    """Read the metadata of an exported file, or raise `UserError` if `path` is not one."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_from_string(Path(path).read_bytes())
    except (OSError, DecodeError) as error:
        raise UserError(f"Cannot read the ONNX file {path}: {error}.") from error
    properties = {entry.key: entry.value for entry in model.metadata_props}
    dimensions = [dim for item in model.graph.input[:1] for dim in item.type.tensor_type.shape.dim]
    return parse_onnx_metadata(properties, [dim.dim_value or None for dim in dimensions], path)


def parse_onnx_metadata(
    properties: Mapping[str, str], input_shape: Sequence[int | str | None], source: str | Path
) -> OnnxMetadata:
    """Decode the `properties` of the file `source`, whose input has `input_shape`."""
    try:
        validate_format_version(source, json.loads(properties["format_version"]), FORMAT_VERSION)
        size = json.loads(properties["input_size"])
        size = size if isinstance(size, int) else tuple(size)
        return OnnxMetadata(
            tuple(json.loads(properties["classes"])),
            size,
            # The first release stored no `min_side`. This is the value in its packaged configs.
            int(properties.get("min_side") or max(448, 2 * int(properties["input_size"]))),
            json.loads(properties["synthetic"]),
            json.loads(properties["int8"]),
            tuple(json.loads(properties.get("reasons", "[]"))),
            tuple(side for side in input_shape[1:3] if isinstance(side, int)) or None,
        )
    except (KeyError, ValueError, TypeError) as error:
        raise UserError(
            f"{source} was not written by mambacnn export: its metadata is missing or invalid."
        ) from error
