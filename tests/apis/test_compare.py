import csv
import shutil

import pytest
from tiny import QUICK_CFG_OPTIONS, TINY_CONFIG, run_python

from mmpretrain_mambacnn.apis.compare import run_trials
from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.io.files import read_json
from mmpretrain_mambacnn.reporting.trials import Trial

pytestmark = pytest.mark.slow


def run_one_trial(parent_directory, data_root, cfg_options=None, **options):
    """Return the work directory, its checkpoint's modification time and its result count."""
    options.update(data_root=data_root, cfg_options={**QUICK_CFG_OPTIONS, **(cfg_options or {})})
    (work_dir,) = run_trials([Trial(TINY_CONFIG, 1, 1, 0.5)], parent_directory, **options)
    return work_dir, (work_dir / "last.pth").stat().st_mtime_ns, len([*work_dir.glob("test-*")])


def test_zoo_command_pools_folds_and_averages_seeds(dataset_directory, tmp_path):
    options = ["--seeds", 1, 2, "--epochs", 1, "--robustness", "blur", "--folds", 2]
    options += ["--train-fraction", 1]
    options += ["--data-root", dataset_directory, "--work-dir", tmp_path, "--results", tmp_path]
    run_python("-m", "mmpretrain_mambacnn", "zoo", TINY_CONFIG, *options)
    summaries = [read_json(path) for path in sorted(tmp_path.glob("*.json"))]
    assert [summary["seed"] for summary in summaries] == [1, 2]
    assert summaries[0]["conditions"]["blur"]["photos"] == 50
    assert summaries[0]["history"][0]["train/loss"] != summaries[1]["history"][0]["train/loss"]
    (row,) = csv.DictReader((tmp_path / "report/table.csv").read_text("utf-8-sig").splitlines())
    expected = sum(summary["conditions"]["blur"]["top1"] for summary in summaries) / 2
    assert float(row["blur mean"]) == pytest.approx(expected)


def test_finished_trials_are_skipped_and_changed_ones_restart(dataset_directory, tmp_path):
    first = run_one_trial(tmp_path, dataset_directory, robustness=["blur"])
    assert run_one_trial(tmp_path, dataset_directory, robustness=["blur"]) == first
    overrides = {"model.neck.attention": False}
    work_dir, *_ = run_one_trial(tmp_path, dataset_directory, overrides, robustness=[])
    assert work_dir.name == f"{first[0].name}-v2"


def test_only_other_field_images_are_tested_again(dataset_directory, tmp_path):
    shutil.copytree(dataset_directory / "healthy", tmp_path / "field" / "healthy")
    result_counts = [
        run_one_trial(tmp_path / "runs", dataset_directory, robustness=[], field_root=root)[2]
        for root in (dataset_directory, dataset_directory, tmp_path / "field")
    ]
    assert result_counts == [1, 1, 2]


@pytest.mark.parametrize("key", ["randomness.seed", "work_dir"])
def test_cfg_option_that_each_trial_sets_is_rejected(dataset_directory, tmp_path, key):
    with pytest.raises(UserError, match=f"cannot set {key}"):
        run_one_trial(tmp_path, dataset_directory, {key: 1})
