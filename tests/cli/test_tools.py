"""This package's tools and mmpretrain's, each in a fresh process."""

import json
import os
import pickle
import shutil
import zipfile
from email.parser import BytesParser
from pathlib import Path

import mmpretrain
import numpy as np
import pytest
import torch
from tiny import REPOSITORY_ROOT, TINY_CONFIG, run_python

from mmpretrain_mambacnn.io.checkpoint import read_checkpoint

pytestmark = pytest.mark.slow

STOCK_TOOLS = Path(mmpretrain.__file__).parent / ".mim" / "tools"
FIXTURES = REPOSITORY_ROOT / "tests" / "released" / "fixtures"
RELEASED_RESULT = json.loads(next(FIXTURES.glob("run/test-*.json")).read_text())
RELEASED_CLEAN = RELEASED_RESULT["conditions"]["clean"]
FP32 = ("--cfg-options", "runtime.precision=fp32", "runtime.device=cpu")
DATA_OPTIONS = [f"{s}_dataloader.dataset.data_root=leaves" for s in ("train", "val", "test")]


@pytest.fixture(autouse=True)
def _enter_fixture_copy(tmp_path, monkeypatch):
    """Provide `run`, a trained model, and `leaves`, its data."""
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "fixtures"))
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY_ROOT))


def test_stock_train_tool_saves_a_checkpoint():
    options = [*DATA_OPTIONS, "train_cfg.max_epochs=1", "runtime.device=cpu"]
    arguments = ["--amp", "--work-dir", "new", "--cfg-options", *options]
    assert "precision bf16" in run_python(STOCK_TOOLS / "train.py", TINY_CONFIG, *arguments)
    assert read_checkpoint("new/best.pth")["meta"]["epoch"] == 1


def test_stock_test_tool_follows_the_run():
    run_python(STOCK_TOOLS / "test.py", TINY_CONFIG, "run/best.pth", "--out", "out.pkl", *FP32)
    scores = [sample["pred_score"] for sample in pickle.loads(Path("out.pkl").read_bytes())]
    np.testing.assert_allclose(scores, RELEASED_CLEAN["photos"]["probabilities"], atol=1e-4)


def test_stock_confusion_matrix_tool_follows_the_run():
    tool = STOCK_TOOLS / "analysis_tools" / "confusion_matrix.py"
    run_python(tool, TINY_CONFIG, "run/best.pth", "--out", "m.pkl", "--show-path", "m.png", *FP32)
    matrix = pickle.loads(Path("m.pkl").read_bytes())
    assert matrix.tolist() == RELEASED_CLEAN["metrics"]["confusion_matrix"]
    assert Path("m.png").is_file()


def test_stock_browse_dataset_tool_saves_images():
    tool = STOCK_TOOLS / "visualization" / "browse_dataset.py"
    arguments = ["--not-show", "--show-number", 2, "--output-dir", "out"]
    run_python(tool, TINY_CONFIG, *arguments, "--cfg-options", *DATA_OPTIONS)
    assert len(list(Path("out").iterdir())) == 2


def test_stock_tsne_tool_embeds_the_test_images():
    tool = STOCK_TOOLS / "visualization" / "vis_tsne.py"
    arguments = ["--checkpoint", "run/best.pth", "--work-dir", "out", "--perplexity", 3]
    run_python(tool, "run/run_config.py", *arguments, "--n-iter", 250, "--device", "cpu")
    (features_path,) = Path("out").glob("tsne_*/*.npy")
    assert np.load(features_path).shape == (10, 64)
    assert features_path.with_suffix(".png").is_file()


def test_stock_get_flops_tool_counts_parameters():
    output = run_python(STOCK_TOOLS / "analysis_tools" / "get_flops.py", TINY_CONFIG, "--shape", 64)
    assert "Params: 0.17" in output


def test_published_checkpoint_is_half_precision_and_excludes_training_images():
    run_python("-m", "mmpretrain_mambacnn", "publish", "run/last.pth", "copy.pth")
    original, published = (read_checkpoint(path) for path in ("run/last.pth", "copy.pth"))
    assert published.keys() == {"meta", "state_dict"}
    assert published["meta"].keys().isdisjoint({"history", "recipe", "inherited"})
    for key, value in original["state_dict"].items():
        expected = value.half() if value.ndim > 1 else value
        torch.testing.assert_close(published["state_dict"][key], expected, rtol=0, atol=0)

    options = ["--data-root=leaves", "--split=all", "--out=m.json", "--out-item=metrics"]
    run_python(REPOSITORY_ROOT / "tools" / "test.py", "copy.pth", *options)
    matrix = json.loads(Path("m.json").read_text())["confusion_matrix"]
    assert np.sum(matrix) == 15  # The 35 training images are excluded.


def test_wheel_trains_a_packaged_config_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    for name in ("mmpretrain_mambacnn", "configs"):
        shutil.copytree(REPOSITORY_ROOT / name, source / name)
    for path in filter(Path.is_file, REPOSITORY_ROOT.iterdir()):
        shutil.copy(path, source)
    run_python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    package_files = (REPOSITORY_ROOT / "mmpretrain_mambacnn").rglob("*.*")
    for path in (path for path in package_files if "__pycache__" not in path.parts):
        assert (tmp_path / "site" / path.relative_to(REPOSITORY_ROOT)).exists()
    metadata = BytesParser().parsebytes(next(tmp_path.glob("site/*/METADATA")).read_bytes())
    assert not any("pillow-heif" in line for line in metadata.get_all("Requires-Dist"))

    script = (
        "import sys; from mmpretrain_mambacnn import cli, zoo;"
        "assert zoo.ROOT.name == '.mim'; sys.exit(cli.main())"
    )
    options = ["--data-root", "leaves", "--epochs", "1", "--backend", "torch"]
    environment = dict(os.environ, PYTHONPATH=str(tmp_path / "site"))
    run_python("-c", script, "train", "mambacnn_synthetic", *options, env=environment)
    assert Path("work_dirs/mambacnn_synthetic/best.pth").is_file()
