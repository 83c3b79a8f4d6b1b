"""`mambacnn test` takes its model, input size, classes and data from the run."""

import json
import lzma
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from drawn_images import write_class_images
from PIL import Image
from tiny import REPOSITORY_ROOT, TINY_CONFIG, train_tiny_model

from mmpretrain_mambacnn import zoo
from mmpretrain_mambacnn.apis import testing_config
from mmpretrain_mambacnn.apis.predict import predict
from mmpretrain_mambacnn.apis.runs import load_run
from mmpretrain_mambacnn.cli import main
from mmpretrain_mambacnn.data.splitting import split_list
from mmpretrain_mambacnn.datasets.transforms import LoadPhoto
from mmpretrain_mambacnn.io.checkpoint import read_checkpoint, write_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:These weights were trained on synthetic")

FIXTURES = REPOSITORY_ROOT / "tests" / "released" / "fixtures"
CLASSES = ["healthy", "early_blight", "late_blight", "leaf_mold", "septoria_leaf_spot"]
RELEASED = json.loads(next(FIXTURES.glob("run/test-*.json")).read_text())["conditions"]


@pytest.fixture(autouse=True)
def _enter_fixture_copy(tmp_path, monkeypatch):
    """Provide `run`, a trained model, and `leaves`, its data."""
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "fixtures"))


def run_test(arguments):
    """Run `mambacnn test` on the CPU in float32, and return the result that it writes."""
    earlier_paths = set(Path().rglob("test-*.json"))
    assert main(["test", "--device=cpu", "--precision=fp32", *arguments.split()]) == 0
    (path,) = set(Path().rglob("test-*.json")) - earlier_paths
    return json.loads(path.read_text())


def get_column(result, key, condition="clean"):
    return result["conditions"][condition]["photos"][key]


def assert_matches_predict(result, model):
    paths = get_column(result, "path")
    expected = [list(prediction.probabilities.values()) for prediction in predict(paths, model)]
    np.testing.assert_allclose(get_column(result, "probabilities"), expected, atol=1e-4)


@pytest.mark.parametrize("arguments", ["run", "run/best.pth", "mambacnn_synthetic run"])
def test_data_comes_from_the_run(arguments, capsys):
    result = run_test(arguments)
    expected = RELEASED["clean"]["photos"]
    assert get_column(result, "digest") == expected["digest"]
    assert np.allclose(get_column(result, "probabilities"), expected["probabilities"], atol=1e-4)
    assert result["overrides"] == {}
    assert "Following the run's stored settings" in capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments",
    [
        "run --data-root data/synthetic",  # The packaged config's value, stated by the user.
        "mambacnn_synthetic run --cfg-options test_dataloader.dataset.data_root=data/synthetic",
        "mine.py run",
    ],
)
def test_user_data_replaces_that_of_the_run(arguments):
    root = "other" if "mine" in arguments else "data/synthetic"
    shutil.copytree("leaves", root)
    text = f"_base_ = {TINY_CONFIG!r}\ntest_dataloader = dict(dataset=dict(data_root='other'))"
    Path("mine.py").write_text(text)
    paths = get_column(run_test(arguments), "path")
    assert all(Path(path).resolve().is_relative_to(Path(root).resolve()) for path in paths)


@pytest.mark.parametrize("arguments", ["published.pth", "mambacnn_synthetic published.pth"])
def test_checkpoint_without_its_run_needs_data_root(arguments, capsys):
    assert main(["test", *arguments.split()]) == 1
    assert "Set data_root" in capsys.readouterr().err
    assert len(get_column(run_test(f"{arguments} --data-root leaves"), "path")) == 10


def test_stored_model_is_used_after_the_packaged_config_changes(capsys):
    checkpoint = read_checkpoint("run/best.pth")
    checkpoint["meta"]["model"]["backbone"]["mamba"]["discretization"] = "euler"
    write_checkpoint(Path("run/best.pth"), checkpoint)
    assert_matches_predict(run_test("mambacnn_synthetic run"), "run")
    assert "discretization=euler" in capsys.readouterr().out
    option = "model.backbone.mamba.discretization=zoh"
    assert main(["test", "mambacnn_synthetic", "run", "--cfg-options", option]) == 1
    assert "discretization = euler" in capsys.readouterr().err


def test_config_of_another_model_is_rejected(capsys):
    assert main(["test", "efficientnet_b0_tomato", "run"]) == 1
    assert "was trained with model.backbone" in capsys.readouterr().err


@pytest.mark.slow
def test_input_size_and_classes_come_from_the_run():
    classes = ["late_blight", "healthy"]
    train_tiny_model("leaves", "small", img_size=(32, 48), epochs=1, classes=classes)
    result = run_test("mambacnn_synthetic small")
    assert result["classes"] == classes
    assert_matches_predict(result, "small")
    resized = run_test("small --img-size 64 --batch-size 3")
    assert resized["overrides"] == {"test_pipeline.1.size": 64, "model.backbone.mamba.img_size": 64}
    assert resized["cost"]["macs"] > 2 * result["cost"]["macs"]


@pytest.mark.slow
def test_unchanged_user_config_follows_the_options_of_its_run():
    text = "test_dataloader = dict(dataset=dict(data_root='absent'))"
    Path("mine.py").write_text(f"_base_ = {TINY_CONFIG!r}\n{text}")
    train_tiny_model("leaves", "small", config="mine.py", img_size=32, epochs=1)
    assert_matches_predict(run_test("mine.py small"), "small")


def test_result_with_overrides_is_not_the_clean_result():
    result = run_test("run --cfg-options test_dataloader.dataset.pipeline.1.size=16")
    assert get_column(result, "probabilities") != RELEASED["clean"]["photos"]["probabilities"]
    reported = load_run("run").conditions["clean"].probabilities
    assert sorted(reported.tolist()) == sorted(RELEASED["clean"]["photos"]["probabilities"])


def test_robustness_decodes_each_image_once(monkeypatch):
    decoded_paths, transform = [], LoadPhoto.transform

    def record_path(self, results):
        decoded_paths.append(results["img_path"])
        return transform(self, results)

    monkeypatch.setattr(LoadPhoto, "transform", record_path)
    result = run_test("run --robustness")
    assert len(result["conditions"]) == 7
    assert len(decoded_paths) == 10 + 1  # One more sample gives the input size.


def test_all_flags_work_together():
    shutil.copytree("images", "field/healthy")
    result = run_test(
        "run --classes all --data-root leaves --split val --tta --robustness blur --field-root "
        "field --out out.pkl --show-dir shown --work-dir results"
    )
    assert (result["classes"], result["split"], result["tta"]) == (CLASSES, "val", True)
    assert set(get_column(result, "label", "field")) == {0}
    assert get_column(result, "probabilities", "blur") != get_column(result, "probabilities")
    samples = pickle.loads(Path("out.pkl").read_bytes())
    assert [s["pred_score"].tolist() for s in samples] == get_column(result, "probabilities")
    assert len(list(Path("shown").iterdir())) >= len(samples)

    path = get_column(result, "path")[0]
    Image.open(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save("mirror.png")
    views = [list(p.probabilities.values()) for p in predict([path, "mirror.png"], "run")]
    assert get_column(result, "probabilities")[0] == pytest.approx(np.mean(views, 0), abs=1e-4)


def test_metrics_file_has_every_condition():
    run_test("run --robustness blur --out metrics.json --out-item metrics")
    metrics = json.loads(Path("metrics.json").read_text())
    assert metrics["confusion_matrix"] == RELEASED["clean"]["metrics"]["confusion_matrix"]
    assert metrics["blur/confusion_matrix"] == RELEASED["blur"]["metrics"]["confusion_matrix"]


@pytest.mark.parametrize("metainfo", [None, dict(classes=CLASSES)])
def test_stock_dataset_with_annotation_file(metainfo):
    lines = [f"{name}.png {label}" for label, name in enumerate(CLASSES)]
    Path("labels.txt").write_text("\n".join(lines))
    Path("mine.py").write_text(f"""_base_ = {TINY_CONFIG!r}
dataset = dict(
    _delete_=True, type="CustomDataset", ann_file="labels.txt", data_prefix="images",
    metainfo={metainfo}, pipeline=_base_.test_pipeline,
)
test_dataloader = dict(dataset=dataset)
del dataset
""")
    result = run_test("mine.py run --robustness blur")
    assert (result["classes"], get_column(result, "label")) == (CLASSES, [0, 1, 2, 3, 4])
    assert_matches_predict(result, "run")


def test_wrapped_dataset_follows_the_run():
    Path("mine.py").write_text(f"""_base_ = {TINY_CONFIG!r}
test_dataloader = dict(dataset=dict(
    _delete_=True, type="RepeatDataset", times=2,
    dataset=dict(_base_.test_dataloader.dataset, data_root="leaves"),
))
""")
    result = run_test("mine.py run --split all --robustness blur")
    assert len(get_column(result, "path")) == 2 * 15  # The 35 training images are excluded.


@pytest.mark.slow
def test_zoo_name_needs_no_config():
    shutil.copytree("images", "field/healthy")
    name = "mamba-cnn_1xb32_field-tomato5"
    assert name in zoo.list_weights()
    assert_matches_predict(run_test(f"{name} --data-root field --split all"), name)


def test_zoo_model_is_tested_on_its_split_list(tmp_path, monkeypatch, capsys):
    name = "tiny_1xb8_plantvillage-tomato5"
    for module in (zoo, testing_config):
        monkeypatch.setattr(module, "list_weights", lambda: {name: Path(f"{name}.pth")})
    Path("published.pth").rename(f"{name}.pth")
    split_bytes = lzma.compress(Path("run/split.json").read_bytes())
    (tmp_path / "plantvillage-tomato5.json.xz").write_bytes(split_bytes)
    monkeypatch.setattr(split_list, "_PACKAGED_DIRECTORY", tmp_path)
    write_class_images(Path("leaves"), 5)  # The publisher's download has more images.
    digests = get_column(run_test(f"{name} --data-root leaves"), "digest")
    assert sorted(digests) == sorted(RELEASED["clean"]["photos"]["digest"])

    write_class_images(Path("other"), 5)
    assert len(get_column(run_test(f"{name} --data-root other --split all"), "digest")) == 25
    assert "results will differ" in capsys.readouterr().out


def test_disabled_branch_changes_the_result_and_is_recorded():
    result = run_test("run --cfg-options model.neck.disabled_branch=cnn")
    assert result["overrides"] == {"model.neck.disabled_branch": "cnn"}
    expected = RELEASED["clean"]["photos"]["probabilities"]
    assert not np.allclose(get_column(result, "probabilities"), expected, atol=0.01)
