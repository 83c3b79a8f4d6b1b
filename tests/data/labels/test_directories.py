from collections import Counter

import pytest
from drawn_images import (
    get_classes_by_name,
    get_splits_by_name,
    isolated_cache,  # noqa: F401
    save_image,
    write_class_images,
)

from mmpretrain_mambacnn.data.labels.classes import CLASSES, compute_class_key, match_class
from mmpretrain_mambacnn.data.manifest import build_manifest
from mmpretrain_mambacnn.errors import UserError

PLANTVILLAGE = [
    f"Tomato___{name}"
    for name in ("healthy", "Early_blight", "Late_blight", "Leaf_Mold", "Septoria_leaf_spot")
]
REPACKED = [name.replace("___", "_") for name in PLANTVILLAGE]
PLANTDOC = [
    "Tomato leaf",
    "Tomato Early blight leaf",
    "Tomato leaf late blight",
    "Tomato mold leaf",
    "Tomato Septoria leaf spot",
]
TYPED = ["health", "Early Blight", "late-blight", "Leaf mould", "4_Septoria"]


def assert_labels_match_file_names(manifest, count):
    assert manifest.classes == CLASSES
    assert [r.label for r in manifest.records] == [int(r.path.name[0]) for r in manifest.records]
    assert len(manifest.records) == count


@pytest.mark.parametrize("classes", [None, "all"])
@pytest.mark.parametrize(
    ("parents", "directories"),
    [
        (["raw/color", "raw/grayscale", "raw/segmented"], PLANTVILLAGE),
        (["PlantVillage/PlantVillage"], REPACKED),
        (["PlantVillage", "PlantVillage/PlantVillage"], REPACKED),
        (["."], PLANTDOC),
        (["."], [f"{name}/batch 1" for name in PLANTDOC]),
        (["Tomato leaves"], TYPED),
    ],
)
def test_unsplit_layouts_equal_a_clean_copy(tmp_path, parents, directories, classes):
    for parent in parents:
        write_class_images(tmp_path / "actual" / parent, 4, directories)
    manifest = build_manifest(tmp_path / "actual", classes=classes)
    assert_labels_match_file_names(manifest, 20)
    clean = build_manifest(write_class_images(tmp_path / "clean", 4))
    assert get_splits_by_name(manifest) == get_splits_by_name(clean)


@pytest.mark.parametrize(
    "splits",
    [
        {"train": "train", "valid": "test"},
        {"tomato/train": "train", "tomato/val": "test"},
        {"tomato_train": "train", "tomato_test": "test"},
        {"Train (80%)": "train", "Test (20%)": "test"},
        {"training2023": "train", "test2024": "test"},
        {"field test/greenhouseTrainSet": "train", "field test/greenhouseTestSet": "test"},
        {"1_Train": "train", "2_Validation": "val", "3_Test": "test"},
    ],
)
def test_user_splits_are_kept(tmp_path, splits):
    for directory, split in splits.items():
        write_class_images(tmp_path / directory, 10 if split == "train" else 2, tag=split)
    save_image(tmp_path / "test/test/TomatoHealthy1.JPG")
    manifest = build_manifest(tmp_path)
    assert_labels_match_file_names(manifest, 40 + 10 * len(splits))
    actual = Counter((name[2:-6], split) for name, split in get_splits_by_name(manifest).items())
    if len(splits) == 2:
        assert actual == {("train", "train"): 45, ("train", "val"): 5, ("test", "test"): 10}
    else:
        assert actual == {("train", "train"): 50, ("val", "val"): 10, ("test", "test"): 10}


@pytest.mark.parametrize("names", [("train", "test"), ("farm_train", "farm_test")])
def test_root_named_as_a_split_is_that_split(tmp_path, names):
    train, test = (write_class_images(tmp_path / name, 10, ["healthy"], name) for name in names)
    assert Counter(r.split for r in build_manifest(test).records) == {"test": 10}
    both = build_manifest([train, test])
    assert Counter(r.split for r in both.records) == {"train": 9, "val": 1, "test": 10}


def test_root_that_only_mentions_a_split_is_split_as_usual(tmp_path):
    manifest = build_manifest(write_class_images(tmp_path / "spray test", 10, ["healthy"]))
    assert manifest.count_images()["healthy"] == {"train": 7, "val": 1, "test": 2}


@pytest.mark.parametrize("root_name", ["potato", "Potato photos 2024", "potato/train"])
def test_root_named_for_another_crop_is_not_tomato(tmp_path, root_name):
    root = write_class_images(tmp_path / root_name, 1, ["Early_blight", "scurf"])
    with pytest.raises(UserError, match="read as 'potato Early_blight'"):
        build_manifest(root)
    assert build_manifest(root, classes="all").classes == ("potato_early_blight", "potato_scurf")
    assert len(build_manifest(root, classes=["Early blight", "scurf"]).records) == 2


@pytest.mark.parametrize(
    ("template", "classes"),
    [
        ("{name}/2024-05-0{number}", ("rust", "scab")),
        ("0{number}.05.2024/{name}", ("rust", "scab")),
        ("{name}/plant {number}", ("healthy", "scab")),
        ("site {number}/{name}", ("healthy", "scab")),
    ],
)
def test_all_classes_are_read_at_the_class_level(tmp_path, template, classes):
    expected = {f"{name}{number}x.jpg": name for name in classes for number in (1, 2, 3)}
    for file_name, name in expected.items():
        save_image(tmp_path / template.format(name=name, number=file_name[-6]) / file_name)
    assert get_classes_by_name(build_manifest(tmp_path, classes="all")) == expected


def test_two_possible_class_levels_are_both_listed(tmp_path):
    write_class_images(tmp_path, 1, ["rust/north", "rust/south", "scab/north"])
    with pytest.raises(UserError, match=r"\(rust, scab\) or .* \(north, south\)"):
        build_manifest(tmp_path, classes="all")
    assert [r.label for r in build_manifest(tmp_path, classes=["rust", "scab"]).records] == [
        0,
        0,
        1,
    ]


def test_unusual_file_names_load_and_other_types_are_listed(tmp_path):
    names = ["a?b%20c.jpg", "x.JPG.jpg", "y .JPG", "z" * 250 + ".jpeg"]
    for name in names:
        save_image(tmp_path / "healthy" / name)
    save_image(tmp_path / "healthy/animation.gif")
    save_image(tmp_path / "leaf_mold/only.gif")
    manifest = build_manifest(tmp_path)
    assert [record.path.name for record in manifest.records] == names
    assert "animation.gif" in manifest.format_summary()
    assert "leaf_mold (files: 1): no supported image type" in manifest.format_summary()


@pytest.mark.parametrize(
    "directory",
    [
        "Potato___Early_blight",
        "Potato/Early blight",
        "Potato photos 2024/healthy",
        "Potato leaf late blight",
        "Cherries/healthy",
        "Okra___healthy",
        "Pepper,_bell___healthy",
        "Tomato leaf bacterial spot",
        "Gray mold",
    ],
)
def test_other_classes_are_skipped_and_listed_once(tmp_path, directory):
    write_class_images(tmp_path, 1)
    write_class_images(tmp_path, 2, [directory], tag="other")
    manifest = build_manifest(tmp_path)
    assert_labels_match_file_names(manifest, 5)
    assert manifest.format_summary().count(directory) == 1


@pytest.mark.parametrize(
    "directory",
    [
        "blight",
        "blight/plant 1",
        "not healthy",
        "Early and late blight",
        "helthy",
        "healthy/late_blight",
    ],
)
def test_ambiguous_directory_is_named(tmp_path, directory):
    save_image(write_class_images(tmp_path, 1) / directory / "a.jpg")
    with pytest.raises(UserError, match=f"{directory} is ambiguous"):
        build_manifest(tmp_path)


@pytest.mark.parametrize(
    ("parent", "path", "expected"),
    [("Tomato", "Quinoa/healthy/a.jpg", "Quinoa"), ("train", "healthy/a.jpg", "healthy")],
)
def test_directory_beside_crops_or_splits_is_ambiguous(tmp_path, parent, path, expected):
    write_class_images(tmp_path / parent, 1)
    save_image(tmp_path / path)
    with pytest.raises(UserError, match=f"{expected} is ambiguous"):
        build_manifest(tmp_path)


@pytest.mark.parametrize("target", ["absent", "leaf_mold"])
def test_dangling_or_circular_link_is_named(tmp_path, target):
    write_class_images(tmp_path, 1, ["healthy"])
    (tmp_path / "leaf_mold").symlink_to(target)
    with pytest.raises(UserError, match=r"dangling or circular(?s:.*)leaf_mold"):
        build_manifest(tmp_path)


def test_class_list_sets_the_labels(tmp_path):
    names = ["Tomato__Target_Spot", "Potato/Early_blight", "Tomato___Leaf_Mold", "Tomato leaf"]
    manifest = build_manifest(write_class_images(tmp_path, 1, names), classes="all")
    assert manifest.classes == ("healthy", "leaf_mold", "potato_early_blight", "target_spot")
    assert {r.path.name[0]: r.label for r in manifest.records} == {"0": 3, "1": 2, "2": 1, "3": 0}
    manifest = build_manifest(tmp_path, classes=["Target spot", "Potato___Early_blight"])
    assert {r.path.name[0]: r.label for r in manifest.records} == {"0": 0, "1": 1}
    with pytest.raises(UserError, match="same class"):
        build_manifest(tmp_path, classes=["Leaf mould", "leaf_mold"])


def test_numbers_and_other_scripts_distinguish_classes():
    names = ["10 percent", "20 percent", "1.5", "15", "早疫病", "晚疫病", "पत्ता", "पत्ती"]
    assert len(set(map(compute_class_key, names))) == len(names)


def test_publishers_names_match_the_additional_classes():
    expected = {
        "Tomato___Tomato_Yellow_Leaf_Curl_Virus": 0,
        "Tomato leaf yellow virus": 0,
        "Tomato___Spider_mites Two-spotted_spider_mite": 1,
        "Tomato two spotted spider mites leaf": 1,
        "Tomato___Tomato_mosaic_virus": 2,
        "Leaf Miner": 3,
    }
    classes = ["yellow_leaf_curl", "spider_mites", "mosaic_virus", "leaf_miner"]
    assert {name: match_class(name, classes) for name in expected} == expected


def test_missing_and_empty_roots_are_errors(tmp_path):
    with pytest.raises(UserError, match="no directory"):
        build_manifest(tmp_path / "absent")
    for classes in (None, "all"):
        with pytest.raises(UserError, match="has no images"):
            build_manifest(tmp_path, classes=classes)
