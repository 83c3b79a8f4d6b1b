import pickle
import shutil
import struct

import numpy as np
import pytest
from drawn_images import (
    get_file_names,
    isolated_cache,  # noqa: F401
    save_image,
    write_class_images,
)
from PIL import Image

from mmpretrain_mambacnn.data.dedup.leakage import (
    create_record_from_paths,
    find_overlapping_paths,
    merge_training_records,
    upgrade_training_record,
)
from mmpretrain_mambacnn.data.manifest import build_manifest
from mmpretrain_mambacnn.errors import UserError


def save_edited_copy(source, path):
    return save_image(path, Image.open(source).rotate(90).resize((100, 100)), quality=60)


def test_training_images_are_recognized_in_another_directory(tmp_path):
    old, new = tmp_path / "old/train/healthy", tmp_path / "new/healthy"
    write_class_images(old.parent, 50, ["healthy"])
    for name in ("IMG_0001.jpg", "a___GH_HL Leaf 7.JPG", "b___RS_HL 0100.JPG"):
        save_image(old / name)
    training_record = build_manifest(tmp_path / "old", val_fraction=0).create_training_record()
    assert len(pickle.dumps(training_record)) < 45 * 53  # Too small to hold thumbnails.

    unseen = {"IMG_0001.jpg", "IMG_0002.jpg", "c___GH_HL Leaf 8.JPG", "d___RS_HL 0200.JPG"}
    for name in unseen | {"e___GH_HL Leaf 7.2.JPG", "f___RS_HL 0101.JPG"}:
        save_image(new / name)
    shutil.copy(old / "0-1x.jpg", new / "renamed.jpg")
    for number in range(2, 22):
        save_edited_copy(old / f"0-{number}x.jpg", new / f"{number}y.jpg")
    published = upgrade_training_record(training_record)
    assert get_file_names(build_manifest(new.parent).select("all", published)) == unseen


def test_fine_tuned_model_recognizes_copies_of_its_base_model_images(tmp_path):
    base_path = save_image(tmp_path / "base.jpg")
    save_image(tmp_path / "data/train/healthy/a.jpg")
    save_image(tmp_path / "data/test/healthy/unseen.jpg")
    save_edited_copy(base_path, tmp_path / "data/test/healthy/seen.jpg")
    manifest = build_manifest(tmp_path / "data")
    merged = merge_training_records(
        manifest.create_training_record(), create_record_from_paths([base_path])
    )
    assert get_file_names(manifest.select("test", merged)) == {"unseen.jpg"}


def test_format_1_thumbnails_are_converted_to_hashes(tmp_path):
    image = Image.open(save_image(tmp_path / "a.png")).resize((32, 32), Image.Resampling.BILINEAR)
    thumbnail = image.convert("L").resize((11, 11), Image.Resampling.HAMMING).tobytes()
    color = bytes(np.asarray(image).mean((0, 1)).astype(np.uint8))
    row = struct.pack("<6s6s4si", b"abcdef", b"", b"", 0) + thumbnail + color
    stored = dict(version=1, photos=row, held_out=b"")
    paths = [
        save_edited_copy(tmp_path / "a.png", tmp_path / "b.jpg"),
        save_image(tmp_path / "c.jpg"),
    ]
    for training_record in (upgrade_training_record(stored), merge_training_records(None, stored)):
        assert thumbnail not in pickle.dumps(training_record)
        assert find_overlapping_paths(paths, training_record) == [True, False]
    assert find_overlapping_paths(paths, stored) == [True, False]
    with pytest.raises(UserError, match="format 3"):
        upgrade_training_record(dict(version=3))
