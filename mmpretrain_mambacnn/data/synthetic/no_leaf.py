"""Images without a leaf: generated patterns, and crops of scikit-image's sample images."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from ...io.images import resize_image
from .effects import generate_background, generate_smooth_noise

# These ship inside scikit-image, in the public domain or under CC0.
TRAINING_IMAGES = (
    "astronaut",
    "brick",
    "coins",
    "gravel",
    "immunohistochemistry",
    "page",
    "retina",
    "rocket",
)
HELD_OUT_IMAGES = (
    "camera",
    "chelsea",
    "clock",
    "coffee",
    "grass",
    "hubble_deep_field",
    "logo",
    "moon",
    "text",
)


def crop_sample_image(rng: Generator, names: Sequence[str], size: int = 256) -> np.ndarray:
    """Crop a random square from a random sample image.

    Args:
        rng: The random generator.
        names: Names of functions in `skimage.data`.
        size: The side length of the result.

    Returns:
        BGR uint8, shape (size, size, 3).
    """
    image = _load_sample_image(str(rng.choice(names)))
    side = int(min(image.shape[:2]) * rng.uniform(0.3, 1))
    top, left = (rng.integers(length - side + 1) for length in image.shape[:2])
    return resize_image(image[top : top + side, left : left + side], size, size)


def draw_no_leaf_image(rng: Generator, size: int = 256) -> np.ndarray:
    """Generate a negative training image, as BGR uint8 of shape (size, size, 3)."""
    shape, kind = (size, size, 3), rng.random()
    if kind < 0.5:
        image = crop_sample_image(rng, TRAINING_IMAGES, size)
        if rng.random() < 0.4:
            return image
        tint = rng.uniform(0.4, 1.3, 3)
        return (image[..., rng.permutation(3)] * tint).clip(0, 255).astype(np.uint8)
    if kind < 0.65:
        return generate_background(rng, shape)
    noise = generate_smooth_noise(rng, shape, int(rng.choice([2, 8, 64, size]))) * rng.choice(
        [0, 10, 70]
    )
    pattern = (rng.integers(0, 256, 3) + noise).clip(0, 255).astype(np.uint8)
    for _ in range(rng.choice([0, 3, 20])):
        corners = rng.integers(0, size, (rng.integers(3, 6), 2), np.int32)
        cv2.fillPoly(pattern, [corners], rng.integers(0, 256, 3).tolist())
    return pattern


@cache
def _load_sample_image(name: str) -> np.ndarray:
    import skimage.data

    image = getattr(skimage.data, name)()
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR if image.ndim == 2 else cv2.COLOR_RGB2BGR)
