"""Fixed corruptions of test images, identical for every model."""

from collections.abc import Callable

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmpretrain.registry import TRANSFORMS
from numpy.random import Generator

from ..data.synthetic.effects import (
    adjust_exposure,
    apply_shadow,
    blend_images,
    compute_leaf_mask,
    generate_background,
    generate_blob_mask,
)
from ..datasets.transforms.basic import set_image
from ..errors import UserError

Corruption = Callable[[np.ndarray, Generator], np.ndarray]


def _create_occlusion(area_fraction: float) -> Corruption:
    def occlude_image(image: np.ndarray, rng: Generator) -> np.ndarray:
        color = rng.integers(0, 256, 3, np.uint8)
        mask = generate_blob_mask(rng, image.shape, area_fraction)
        return np.where(mask[..., None], color, image)

    return occlude_image


CORRUPTIONS: dict[str, Corruption] = {
    "hidden25": _create_occlusion(0.25),
    "hidden50": _create_occlusion(0.5),
    "shadow": lambda image, rng: apply_shadow(image, rng, 0.5, 0.35),
    "exposure": lambda image, rng: adjust_exposure(image, stops=rng.choice([-2, 2])),
    "blur": lambda image, rng: cv2.GaussianBlur(image, (0, 0), max(image.shape) / 112),
    "background": lambda image, rng: blend_images(
        image, generate_background(rng, image.shape), compute_leaf_mask(image)
    ),
}


@TRANSFORMS.register_module()
class Corrupt(BaseTransform):
    """Apply one of `CORRUPTIONS`, seeded by the image's index in the dataset.

    Args:
        condition: A key of `CORRUPTIONS`.
    """

    def __init__(self, condition: str) -> None:
        validate_corruption(condition)
        self.condition = condition

    def transform(self, results: dict) -> dict:
        rng = np.random.default_rng(results.get("sample_idx", 0))
        return set_image(results, CORRUPTIONS[self.condition](results["img"], rng))


def validate_corruption(name: str) -> None:
    """Raise `UserError` unless `name` is a key of `CORRUPTIONS`."""
    if name not in CORRUPTIONS:
        raise UserError(f"Unknown corruption {name!r}. Choose from {', '.join(CORRUPTIONS)}.")
