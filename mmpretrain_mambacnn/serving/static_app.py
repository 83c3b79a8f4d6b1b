"""Assemble the page, onnxruntime-web and an ONNX model into a static app."""

from dataclasses import asdict
from pathlib import Path

from ..io.images import MAX_JPEG_PIXELS, MAX_PIXELS
from ..io.onnx_file import read_onnx_metadata
from .app_directory import compute_checksum, write_app_directory
from .page_files import PREVIEW_SIDE, build_page_config, build_page_files
from .web_runtime import WebRuntime


def write_static_app(directory: Path, onnx_path: Path, runtime: WebRuntime) -> int:
    """Write the app for the model at `onnx_path`, and return its size in bytes."""
    metadata, model = read_onnx_metadata(onnx_path), onnx_path.read_bytes()
    # A checksum in the name keeps a host's cache from serving an earlier model.
    model_name, wasm_name = f"model-{compute_checksum(model)[:12]}.onnx", "onnxruntime.wasm"
    # Some hosts have no media type for `.mjs`.
    files = {"onnxruntime.js": runtime.script, wasm_name: runtime.wasm, model_name: model}
    files = build_page_files() | files
    config = build_page_config("device", metadata.classes, metadata.synthetic) | dict(
        model_file=model_name,
        runtime_file=wasm_name,
        metadata=asdict(metadata),
        preview_side=PREVIEW_SIDE,
        limits=dict(pixels=MAX_PIXELS, jpeg_pixels=MAX_JPEG_PIXELS),
    )
    write_app_directory(directory, files, config)
    return sum(map(len, files.values()))
