from collections import Counter

import pytest
import torch
from mmengine.registry import init_default_scope
from mmengine.runner import set_random_seed

from mmpretrain_mambacnn.datasets import BalancedDomainSampler, MultiViewLeafDataset

LOAD, WARP = dict(type="LoadPhoto"), dict(type="RandomRotateScale", size=32)
GRID = [LOAD, dict(type="RepeatInGrid", transforms=[WARP]), dict(type="RandomCompression")]
VIEWS = [
    dict(name="warped", transforms=[LOAD, WARP]),
    dict(name="grid", transforms=GRID, classes=["healthy"], count=2, is_wide=True),
]


def build_dataset(directory, **options):
    init_default_scope("mmpretrain")
    options.update(data_root=directory, domains=["field"], pipeline=[dict(type="PackInputs")])
    return MultiViewLeafDataset(VIEWS, no_leaf=5, **options)


@pytest.mark.parametrize("fixed", [True, False])
def test_fixed_views_are_independent_of_the_seed(dataset_directory, fixed):
    dataset, epochs = build_dataset(dataset_directory, fixed=fixed), []
    for seed in (0, 1):
        set_random_seed(seed)
        epochs.append([dataset[index] for index in range(len(dataset))])
    is_equal = [torch.equal(a["inputs"], b["inputs"]) for a, b in zip(*epochs, strict=True)]
    assert all(is_equal) if fixed else sum(is_equal) == 0
    wide = [item for item in epochs[0] if item["data_samples"].is_wide]
    assert len(dataset) == 5 * 7 + 5 + 2 * 7
    assert len({item["inputs"].numpy().tobytes() for item in wide}) == 2 * 7
    assert {int(item["data_samples"].gt_label) for item in wide} == {0}


def test_sampler_draws_the_requested_fractions(dataset_directory):
    dataset = build_dataset(dataset_directory)
    fractions = dict(lab=0.5, field=0.4, unknown=0.1)  # The dataset has no lab images.
    sampler = BalancedDomainSampler(dataset, 20000, fractions, 0, dict(early_blight=2), seed=0)
    labels = [dataset.get_data_info(index)["gt_label"] for index in range(len(dataset))]
    counts = Counter(labels[index] for index in sampler)
    expected = [0.3, 0.2, 0.1, 0.1, 0.1, 0.2]
    assert [counts[label] / 20000 for label in range(6)] == pytest.approx(expected, abs=0.01)
    first_epoch = list(sampler)
    sampler.set_epoch(1)
    assert list(sampler) != first_epoch
