import shutil
from collections import Counter

import pytest
from drawn_images import (
    draw_image,
    get_splits_by_name,
    isolated_cache,  # noqa: F401
    save_image,
    write_class_images,
)
from PIL import Image

from mmpretrain_mambacnn.data.labels.classes import CLASSES
from mmpretrain_mambacnn.data.manifest import build_manifest
from mmpretrain_mambacnn.data.splitting.split_list import contains_split_list, read_split_list
from mmpretrain_mambacnn.errors import UserError


@pytest.mark.parametrize(
    ("count", "expected"), [(1, [1, 0, 0]), (2, [1, 0, 1]), (3, [1, 1, 1]), (20, [14, 2, 4])]
)
def test_computed_split_has_the_default_fractions(tmp_path, count, expected):
    manifest = build_manifest(write_class_images(tmp_path, count, ["healthy"]))
    assert list(manifest.count_images()["healthy"].values()) == expected


def test_splits_depend_on_neither_other_roots_nor_the_class_list(tmp_path):
    roots = [write_class_images(tmp_path / "a", 10), write_class_images(tmp_path / "b", 7, tag="b")]
    first, second = (get_splits_by_name(build_manifest(root)) for root in roots)
    assert get_splits_by_name(build_manifest(roots[::-1])) == first | second
    assert (
        get_splits_by_name(build_manifest(roots[0], classes=["healthy"])).items() <= first.items()
    )


def test_leak_between_roots_is_excluded(tmp_path):
    first = write_class_images(tmp_path / "a", 10, ["healthy"])
    source = build_manifest(first).select("train")[0].path
    save_image(tmp_path / "b/test/healthy/duplicate.png", Image.open(source))
    manifest = build_manifest([first, tmp_path / "b"])
    assert [record.path for record in manifest.records if record.left_out] == [source]
    assert Counter(record.source for record in manifest.select("test")) == {"a": 2, "b": 1}


def test_validation_overlap_and_conflicting_labels_are_excluded(tmp_path):
    for split in ("train", "val", "test"):
        write_class_images(tmp_path / split, 2, CLASSES[:2], tag=split)
    shutil.copy(tmp_path / "test/healthy/0-test0x.jpg", tmp_path / "val/healthy/overlap.jpg")
    save_image(tmp_path / "train/early_blight/relabeled.png", draw_image("0-train0x.jpg"))
    assert {r.path.name: r.left_out for r in build_manifest(tmp_path).records if r.left_out} == {
        "overlap.jpg": "leak",
        "relabeled.png": "conflict",
        "0-train0x.jpg": "conflict",
    }


def test_only_new_classes_need_training_images(tmp_path):
    manifest = build_manifest(write_class_images(tmp_path, 3, CLASSES[:4]))
    with pytest.raises(UserError, match="no training images of septoria_leaf_spot"):
        manifest.validate_training_split()
    manifest.validate_training_split(known_classes=["Septoria"])


def test_train_fraction_reduces_only_the_training_split(tmp_path):
    whole = build_manifest(write_class_images(tmp_path, 17))
    quarter = build_manifest(tmp_path, train_fraction=0.25)
    assert Counter(r.label for r in quarter.select("train")) == dict.fromkeys(range(5), 3)
    assert set(quarter.select("train")) < set(whole.select("train"))
    assert quarter.select("val") + quarter.select("test") == whole.select("val") + whole.select(
        "test"
    )


@pytest.mark.parametrize("train_fraction", [1.0, 0.5])
def test_saved_split_is_kept_when_the_root_moves_and_grows(tmp_path, train_fraction):
    options = dict(split_file=tmp_path / "split.json", train_fraction=train_fraction)
    manifest = build_manifest(write_class_images(tmp_path / "old", 10), **options)
    manifest.save_split_file(tmp_path / "split.json")
    assert str(tmp_path) not in (tmp_path / "split.json").read_text()
    root = shutil.move(tmp_path / "old", tmp_path / "new")
    assert get_splits_by_name(build_manifest(root, **options)) == get_splits_by_name(manifest)
    grown = build_manifest(write_class_images(root, 10, tag="new"), **options)
    assert get_splits_by_name(manifest).items() <= get_splits_by_name(grown).items()
    assert grown.count_images()["healthy"] == {"train": 14 * train_fraction, "val": 2, "test": 4}
    assert grown.compute_fingerprint("train") != manifest.compute_fingerprint("train")


def test_folds_are_stratified_and_test_each_group_once(tmp_path):
    write_class_images(
        tmp_path, 2, [f"{name}/plant {n}" for name in CLASSES[:2] for n in range(12)]
    )
    options, tested = dict(classes=CLASSES[:2], num_folds=4), []
    for fold_index in range(4):
        manifest = build_manifest(tmp_path, fold_index=fold_index, **options)
        assert list(manifest.count_images().values()) == [{"train": 16, "val": 2, "test": 6}] * 2
        assert len({(record.path.parent, record.split) for record in manifest.records}) == 24
        tested += [record.path for record in manifest.select("test")]
    assert sorted(tested) == sorted(tmp_path.rglob("*.jpg"))
    with pytest.raises(UserError, match="its 24 images form 12 groups"):
        build_manifest(tmp_path, classes=CLASSES[:2], num_folds=13)


def test_folds_do_not_use_the_user_test_split(tmp_path):
    for split in ("train", "test"):
        write_class_images(tmp_path / split, 6, ["healthy"], tag=split)
    manifest = build_manifest(tmp_path, num_folds=2)
    assert {name[2:-6] for name in get_splits_by_name(manifest)} == {"train"}
    assert manifest.count_images()["healthy"]["test"] == 3


@pytest.mark.parametrize("data_roots", [["a"], ["a", "b"], ["."]])
def test_test_root_is_the_whole_test_split(tmp_path, data_roots):
    for name in "ab":
        write_class_images(tmp_path / name, 10, ["healthy"], tag=name)
    manifest = build_manifest([tmp_path / name for name in data_roots], test_root=tmp_path / "b")
    actual = Counter((record.path.name[2], record.split) for record in manifest.records)
    assert actual == {("a", "train"): 9, ("a", "val"): 1, ("b", "test"): 10}


def test_split_list_selects_its_images_from_a_larger_root(tmp_path):
    root, list_path = write_class_images(tmp_path / "data", 10), tmp_path / "list.json"
    expected = build_manifest(root)
    expected.save_split_file(list_path)
    write_class_images(root, 10, tag="new")
    assert contains_split_list(list_path, root)
    assert get_splits_by_name(build_manifest(root, split_list=list_path)) == get_splits_by_name(
        expected
    )
    (root / "healthy/0-0x.jpg").unlink()
    assert not contains_split_list(list_path, root)
    with pytest.raises(UserError, match=r"lacks 1 images .* healthy/0-0x\.jpg"):
        build_manifest(root, split_list=list_path)


def test_packaged_split_list_is_the_released_plantvillage_split():
    split_list = read_split_list("plantvillage-tomato5")
    assert {
        s: (len(split_list.select(s)), split_list.compute_fingerprint(s))
        for s in ("train", "val", "test")
    } == {
        "train": (4553, "86ead06bd17e5c7d"),
        "val": (648, "b1db5c24688165ee"),
        "test": (1304, "573c688cbda12d50"),
    }


def test_lab_images_are_stated_by_domains_or_recognized_by_name(tmp_path):
    paths = [
        save_image(tmp_path / name) for name in ("a/healthy/1.jpg", "b/healthy/x___RS_HL 01.JPG")
    ]
    roots = [path.parents[1] for path in paths]
    assert [r.is_lab_image for r in build_manifest(roots).records] == [False, True]
    stated = build_manifest(roots, domains=["lab", "field"])
    assert [record.is_lab_image for record in stated.records] == [True, False]


def test_negatives_are_fingerprinted_and_exclude_labeled_images(tmp_path):
    root = write_class_images(tmp_path / "data", 3, ["healthy"])
    unknown = write_class_images(tmp_path / "other/train", 2, ["Corn rust"], tag="corn")
    options = dict(unknown_root=unknown.parent, val_fraction=0)
    before = build_manifest(root, **options)
    shutil.copy(before.select("test")[0].path, unknown / "Corn rust/duplicate.jpg")
    assert build_manifest(root, **options).negatives[0].label == len(CLASSES)
    assert build_manifest(root, **options).compute_fingerprint(
        "negatives"
    ) == before.compute_fingerprint("negatives")
    save_image(unknown / "Corn rust/new.jpg")
    assert build_manifest(root, **options).compute_fingerprint(
        "negatives"
    ) != before.compute_fingerprint("negatives")
