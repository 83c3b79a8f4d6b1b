import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from mmpretrain_mambacnn.apis.features import extract_features
from mmpretrain_mambacnn.apis.predictor import Predictor
from mmpretrain_mambacnn.cli import main
from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.io.feature_file import read_feature_file
from mmpretrain_mambacnn.io.split_file import read_split_file

pytestmark = pytest.mark.filterwarnings("ignore:These weights")


def test_features_are_the_input_of_the_head(dataset_directory, finished_work_dir, tmp_path):
    arguments = [dataset_directory, "--model", finished_work_dir, "--out", tmp_path / "a.npz"]
    with pytest.warns(UserWarning, match="Skipped files"):
        assert main(["features", *map(str, arguments)]) == 0
    arrays = np.load(tmp_path / "a.npz")
    assert len(arrays["paths"]) == 50
    assert list(arrays["labels"]) == [Path(path).parent.name for path in arrays["paths"]]
    predictor = Predictor(finished_work_dir, "cpu")
    output = predictor.model.classifier.head.compute_output((torch.from_numpy(arrays["features"]),))
    expected = [list(item.probabilities.values()) for item in predictor(arrays["paths"])]
    np.testing.assert_allclose(output.probabilities.detach(), expected, atol=1e-5)


def test_default_is_the_test_split_of_the_run(finished_work_dir, tmp_path):
    work_dir = shutil.copytree(finished_work_dir, tmp_path / "run")
    assert extract_features(model=work_dir) == work_dir / "features.npz"
    actual = read_feature_file(work_dir / "features.npz")
    entries = read_split_file(work_dir / "split.json").select("test")
    assert {
        Path(path).name: label for path, label in zip(actual.paths, actual.labels, strict=True)
    } == {Path(entry.path).name: entry.class_name for entry in entries}


def test_unlabeled_and_unreadable_images(dataset_directory, finished_work_dir, tmp_path):
    shutil.copy(min((dataset_directory / "healthy").iterdir()), tmp_path / "a.jpg")
    (tmp_path / "b.jpg").touch()
    with pytest.warns(UserWarning, match="get no labels"), pytest.warns(match="Skipped.*b.jpg"):
        path = extract_features(tmp_path, finished_work_dir, out=tmp_path / "a.npz")
    actual = read_feature_file(path)
    assert (actual.paths, actual.labels) == ([str(tmp_path / "a.jpg")], [""])


def test_feature_file_with_pickled_objects_is_rejected(tmp_path):
    np.savez(tmp_path / "a.npz", format_version=1, features=np.array([[{}]], object))
    with pytest.raises(UserError, match="allow_pickle"):
        read_feature_file(tmp_path / "a.npz")
