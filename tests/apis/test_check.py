import argparse
import json
import shutil
from pathlib import Path

import pytest
from drawn_images import draw_image, isolated_cache, save_image, write_class_images  # noqa: F401
from PIL import Image, ImageOps

from mmpretrain_mambacnn.apis.check import check_data
from mmpretrain_mambacnn.cli import check
from mmpretrain_mambacnn.errors import UserError


def run_check(*arguments):
    parser = argparse.ArgumentParser()
    check.add_arguments(parser)
    return check.run(parser.parse_args(map(str, arguments)))


def test_clean_directory_passes_and_is_unchanged(tmp_path, capsys):
    before = sorted(write_class_images(tmp_path, 10).rglob("*"))
    assert run_check(tmp_path) == 0
    assert "total | | 50 | 35 | 5 | 10 | 0" in " ".join(capsys.readouterr().out.split())
    assert sorted(tmp_path.rglob("*")) == before


def test_each_fault_is_reported(tmp_path):
    root, report, sheet = tmp_path / "data", tmp_path / "out/a.json", tmp_path / "out/a.png"
    train = write_class_images(root / "train", 3)
    write_class_images(root / "test", 1, tag="test")
    (train / "healthy/empty.jpg").touch()
    shutil.copy(train / "healthy/0-0x.jpg", train / "leaf_mold/duplicate.jpg")
    save_image(
        root / "test/early_blight/rotated.png", draw_image("1-0x.jpg").rotate(90).resize((48, 48))
    )

    assert run_check(root, "--json", report, "--picture", sheet) == 1
    findings = json.loads(report.read_text())

    def get_name_sets(finding):
        return [{Path(image["path"]).name for image in images} for images in findings[finding]]

    assert findings["faults"] == 3
    assert list(findings["unreadable"]) == [str(train / "healthy/empty.jpg")]
    assert (
        get_name_sets("exact_duplicates")
        == get_name_sets("conflicting_labels")
        == [{"0-0x.jpg", "duplicate.jpg"}]
    )
    assert (
        get_name_sets("near_duplicates")
        == get_name_sets("shared_between_splits")
        == [{"1-0x.jpg", "rotated.png"}]
    )
    assert Image.open(sheet).size == (320, 376)


@pytest.mark.parametrize(
    ("flag", "name"),
    [("--json", "healthy/0-0x.jpg"), ("--json", "leaf-map.json"), ("--picture", "healthy/a.png")],
)
def test_an_output_replaces_no_input(tmp_path, flag, name):
    save_image(write_class_images(tmp_path, 1) / "healthy/a.png")
    (tmp_path / "leaf-map.json").write_text("{}")
    before = (tmp_path / name).read_bytes()
    with pytest.raises(UserError, match=name):
        run_check(tmp_path, flag, tmp_path / name)
    assert (tmp_path / name).read_bytes() == before


def test_class_without_training_images_is_named(tmp_path, capsys):
    assert run_check(write_class_images(tmp_path, 2), "--classes", "healthy,target spot") == 0
    assert "- There are no training images of target spot" in capsys.readouterr().out


def test_directory_with_nothing_readable(tmp_path):
    save_image(tmp_path / "healthy/a.jpg").write_text("not a image")
    assert run_check(tmp_path) == 1


def test_border_score_detects_a_background_that_predicts_the_class(tmp_path):
    for name, color in (("healthy", "white"), ("leaf_mold", "gray")):
        for number in range(50):
            image = draw_image((name, number))
            save_image(
                tmp_path / "biased" / name / f"{number}x.jpg", ImageOps.expand(image, 8, color)
            )
            save_image(tmp_path / "neutral" / name / f"{number}x.jpg", image)
    biased = check_data(tmp_path / "biased").border
    assert (biased.accuracy, biased.commonest_class, biased.photos) == (1, 0.5, 30)
    assert check_data(tmp_path / "neutral").border.accuracy < 0.75
