import pytest
from fake_runs import TEST_IMAGES, TRAIN_IMAGES, create_run, write_result, write_run

from mmpretrain_mambacnn.apis.runs import load_run
from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.reporting.comparisons import compare_models
from mmpretrain_mambacnn.reporting.grouping import group_runs, load_models


@pytest.mark.parametrize(("split", "expected"), [("val", "validation"), ("test", "test")])
def test_different_splits_are_rejected(tmp_path, split, expected):
    runs = [create_run(tmp_path / "a"), create_run(tmp_path / "b", splits={split: range(600, 612)})]
    with pytest.raises(UserError, match=f"These differ: {expected} images"):
        group_runs(runs)


def test_only_runs_that_differ_in_seed_alone_are_averaged(tmp_path):
    runs = [
        create_run(tmp_path / "a", seed=1),
        create_run(tmp_path / "b", seed=2),
        create_run(tmp_path / "c", seed=3, splits={"train": TRAIN_IMAGES[:12]}),
        create_run(tmp_path / "slow", name="sweep"),
        create_run(tmp_path / "fast", name="sweep"),
        create_run(tmp_path / "d", seed=4, config_hash="another learning rate"),
    ]
    assert {model.label: len(model.runs) for model in group_runs(runs)} == {
        "net (48 images) [a]": 2,
        "net (48 images) [d]": 1,
        "net (12 images)": 1,
        "sweep (48 images) [slow]": 1,
        "sweep (48 images) [fast]": 1,
    }


def test_differences_are_paired_by_image(tmp_path):
    # Both misclassify six whole groups, and the second one image of every second other group.
    first = create_run(tmp_path / "a", range(24))
    work_dir = write_run(tmp_path / "b", "other")
    write_result(work_dir, {"clean": [*range(24), *range(24, 120, 8)]}, images=TEST_IMAGES[::-1])
    better, worse = group_runs([first, load_run(work_dir)])
    (comparison,) = compare_models([worse, better], "clean")
    difference = comparison.difference
    assert worse.estimate_score().high > better.estimate_score().low
    assert difference.mean == pytest.approx(10)
    assert (difference.low, difference.high) == pytest.approx((5.8, 14.2), abs=1)
    assert comparison.p_value == pytest.approx(2 * 0.5**12)
    assert compare_models([worse, better], "blur") == []


def test_names_replace_config_names_and_still_distinguish_models(tmp_path):
    create_run(tmp_path / "seeds" / "0")
    create_run(tmp_path / "seeds" / "1", seed=1)
    create_run(tmp_path / "small", name="other", splits={"train": TRAIN_IMAGES[:12]})
    directories = [tmp_path / "seeds", tmp_path / "small"]
    models = load_models(directories, ["Mamba-CNN", "CNN"])
    assert {model.label: len(model.runs) for model in models} == {"Mamba-CNN": 2, "CNN": 1}
    labels = [model.label for model in load_models(directories, ["A", "A"])]
    assert labels == ["A (48 images)", "A (12 images)"]
    with pytest.raises(UserError, match="names has 1 entries, and work_dirs has 2"):
        load_models(directories, ["A"])
