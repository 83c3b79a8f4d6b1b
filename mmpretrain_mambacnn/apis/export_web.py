"""Export a model as a static web app that runs on the device."""

import tempfile
from pathlib import Path

from ..errors import require_extra
from ..io.files import expand_user_path
from ..io.onnx_file import is_onnx_path
from ..serving.app_directory import validate_app_directory
from ..serving.page_files import build_page_files
from ..serving.static_app import write_static_app
from ..serving.web_runtime import fetch_web_runtime


def export_web(output_directory: str | Path, model: str | Path | None = None) -> int:
    """Write an installable web app that works offline after one visit. It needs npm.

    Args:
        output_directory: Where to write the app. An earlier export there is updated, and no other
            file is replaced or deleted.
        model: A checkpoint, a work directory or a zoo name, which is exported with 16-bit weights,
            or an exported `.onnx` file, which is copied. The shipped model by default.

    Returns:
        The size of the app in bytes, which a device downloads on its first visit.

    Raises:
        UserError: If npm is missing, the model is unreadable, or a user's file would be replaced.
    """
    require_extra("onnx", "onnx", "onnxruntime", "onnxscript")
    directory = expand_user_path(output_directory)
    validate_app_directory(directory, build_page_files())
    runtime = fetch_web_runtime()
    if model and is_onnx_path(model):
        return write_static_app(directory, expand_user_path(model), runtime)

    from .export import export

    with tempfile.TemporaryDirectory() as temporary_directory:
        onnx_path = Path(temporary_directory, "model.onnx")
        export(onnx_path, model, weight_bits=16, details=True)
        return write_static_app(directory, onnx_path, runtime)
