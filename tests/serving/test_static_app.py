import hashlib
import json
import sys

import pytest

from mmpretrain_mambacnn.apis.export_web import export_web
from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.serving.static_app import write_static_app
from mmpretrain_mambacnn.serving.web_runtime import WebRuntime

RUNTIME = WebRuntime(b"script", b"wasm")


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_second_export_replaces_only_its_own_files(color_model, write_color_model, tmp_path):
    directory = tmp_path / "app"
    write_static_app(directory, color_model, RUNTIME)
    user_files = {"CNAME": b"leaves.example", "mine.onnx": b"weights"}
    for name, content in user_files.items():
        (directory / name).write_bytes(content)
    new_model = write_color_model(tmp_path / "new.onnx", "leaf_mold")
    write_static_app(directory, new_model, WebRuntime(b"new script", b"wasm"))

    files = read_files(directory)
    config = json.loads(files.pop("app.json"))
    assert {name: files.pop(name) for name in user_files} == user_files
    assert files[config["model_file"]] == new_model.read_bytes()
    assert files["onnxruntime.js"] == b"new script"
    assert {name: entry["sha256"] for name, entry in config["files"].items()} == {
        name: hashlib.sha256(content).hexdigest() for name, content in files.items()
    }


@pytest.mark.parametrize("name", ["index.html", "app.json"])
@pytest.mark.parametrize("has_earlier_export", [False, True])
def test_users_file_is_never_replaced(color_model, tmp_path, name, has_earlier_export):
    if has_earlier_export:
        write_static_app(tmp_path, color_model, RUNTIME)
    (tmp_path / name).write_text('{"edited": true}')
    expected = read_files(tmp_path)
    with pytest.raises(UserError, match=f"{name}.*Nothing was written"):
        export_web(tmp_path, color_model)
    assert read_files(tmp_path) == expected


def test_interrupted_export_can_be_repeated(color_model, tmp_path):
    write_static_app(tmp_path, color_model, RUNTIME)
    expected = read_files(tmp_path)
    (tmp_path / "app.json").unlink()
    write_static_app(tmp_path, color_model, RUNTIME)
    assert read_files(tmp_path) == expected


def test_output_path_that_is_a_file_is_rejected(color_model):
    with pytest.raises(UserError, match="not a directory"):
        export_web(color_model, color_model)


@pytest.mark.skipif(sys.platform == "win32", reason="the mock npm is a shell script")
@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "npm is not on PATH.*Install Node.js"),
        ("echo ENOTFOUND >&2; exit 1", "npm could not fetch onnxruntime-web@.*\nENOTFOUND"),
        ("echo other > package.tgz", "pinned checksum"),
    ],
)
def test_npm_failure_is_reported(color_model, tmp_path, monkeypatch, script, message):
    if script:
        (tmp_path / "npm").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "npm").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match=message):
        export_web(tmp_path / "app", color_model)
    assert not list(tmp_path.glob("app/*"))
