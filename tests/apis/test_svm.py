import pytest
from tiny import run_python

from mmpretrain_mambacnn.apis.svm import fit_svm_baseline
from mmpretrain_mambacnn.data.synthetic.leaves import write_synthetic_leaves
from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.io.files import read_json


def test_svm_requires_two_classes(dataset_directory):
    with pytest.raises(UserError, match="two classes"):
        fit_svm_baseline(dataset_directory, classes=["healthy"])


@pytest.mark.slow
def test_svm_command_exceeds_chance_accuracy(tmp_path):
    data_root = write_synthetic_leaves(tmp_path / "data", per_class=30, size=64)
    options = ["--data-root", data_root, "--train-fraction", 1, "--results", tmp_path]
    output = run_python("-m", "mmpretrain_mambacnn", "svm", *options)
    conditions = read_json(tmp_path / "svm_glcm.json")["conditions"]
    assert conditions["clean"]["photos"] == 30
    assert conditions["clean"]["top1_interval"][0] > 20
    assert conditions["hidden50"]["top1"] < conditions["clean"]["top1"]
    assert f"{conditions['clean']['top1']:.2f}" in output
