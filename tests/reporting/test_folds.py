import shutil

import pytest
from fake_runs import TEST_IMAGES, create_run

from mmpretrain_mambacnn.apis.runs import load_run, summarise
from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.reporting.comparisons import compare_models
from mmpretrain_mambacnn.reporting.grouping import load_models
from mmpretrain_mambacnn.reporting.tables import build_fold_table

FOLDS = (TEST_IMAGES[:24], TEST_IMAGES[24:60], TEST_IMAGES[60:])


def write_cross_validation(work_dir, errors, folds=FOLDS, **options):
    for index, images in enumerate(folds):
        fold = dict(num_folds=len(folds), fold_index=index)
        splits = {"test": images, "train": [image for image in TEST_IMAGES if image not in images]}
        create_run(work_dir / f"fold-{index}", errors, splits=splits, fold=fold, **options)
    return work_dir


def test_predictions_are_pooled_and_not_averaged_over_folds(tmp_path):
    summary = summarise(load_run(write_cross_validation(tmp_path, range(12))))
    assert (summary["conditions"]["clean"]["top1"], summary["train_photos"]) == (90, 80)
    assert [fold["top1"] for fold in summary["folds"]] == [50, 100, 100]


def test_models_on_the_same_folds_are_paired_and_seeds_are_grouped(tmp_path):
    write_cross_validation(tmp_path / "a0", range(12, 36))
    write_cross_validation(tmp_path / "a1", range(12, 36), seed=1)
    write_cross_validation(tmp_path / "b", range(12, 16), name="other")
    models = load_models([tmp_path], None)
    assert [(model.label, len(model.runs)) for model in models] == [("net", 2), ("other", 1)]
    (comparison,) = compare_models(models, "clean")
    assert comparison.difference.mean == pytest.approx(100 * 20 / 120)
    assert comparison.p_value == pytest.approx(2 * 0.5**5)
    row = build_fold_table(models).rows[0]
    assert [row[f"Fold {index}"] for index in range(3)] == pytest.approx([50, 200 / 3, 100])


def test_models_on_other_folds_are_rejected(tmp_path):
    write_cross_validation(tmp_path / "a", ())
    write_cross_validation(tmp_path / "b", (), folds=FOLDS[::-1])
    with pytest.raises(UserError, match="different splits"):
        load_models([tmp_path], None)


def test_incomplete_cross_validation_is_never_reported_as_complete(tmp_path):
    write_cross_validation(tmp_path, ())
    shutil.rmtree(tmp_path / "fold-2")
    with pytest.raises(UserError, match=r"fold indices \[0, 1\], but num_folds=3"):
        load_run(tmp_path)
    assert load_models([tmp_path / "fold-1"], None)[0].label == "net (only fold 1)"
