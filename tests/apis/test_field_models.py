"""The packaged field models: their recipe, their weights, and adapting them."""

import csv
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from tiny import QUICK_CFG_OPTIONS, REPOSITORY_ROOT, train_tiny_model

from mmpretrain_mambacnn import zoo
from mmpretrain_mambacnn.apis import test as testing
from mmpretrain_mambacnn.apis.config import load_config
from mmpretrain_mambacnn.apis.predictor import Predictor
from mmpretrain_mambacnn.data.sources.field import FILE_LIST
from mmpretrain_mambacnn.data.sources.registry import SOURCES
from mmpretrain_mambacnn.data.synthetic.leaves import draw_leaf
from mmpretrain_mambacnn.io.checkpoint import read_checkpoint
from mmpretrain_mambacnn.io.files import read_json

FIVE_CLASS_MODEL = "mamba-cnn_1xb32_field-tomato5"


def assert_only_linear_layer_changed(initial, adapted):
    before, after = (read_checkpoint(path)["state_dict"] for path in (initial, adapted))
    changed = {key for key in before if not torch.equal(before[key].to(after[key]), after[key])}
    assert changed - {"head.memory"} == {"head.fc.weight", "head.fc.bias"}
    predicted = (after["head.memory"] @ after["head.fc.weight"].T + after["head.fc.bias"]).argmax(2)
    is_correct = predicted == torch.arange(len(predicted))[:, None]
    is_stored = after["head.memory"].any(2)
    assert ((is_correct & is_stored).sum(1) / is_stored.sum(1)).min() > 0.7


def test_file_list_covers_every_class_from_pinned_repositories():
    with FILE_LIST.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    counts = Counter(row["path"].split("/")[2] for row in rows)
    assert set(counts) == set(load_config("dinov2_tomato_field").classes)
    assert len({row["path"] for row in rows}) == len(rows)
    assert {row["repository"] for row in rows} == {s.repository for s in SOURCES if s.file_lists}


def test_default_model_has_the_calibration_of_the_left_out_sources():
    expected = read_json(REPOSITORY_ROOT / "results/field/tomato11.json")["calibration"]
    config = load_config("dinov2_tomato_field").model.head
    weights = read_checkpoint(zoo.find_checkpoint(None))["state_dict"]
    for name, value in expected.items():
        assert config[name] == pytest.approx(value, abs=0.005)
        assert float(weights[f"head.{name}"]) == pytest.approx(value, abs=0.005)


def test_default_model_tiles_a_grid_of_leaves_but_not_a_large_close_up():
    rng, predictor = np.random.default_rng(0), Predictor(device="cpu")
    rows = [np.hstack([draw_leaf("healthy", rng, 224) for _ in range(3)]) for _ in range(3)]
    images = torch.from_numpy(np.stack([np.vstack(rows), draw_leaf("healthy", rng, 672)]))
    with torch.no_grad():
        features = predictor.model.classifier.extract_feat(
            predictor.model.preprocess_pixels(images)
        )
    assert features.is_tiled.tolist() == [True, False]


@pytest.mark.slow
def test_five_class_weights_fit_their_config(dataset_directory, tmp_path):
    options = dict(data_root=dataset_directory, work_dir=tmp_path, cfg_options=QUICK_CFG_OPTIONS)
    metrics = testing.test("mambacnn_tomato_field", FIVE_CLASS_MODEL, **options)
    assert sum(map(sum, metrics["confusion_matrix"])) == 10


@pytest.mark.slow
def test_adapting_five_class_model_keeps_absent_classes(dataset_directory, tmp_path):
    for name in ("healthy", "leaf_mold"):
        shutil.copytree(dataset_directory / name, tmp_path / "images" / name)
    config = "mambacnn_tomato5_adapt"
    best = train_tiny_model(tmp_path / "images", tmp_path / "run", config=config, epochs=3)
    assert_only_linear_layer_changed(zoo.find_checkpoint(FIVE_CLASS_MODEL), best)


@pytest.mark.slow
def test_adapting_default_model_adds_a_class(dataset_directory, tmp_path, capsys):
    shutil.copytree(dataset_directory / "healthy", tmp_path / "images" / "healthy")
    shutil.copytree(dataset_directory / "early_blight", tmp_path / "images" / "ring_spot")
    best = train_tiny_model(
        tmp_path / "images", tmp_path / "run", config="mambacnn_tomato_adapt", epochs=25
    )
    log = capsys.readouterr().out
    assert "% before" in log
    assert "misses" in log
    assert_only_linear_layer_changed(zoo.find_checkpoint(None), best)
    predictor = Predictor(best, "cpu")
    assert list(predictor.classes) == [*load_config("dinov2_tomato_field").classes, "ring_spot"]
    image = Image.fromarray(draw_leaf("early_blight", np.random.default_rng(99), 64))
    assert predictor(image).label == "ring_spot"
