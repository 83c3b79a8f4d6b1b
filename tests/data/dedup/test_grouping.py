import json
from collections import Counter

import numpy as np
import pytest
from drawn_images import (
    draw_frame,
    draw_image,
    get_file_names,
    isolated_cache,  # noqa: F401
    save_image,
    write_class_images,
)
from PIL import ExifTags, Image, ImageDraw, ImageEnhance

from mmpretrain_mambacnn.data.labels.classes import CLASSES
from mmpretrain_mambacnn.data.manifest import build_manifest
from mmpretrain_mambacnn.errors import UserError


def count_units_by_split(manifest, unit_of):
    """Count the units in each split. A unit that is in two splits counts twice."""
    pairs = {(unit_of[record.path], record.split) for record in manifest.records}
    return Counter(split for _, split in pairs)


def create_exif(capture_time):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = capture_time
    return exif


@pytest.mark.parametrize(
    "template",
    [
        "{leaf}{shot}___GHLB2 Leaf {leaf}.{shot}.JPG",
        "{leaf}{shot}___GHLB_PS Leaf {leaf} Day {shot}.jpg",
        "leaf{leaf}_jpg.rf.{shot}abc.jpg",
        "IMG_202405{leaf}_12000{shot}.jpg",
        "mapped {shot}-{leaf}x.jpg",
        "plant {leaf}/IMG_000{shot}.jpg",
        "site A/plant {leaf}/day {shot}/a.jpg",
        "clip{leaf}_000{shot}.jpg",
    ],
)
def test_images_of_a_named_leaf_stay_in_one_split(tmp_path, template):
    directory = tmp_path / "raw/color/healthy"
    leaf_of = {
        save_image(directory / template.format(leaf=leaf, shot=shot)): leaf
        for leaf in range(10, 20)
        for shot in range(4)
    }
    leaf_map = {
        p.stem: [f"Tomato___healthy:::{i}"] for p, i in leaf_of.items() if "mapped" in p.name
    }
    (tmp_path / "leaf-map.json").write_text(json.dumps(leaf_map))
    actual = count_units_by_split(build_manifest(tmp_path), leaf_of)
    assert actual == {"train": 7, "val": 1, "test": 2}


@pytest.mark.parametrize(
    "template",
    ["clip{clip}/frame_{frame:04}.jpg", "frame_{number}.jpg", "20240501_10{number:02}00.jpg"],
)
def test_frames_of_a_clip_stay_in_one_split(tmp_path, template):
    clip_of = {}
    for number in range(60):
        clip, frame = divmod(number, 6)
        name = template.format(clip=clip, frame=frame, number=number)
        clip_of[save_image(tmp_path / "healthy" / name, draw_frame(clip, frame))] = clip
    manifest = build_manifest(tmp_path)
    assert len({record.duplicate_set for record in manifest.records}) == 60
    assert count_units_by_split(manifest, clip_of) == {"train": 7, "val": 1, "test": 2}


def test_time_lapse_across_date_directories_stays_in_one_split(tmp_path):
    plant_of = {}
    for plant in range(10):
        for day in range(1, 5):
            image = ImageEnhance.Brightness(draw_frame(plant, day % 2)).enhance(0.6 + 0.15 * day)
            plant_of[save_image(tmp_path / f"healthy/2024-05-0{day}/pot{plant}.jpg", image)] = plant
    actual = count_units_by_split(build_manifest(tmp_path), plant_of)
    assert actual == {"train": 7, "val": 1, "test": 2}


@pytest.mark.parametrize(
    "template",
    [
        "healthy/IMG_20240501_1000{number:02}.jpg",
        "farm {half}/healthy/IMG_{rest}.jpg",
        "healthy/{number}x.jpg",
        "farm {number}/healthy/GH Leaf 1.jpg",
        "farm {number}/healthy/IMG_1_jpg.rf.abc.jpg",
    ],
)
def test_different_leaves_with_close_times_or_equal_numbers_are_not_grouped(tmp_path, template):
    for number in range(20):
        path = tmp_path / template.format(number=number, half=number // 10, rest=number % 10)
        save_image(path, draw_image(number, 16), exif=create_exif(f"2024:05:01 10:00:{number:02}"))
    manifest = build_manifest(tmp_path)
    assert len({record.group for record in manifest.records}) == 20
    assert list(manifest.count_images()["healthy"].values()) == pytest.approx([14, 2, 4], abs=1)


def test_different_leaves_with_one_capture_time_are_not_grouped(tmp_path):
    exif = create_exif("2020:01:01 00:00:00")  # A camera whose clock was never set.
    for number in range(10):
        save_image(tmp_path / f"healthy/{number}x.jpg", draw_image(number, 16), exif=exif)
    assert len({record.group for record in build_manifest(tmp_path).records}) == 10


def test_group_column_spans_classes_and_keeps_the_fractions(tmp_path):
    write_class_images(tmp_path / "source", 20)
    plant_of, rows = {}, ["file,label,group"]
    for number, source in enumerate(sorted((tmp_path / "source").rglob("*.jpg"))):
        path = source.rename(tmp_path / f"IMG_{number:04}.jpg")
        plant_of[path] = number % 20 // 2
        rows.append(f"{path.name},{source.parent.name},P{plant_of[path]}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    actual = count_units_by_split(build_manifest(tmp_path), plant_of)
    assert actual == {"train": 7, "val": 1, "test": 2}


def test_class_with_too_few_groups_stops_training_with_the_cause(tmp_path):
    write_class_images(tmp_path, 4, ["healthy/a", "healthy/b", "healthy/c", "leaf_mold/a"])
    options = dict(classes=["healthy", "leaf_mold"])
    expected = r"leaf_mold has no val or test images: its 4 images form 1 group.*by subdirectory"
    with pytest.raises(UserError, match=expected):
        build_manifest(tmp_path, **options).validate_training_split()
    build_manifest(tmp_path, group_subdirectories=False, **options).validate_training_split()


def test_sequence_numbers_leave_images_for_each_split(tmp_path):
    for number in range(100):
        save_image(tmp_path / CLASSES[number // 20] / f"IMG_{number:04}.jpg")
    for counts in build_manifest(tmp_path).count_images().values():
        assert list(counts.values()) == pytest.approx([14, 2, 4], abs=1)


def test_plantvillage_sequences_are_cut_where_the_leaf_changes(tmp_path):
    colors, leaf_of = np.random.default_rng(0).integers(0, 256, (40, 3)).tolist(), {}
    for number in range(160):
        image = Image.blend(
            Image.new("RGB", (64, 64), tuple(colors[number // 4])), draw_image(number), 0.1
        )
        path = tmp_path / f"healthy/{number}___JR_Sept.L.S {2000 + number}.JPG"
        leaf_of[save_image(path, image)] = number // 4
    actual = count_units_by_split(build_manifest(tmp_path), leaf_of)
    assert (actual.total(), len(actual)) == (40, 3)


def test_flipped_and_resized_duplicates_share_a_group(tmp_path):
    write_class_images(tmp_path, 7, ["healthy"])
    for number in range(7):
        duplicate = draw_image(f"0-{number}x.jpg").transpose(number).resize((96, 96))
        save_image(tmp_path / f"healthy/c{number}y.png", duplicate)
    groups = {record.path.name: record.group for record in build_manifest(tmp_path).records}
    assert [groups[f"c{n}y.png"] for n in range(7)] == [groups[f"0-{n}x.jpg"] for n in range(7)]


def test_plain_images_with_different_spots_are_not_grouped(tmp_path):
    for number in range(8):
        leaf = Image.new("RGB", (64, 64), "white")
        draw = ImageDraw.Draw(leaf)
        draw.ellipse((4, 12, 60, 52), "green")
        draw.rectangle((10 + 3 * number, 26, 13 + 3 * number, 29), "yellow")
        save_image(tmp_path / f"healthy/{number}x.png", leaf)
        save_image(
            tmp_path / f"healthy/{number}y.png", Image.new("RGB", (64, 64), (0, 99 + number, 0))
        )
    assert len({record.group for record in build_manifest(tmp_path).records}) == 16


def test_training_images_related_to_the_user_test_split_are_excluded(tmp_path):
    train, test = tmp_path / "train/healthy", tmp_path / "test/healthy"
    for directory, index in ((train, 0), (test, 1)):
        save_image(directory / "burst.jpg", exif=create_exif(f"2024:05:01 12:00:0{index}"))
        save_image(directory / "IMG_0001.jpg")
        save_image(directory / f"id{index}___GH_HL Leaf 7.{index}.JPG")
        save_image(directory / "rotated.jpg", draw_image("rotated").rotate(90 * index))
        save_image(directory / "video.jpg", draw_frame("video", index))
    save_image(train / "original_new30degFlipLR.jpg")
    save_image(test / "original.jpg")
    manifest = build_manifest(tmp_path, val_fraction=0)
    assert get_file_names(manifest.select("train")) == {"IMG_0001.jpg"}
    assert len(manifest.select("test")) == 6
    assert "Left out 5 images" in manifest.format_summary()
    assert str(train / "rotated.jpg") in manifest.format_summary()
