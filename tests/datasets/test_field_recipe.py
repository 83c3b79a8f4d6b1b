import shutil
from collections import Counter

import pytest
from drawn_images import save_image
from mmengine.registry import init_default_scope
from mmengine.runner import set_random_seed

from mmpretrain_mambacnn.apis.config import load_config
from mmpretrain_mambacnn.datasets import MixedLeafDataset
from mmpretrain_mambacnn.errors import UserError


def test_epoch_has_repeats_negatives_and_no_leaf_images(dataset_directory, tmp_path):
    init_default_scope("mmpretrain")
    for number in range(10):
        for name in ("field/healthy", "other/Apple leaf", "other/Corn rust"):
            save_image(tmp_path / name / f"{number * 7919:x}z.png")
    options = dict(
        data_root=[dataset_directory, tmp_path / "field"], unknown_root=[tmp_path / "other"]
    )
    options.update(domains=["lab", "field"], unknown_domains=["lab"])
    pipeline = load_config("mambacnn_tomato_field").train_pipeline
    dataset = MixedLeafDataset(
        **options, repeats=(1, 3), held_out=["corn rust"], no_leaf=20, pipeline=pipeline
    )
    set_random_seed(0)
    items = [dataset[index] for index in range(len(dataset))]
    assert {item["inputs"].shape for item in items} == {(3, 224, 224)}
    counts = Counter(int(item["data_samples"].gt_label) for item in items)
    assert counts == {0: 7 + 3 * 7, 1: 7, 2: 7, 3: 7, 4: 7, 5: 7 + 20}
    assert len(MixedLeafDataset(**options, unknown_limit=4)) == 5 * 7 + 7 + 2 * 4

    shutil.copytree(tmp_path / "field" / "healthy", tmp_path / "other" / "Healthy")
    with pytest.raises(UserError, match="none of the classes"):
        MixedLeafDataset(**options)
