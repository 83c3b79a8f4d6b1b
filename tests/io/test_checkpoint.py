"""Opening a checkpoint runs no code from it, and detects corruption."""

import os
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from mmengine.logging import HistoryBuffer
from mmpretrain import get_model
from tiny import QUICK_CFG_OPTIONS, TINY_CONFIG, train_tiny_model

from mmpretrain_mambacnn.apis import test as test_api
from mmpretrain_mambacnn.apis.predictor import Predictor
from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.io.checkpoint import read_checkpoint


class PickledCall:
    """An object whose unpickling calls `function(*arguments)`."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.fixture
def write_edited_checkpoint(finished_work_dir, tmp_path):
    def write_checkpoint(**meta):
        directory = shutil.copytree(finished_work_dir, tmp_path / "edited")
        checkpoint = read_checkpoint(directory / "last.pth")
        checkpoint["meta"].update(meta)
        torch.save(checkpoint, directory / "last.pth")
        return directory / "last.pth"

    return write_checkpoint


ENTRY_POINTS = {
    "predict": lambda path, data_root, work_dir: Predictor(path),
    "test": lambda path, data_root, work_dir: test_api.test(
        TINY_CONFIG, path, data_root=data_root, work_dir=work_dir, cfg_options=QUICK_CFG_OPTIONS
    ),
    "resume": lambda path, data_root, work_dir: train_tiny_model(data_root, work_dir, resume=path),
    "load_from": lambda path, data_root, work_dir: train_tiny_model(
        data_root, work_dir, dict(load_from=str(path)), epochs=1
    ),
    "get_model": lambda path, data_root, work_dir: get_model(TINY_CONFIG, pretrained=str(path)),
}


def train_with_pretrained_cnn(path, data_root, work_dir):
    return train_tiny_model(data_root, work_dir, {"model.backbone.cnn.pretrained": str(path)})


@pytest.mark.parametrize("name", [*ENTRY_POINTS, "pretrained"])
def test_pickled_code_never_runs(name, write_edited_checkpoint, dataset_directory, tmp_path):
    path = write_edited_checkpoint(note=PickledCall(os.mkdir, str(tmp_path / "ran")))
    with pytest.raises(UserError, match=r"run code|(?i:weights.only)"):
        ENTRY_POINTS.get(name, train_with_pretrained_cnn)(path, dataset_directory, tmp_path / "out")
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_log_buffers_load_and_config_text_never_runs(
    name, write_edited_checkpoint, dataset_directory, tmp_path
):
    text = f"\nimport os\nos.mkdir({str(tmp_path / 'ran')!r})"
    path = write_edited_checkpoint(cfg=text, config=text, log=HistoryBuffer([1.0], [1]))
    with path.with_name("run_config.py").open("a") as run_config:
        run_config.write(text)
    assert ENTRY_POINTS[name](path, dataset_directory, tmp_path / "out")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_bad_crc_is_rejected(name, write_edited_checkpoint, dataset_directory, tmp_path):
    path = write_edited_checkpoint()
    with zipfile.ZipFile(path) as archive:
        entries = [entry for entry in archive.infolist() if "/data/" in entry.filename]
        tensor_bytes = archive.read(max(entries, key=lambda entry: entry.file_size))
    content = bytearray(path.read_bytes())
    content[content.index(tensor_bytes)] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match="CRC"):
        ENTRY_POINTS[name](path, dataset_directory, tmp_path / "out")


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_non_finite_weights_are_rejected(value, tmp_path):
    torch.save({"fc.bias": torch.tensor([0, value]).half()}, tmp_path / "a.pth")
    with pytest.raises(UserError, match=r"non-finite weights .* fc\.bias"):
        read_checkpoint(tmp_path / "a.pth")


def test_getattr_reaches_only_the_log_statistics(write_edited_checkpoint):
    path = write_edited_checkpoint(note=PickledCall(getattr, HistoryBuffer, "__init__"))
    with pytest.raises(UserError, match="run code"):
        read_checkpoint(path)


@pytest.mark.filterwarnings("ignore:These weights were trained on synthetic")
@pytest.mark.parametrize("open_checkpoint", [Predictor, test_api.test])
@pytest.mark.parametrize(
    "meta",
    [
        dict(model=dict(type="os.mkdir", path="ran")),
        dict(model=dict(type="ImageClassifier", backbone=dict(type="ResNet", _scope_="this"))),
        dict(model=dict(type="HuggingFaceClassifier", model_name="x", trust_remote_code=True)),
        dict(model=dict(type="TimmFeatures", model_name="local-dir:x")),
        dict(test_pipeline=[dict(type="torchvision/ConvertImageDtype", dtype="os.mkdir('ran')")]),
    ],
)
def test_only_registered_types_are_built(
    meta, open_checkpoint, write_edited_checkpoint, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="not built from a checkpoint"):
        open_checkpoint(write_edited_checkpoint(**meta))
    assert not Path("ran").exists()


def test_newer_format_and_truncated_file_are_rejected(write_edited_checkpoint):
    path = write_edited_checkpoint(format_version=2)
    with pytest.raises(UserError, match="format 2"):
        read_checkpoint(path)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(UserError, match=r"damaged|Cannot open"):
        read_checkpoint(path)
