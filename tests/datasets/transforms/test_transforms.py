import cv2
import numpy as np
import pytest
from mmengine.runner import set_random_seed

from mmpretrain_mambacnn.data.synthetic.effects import compute_leaf_mask
from mmpretrain_mambacnn.datasets.transforms import RandomOcclusion, RandomRotateScale, ResizeFrame


@pytest.mark.parametrize("background", [(150, 135, 140), (170, 120, 100), (0, 0, 0)])
def test_leaf_mask_includes_lesion_and_excludes_shadow(background):
    image, expected = np.full((256, 256, 3), background, np.uint8), np.zeros((256, 256), np.uint8)
    cv2.circle(image, (150, 150), 80, (20, 20, 20), cv2.FILLED)
    for canvas, color in ((image, (50, 130, 70)), (expected, 1)):
        cv2.circle(canvas, (120, 120), 80, color, cv2.FILLED)
    cv2.circle(image, (110, 110), 25, (30, 30, 30), cv2.FILLED)
    assert np.abs(compute_leaf_mask(image) - expected).mean() < 0.015


@pytest.mark.parametrize("input_size", [(64, 64), (300, 90), (20, 50)])
@pytest.mark.parametrize(("size", "width"), [(64, 64), ((64, 96), 96)])
def test_identity_warp_and_resize_match_opencv(input_size, size, width):
    image = cv2.resize(np.random.default_rng(0).integers(0, 256, (4, 4, 3), np.uint8), input_size)
    for transform in (RandomRotateScale(size, degrees=0, scale=(1, 1)), ResizeFrame(size)):
        actual = transform(dict(img=image))["img"]
        assert np.abs(actual.astype(int) - cv2.resize(image, (width, 64))).mean() < 1.5


def test_occlusion_covers_the_requested_fraction():
    set_random_seed(0)
    image = np.full((128, 128, 3), (1, 2, 3), np.uint8)
    for _ in range(10):
        fraction = (RandomOcclusion(1, (0.3, 0.3))(dict(img=image))["img"] != image).any(2).mean()
        assert 0.3 <= fraction < 0.7
