import pytest
from drawn_images import (
    isolated_cache,  # noqa: F401
    write_class_images,
)
from mmengine.registry import init_default_scope
from mmpretrain.datasets import CustomDataset
from mmpretrain.registry import DATASETS

from mmpretrain_mambacnn.data.labels.classes import CLASSES
from mmpretrain_mambacnn.data.manifest import build_manifest
from mmpretrain_mambacnn.datasets import TomatoLeafDataset
from mmpretrain_mambacnn.errors import UserError


def test_split_that_lacks_a_class_keeps_its_labels(tmp_path):
    write_class_images(tmp_path / "train", 2)
    write_class_images(tmp_path / "test", 1, ["leaf_mold"], tag="test")
    assert CustomDataset(data_prefix=str(tmp_path / "test"))[0]["gt_label"] == 0
    dataset = DATASETS.build({"type": "TomatoLeafDataset", "data_root": tmp_path, "split": "test"})
    assert dataset.metainfo["classes"] == CLASSES
    assert (len(dataset), dataset[0]["gt_label"], dataset[0]["root"]) == (1, 3, 0)
    assert dataset[0]["img_path"] == str(tmp_path / "test/leaf_mold/0-test0x.jpg")
    assert len(TomatoLeafDataset(tmp_path, "train")) == 5


def test_data_samples_carry_the_record_of_a_given_manifest(tmp_path):
    init_default_scope("mmpretrain")
    manifest = build_manifest(write_class_images(tmp_path / "farm", 3))
    pipeline = [dict(type="LoadPhoto"), dict(type="PackInputs")]
    sample = TomatoLeafDataset(split="test", manifest=manifest, pipeline=pipeline)[1][
        "data_samples"
    ]
    record = manifest.select("test")[1]
    assert (sample.content_hash, sample.group) == (record.content_hash, record.group)
    assert (sample.source, sample.is_lab_image, int(sample.gt_label)) == (
        "farm",
        False,
        record.label,
    )


def test_only_the_training_split_needs_every_class(tmp_path):
    write_class_images(tmp_path, 10, ["late_blight"])
    assert TomatoLeafDataset(tmp_path, "test").get_gt_labels().tolist() == [2, 2]
    with pytest.raises(UserError, match="no training images of healthy"):
        TomatoLeafDataset(tmp_path, "train")


def test_exclude_omits_the_training_images_of_a_model(tmp_path):
    training_record = build_manifest(write_class_images(tmp_path, 10)).create_training_record()
    assert len(TomatoLeafDataset(tmp_path, "all", exclude=training_record)) == 15
    with pytest.raises(UserError, match="trained on all of them"):
        TomatoLeafDataset(tmp_path, "train", exclude=training_record)
