import numpy as np
import pytest

from mmpretrain_mambacnn.data.synthetic.leaves import draw_leaf
from mmpretrain_mambacnn.evaluation.corruptions import CORRUPTIONS, Corrupt


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_corruptions_are_deterministic_and_change_the_image(name):
    image = draw_leaf("healthy", np.random.default_rng(0), 96)[..., ::-1]
    first, second = (Corrupt(name)(dict(img=image, sample_idx=3))["img"] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert first.dtype == np.uint8
    changed_fraction = (first != image).any(2).mean()
    assert changed_fraction > 0.02
    if name.startswith("hidden"):
        assert changed_fraction == pytest.approx(int(name[-2:]) / 100, abs=0.005)
