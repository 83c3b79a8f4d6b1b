"""Files written by release 0.1.0 work with the commands that its docs show."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from mmpretrain_mambacnn.apis.runs import load_run, summarise
from mmpretrain_mambacnn.cli import main

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
RELEASED_RESULT = json.loads(next(FIXTURES.glob("run/test-*.json")).read_text())
CLASSES = ["healthy", "early_blight", "late_blight", "leaf_mold", "septoria_leaf_spot"]
OPTIONS = "--data-root leaves --device cpu --precision fp32"
RESUME = f"train mambacnn_synthetic --epochs 30 --work-dir run --resume {OPTIONS}"


@pytest.fixture(autouse=True)
def _enter_fixture_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "fixtures"))


def run_command(command):
    return main(command.split())


def pop_new_result(work_dir):
    released_names = {path.name for path in FIXTURES.glob("run/test-*.json")}
    (path,) = (p for p in Path(work_dir).glob("test-*.json") if p.name not in released_names)
    result = json.loads(path.read_text())
    path.unlink()
    return result


def assert_same_predictions(actual, expected, tolerance):
    for key in ("digest", "label", "group"):
        assert actual["photos"][key] == expected["photos"][key]
    for key in ("probabilities", "branch_weights"):
        np.testing.assert_allclose(actual["photos"][key], expected["photos"][key], atol=tolerance)


@pytest.mark.parametrize("model", EXPECTED["probabilities"])
def test_predict_returns_released_probabilities(model, capsys):
    assert run_command(f"predict images --model {model} --format jsonl --device cpu") == 0
    records = map(json.loads, capsys.readouterr().out.splitlines())
    actual = {Path(record["path"]).name: record["probabilities"] for record in records}
    expected = EXPECTED["probabilities"][model]
    assert actual == {name: pytest.approx(row, abs=1e-4) for name, row in expected.items()}


def test_checkpoint_reproduces_released_test_result():
    command = f"test mambacnn_synthetic run/best.pth {OPTIONS} --robustness blur hidden25"
    assert run_command(command) == 0
    result = pop_new_result("run")
    for key in ("checkpoint", "split", "classes", "synthetic", "cost"):
        assert result[key] == RELEASED_RESULT[key]
    for name, expected in RELEASED_RESULT["conditions"].items():
        actual = result["conditions"][name]
        assert_same_predictions(actual, expected, tolerance=1e-4)
        assert actual["metrics"]["confusion_matrix"] == expected["metrics"]["confusion_matrix"]


def test_published_checkpoint_excludes_its_training_images():
    command = f"test mambacnn_synthetic published.pth {OPTIONS} --split all --work-dir out"
    assert run_command(command) == 0
    images = json.loads(Path("run/split.json").read_text())["photos"]
    expected = {image["digest"][:16] for image in images if image["part"] != "train"}
    assert set(pop_new_result("out")["conditions"]["clean"]["photos"]["digest"]) == expected


@pytest.mark.slow
def test_resume_matches_uninterrupted_run():
    assert run_command(RESUME) == 0
    actual = json.loads(Path("run/history.json").read_text())
    expected = EXPECTED["uninterrupted_history"]
    assert [row["phase"] for row in actual] == [row["phase"] for row in expected]
    # Lion steps by a gradient's sign, which rounding on another processor can flip near zero.
    for key in ("train/loss", "val/loss"):
        assert [r[key] for r in actual] == pytest.approx([r[key] for r in expected], abs=2e-3)
    split, released_split = (
        {image["digest"]: image["part"] for image in json.loads(path.read_text())["photos"]}
        for path in (Path("run/split.json"), FIXTURES / "run/split.json")
    )
    assert split == released_split


@pytest.mark.parametrize("command", [RESUME, f"test mambacnn_synthetic run/best.pth {OPTIONS}"])
def test_changed_model_setting_is_rejected(command, capsys):
    assert run_command(f"{command} --cfg-options model.backbone.mamba.discretization=euler") == 1
    assert "model" in capsys.readouterr().err
    assert Path("run/last.pth").read_bytes() == (FIXTURES / "run/last.pth").read_bytes()


def test_report_reads_released_run():
    assert run_command("report run --out report") == 0
    assert Path("report/index.html").is_file()
    assert len(list(csv.DictReader(Path("report/table.csv").read_text().splitlines()))) == 1
    summary = summarise(load_run("run"))["conditions"]
    assert {name: scores["top1"] for name, scores in summary.items()} == {
        name: pytest.approx(condition["metrics"]["accuracy/top1"])
        for name, condition in RELEASED_RESULT["conditions"].items()
    }


def test_onnx_export_agrees_with_its_checkpoint():
    session = onnxruntime.InferenceSession("model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == CLASSES
    for name, expected in EXPECTED["probabilities"]["run"].items():
        image = np.asarray(Image.open(Path("images", name)))
        probabilities, _ = session.run(["probabilities", "uncertain"], {"image": image[None]})
        assert probabilities[0] == pytest.approx(list(expected.values()), abs=0.01)
