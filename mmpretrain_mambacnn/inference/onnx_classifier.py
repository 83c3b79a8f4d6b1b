"""Run an exported ONNX file in place of a `PixelClassifier`."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.utils import _pair

from ..errors import UserError, require_extra
from ..io.onnx_file import INPUT_NAME, parse_onnx_metadata
from ..models.outputs import ClassifierOutput

if TYPE_CHECKING:
    import onnxruntime


def create_session(content: bytes) -> "onnxruntime.InferenceSession":
    """Load a serialized ONNX model on the CPU, with as many threads as torch uses."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Spinning threads would compete with image decoding, and with other processes.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


class OnnxClassifier:
    """An exported file in onnxruntime, on the CPU.

    Attributes:
        metadata: The file's metadata.
        input_size: The graph's fixed (height, width), or else the size that it resizes to.
    """

    def __init__(self, path: Path) -> None:
        require_extra("onnx", "onnxruntime")
        try:
            self._session = create_session(path.read_bytes())
        except OSError as error:
            raise UserError(f"Cannot open {path}: {error.strerror}.") from error
        except Exception as error:  # onnxruntime's error types have no common base class.
            raise UserError(f"{path} is not a valid ONNX model: {error}") from error
        properties = self._session.get_modelmeta().custom_metadata_map
        input_shape = [side for item in self._session.get_inputs()[:1] for side in item.shape]
        self.metadata = parse_onnx_metadata(properties, input_shape, path)
        self.input_size = _pair(self.metadata.fixed_size or self.metadata.input_size)

    def __call__(self, image: Tensor) -> ClassifierOutput:
        """Classify uint8 RGB images of shape (batch_size, height, width, 3)."""
        names = [output.name for output in self._session.get_outputs()]
        # One image at a time: the graph tiles a whole batch if any image needs it.
        rows = [self._session.run(names, {INPUT_NAME: pixels[None]}) for pixels in image.numpy()]
        arrays = map(np.concatenate, zip(*rows, strict=True))
        outputs = dict(zip(names, map(torch.from_numpy, arrays), strict=True))
        return ClassifierOutput(
            outputs["probabilities"],
            outputs["uncertain"],
            outputs.get("reason", torch.zeros(len(image), dtype=torch.int64)),
            outputs.get("evidence_box", torch.tensor([[0.0, 0.0, 1.0, 1.0]] * len(image))),
            outputs.get("heat_map"),
        )
