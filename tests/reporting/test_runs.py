import json

import pytest
from fake_runs import create_run, write_result, write_run

from mmpretrain_mambacnn.apis.report import report
from mmpretrain_mambacnn.apis.runs import load_run, summarise
from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.io.checkpoint import write_checkpoint
from mmpretrain_mambacnn.reporting.runs import find_work_dirs
from mmpretrain_mambacnn.reporting.summary import summarize_comparison


def test_summary_has_the_constructed_scores(tmp_path):
    summary = summarise(create_run(tmp_path, range(12)))
    assert json.loads(json.dumps(summary)) == summary
    assert str(tmp_path) not in str(summary)
    expected = dict(parameters=5_500_000, epochs=3, train_photos=48, train_images_per_second=40)
    assert expected.items() <= summary.items()
    clean = summary["conditions"]["clean"]
    actual = [clean[key] for key in ("top1", "macro_f1", "photos", "leaves")]
    assert actual == pytest.approx([90, 90, 120, 30])
    assert clean["confusion_matrix"] == [[36, 4, 0], [0, 36, 4], [4, 0, 36]]
    # Binomial quantiles for 3 of 30 groups. Resampling images would give about 84 to 95.
    assert clean["top1_interval"] == pytest.approx([77, 100], abs=3.1)


def test_each_condition_uses_its_newest_standard_result(tmp_path):
    work_dir = write_run(tmp_path)
    write_result(work_dir, {"clean": range(60), "blur": range(30)})
    write_result(work_dir, {"clean": range(12)})
    write_result(work_dir, {"clean": (), "blur": (), "field": ()}, images=range(500, 520))
    write_result(work_dir, {"clean": ()}, images=range(40))
    for overrides in (dict(tta=True), dict(split="val"), dict(checkpoint="other")):
        write_result(work_dir, {"clean": (), "shadow": ()}, **overrides)
    conditions = summarise(load_run(work_dir))["conditions"]
    assert {name: c["top1"] for name, c in conditions.items()} == dict(clean=90, blur=75, field=100)


def test_summary_has_the_mamba_weight_and_the_cost_of_zeroing_a_branch(tmp_path):
    work_dir, weights = write_run(tmp_path), dict(clean=0.25, blur=0.75)
    write_result(work_dir, {"clean": range(12), "blur": ()}, mamba_weights=weights)
    write_result(work_dir, {"clean": range(36)}, overrides={"model.neck.disabled_branch": "mamba"})
    write_result(work_dir, {"clean": ()}, overrides={"img_size": 96})
    summary = summarise(load_run(work_dir))
    assert {name: c["mamba_weight"]["mean"] for name, c in summary["conditions"].items()} == weights
    assert list(summary["zeroed_branches"]) == ["mamba"]
    zeroed = summary["zeroed_branches"]["mamba"]["clean"]
    assert (zeroed["top1"], zeroed["difference"]) == (70, -20)
    assert zeroed["difference_interval"][0] < -20 < zeroed["difference_interval"][1] < 0


def test_comparison_pairs_the_conditions_with_the_same_images(tmp_path):
    run = write_result(write_run(tmp_path / "run"), {"clean": range(4), "blur": (), "shadow": ()})
    baseline = write_result(write_run(tmp_path / "baseline"), {"clean": (), "blur": range(24)})
    write_result(run, {"field": ()}, images=range(40))
    write_result(baseline, {"field": ()}, images=range(80))
    comparison = summarize_comparison(load_run(run), load_run(baseline))
    differences = {name: row["difference"] for name, row in comparison.items()}
    assert differences == pytest.approx(dict(clean=-100 / 30, blur=20))
    # Six groups favor the run under blur: p = 2 / 2**6, doubled for the two conditions.
    p_values = {name: row["adjusted_p_value"] for name, row in comparison.items()}
    assert p_values == pytest.approx(dict(clean=1, blur=1 / 16))


def test_only_a_fine_tuned_run_may_omit_test_images(tmp_path):
    work_dir = write_result(write_run(tmp_path), {"clean": ()}, images=range(40))
    with pytest.raises(UserError, match="Run: mambacnn test "):
        load_run(work_dir)
    meta = dict(inherited={"version": 1})
    write_checkpoint(work_dir / "last.pth", dict(meta=meta, state_dict={}))
    assert len(load_run(work_dir).conditions["clean"].labels) == 40


def test_invalid_directories_are_rejected_before_writing(tmp_path):
    with pytest.raises(UserError, match="not a directory"):
        report([tmp_path / "missing"], tmp_path / "out")
    with pytest.raises(UserError, match="contains no run"):
        report([tmp_path], tmp_path / "out")
    work_dir = write_result(write_run(tmp_path / "run"), {"clean": ()}, conditions=[])
    assert find_work_dirs([tmp_path, work_dir]) == [work_dir]
    with pytest.raises(UserError, match="damaged"):
        report([tmp_path], tmp_path / "out")
    assert not (tmp_path / "out").exists()
