"""Image effects used by both the augmentations and the test-time corruptions."""

import cv2
import numpy as np
from numpy.random import Generator

_MASK_SIDE = 96


def create_rng() -> Generator:
    """Create a generator seeded from numpy's global state, which the runner seeds each epoch."""
    return np.random.default_rng(np.random.randint(2**31))  # noqa: NPY002


def generate_smooth_noise(rng: Generator, shape: tuple[int, ...], cells: int) -> np.ndarray:
    """Generate low-frequency Gaussian noise.

    Args:
        rng: The random generator.
        shape: (height, width) or (height, width, channels).
        cells: The side length of the grid that is upsampled to `shape`.

    Returns:
        A float32 array of `shape`, with a standard deviation near 1.
    """
    coarse = rng.standard_normal((cells, cells, *shape[2:]), np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def generate_blob_mask(
    rng: Generator, shape: tuple[int, ...], fraction: float, cells: int = 6
) -> np.ndarray:
    """Generate a mask of irregular blobs.

    Args:
        rng: The random generator.
        shape: The image shape.
        fraction: The fraction of the pixels that is set.
        cells: The side length of the noise grid; larger values give smaller blobs.

    Returns:
        A boolean array of shape (height, width).
    """
    noise = generate_smooth_noise(rng, shape[:2], cells)
    return noise < np.quantile(noise, fraction)


def blend_images(front: np.ndarray, back: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Return `alpha * front + (1 - alpha) * back`, for `alpha` of shape (height, width)."""
    alpha = alpha.astype(np.float32)
    return cv2.blendLinear(front, back, alpha, 1 - alpha)


def apply_shadow(image: np.ndarray, rng: Generator, fraction: float, gain: float) -> np.ndarray:
    """Multiply a soft-edged random `fraction` of the pixels of `image` by `gain`."""
    mask = cv2.blur(
        generate_blob_mask(rng, image.shape, fraction, cells=4).astype(np.float32), (7, 7)
    )
    return blend_images(cv2.convertScaleAbs(image, alpha=gain), image, mask)


def adjust_exposure(image: np.ndarray, stops: float) -> np.ndarray:
    """Multiply the exposure of `image` by `2 ** stops`, assuming a gamma of 2.2."""
    return cv2.convertScaleAbs(image, alpha=2 ** (stops / 2.2))


def compute_leaf_mask(image: np.ndarray) -> np.ndarray:
    """Segment the leaf of a lab image.

    Args:
        image: BGR uint8 with a uniform gray, blue or black background.

    Returns:
        The leaf's opacity in [0, 1], shape (height, width).
    """
    small = cv2.blur(cv2.resize(image, (_MASK_SIDE, _MASK_SIDE)), (3, 3))
    _, red, yellow = cv2.split(cv2.cvtColor(small, cv2.COLOR_BGR2LAB).astype(np.float32) - 128)
    # The score is positive for green, yellow and brown, and near 0 for gray and for shadows.
    leaf_score = yellow - 0.5 * red
    border = np.median(
        np.concatenate([leaf_score[0], leaf_score[-1], leaf_score[:, 0], leaf_score[:, -1]])
    )
    mask = (leaf_score > np.clip(border + 6, 2.5, 9)).astype(np.uint8)
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    filled = np.zeros(mask.shape, np.float32)
    # Filling the contours keeps dark lesions inside the leaf.
    cv2.drawContours(filled, [o for o in contours if cv2.contourArea(o) > 40], -1, 1, cv2.FILLED)
    soft = cv2.resize(cv2.blur(filled, (3, 3)), (image.shape[1], image.shape[0]))
    return np.clip(soft * 4 - 2, 0, 1)


def generate_background(rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Generate a BGR image of `shape` with blurred patches of vegetation, soil or sky colors."""
    hues = rng.choice([12, 20, 35, 45, 55, 65, 105], 3) + rng.integers(-6, 7, 3)
    palette = np.stack([hues, rng.integers(20, 220, 3), rng.integers(15, 230, 3)], 1)
    colors = cv2.cvtColor(palette[None].astype(np.uint8), cv2.COLOR_HSV2BGR)[0].astype(np.float32)
    small = (shape[0] // 2, shape[1] // 2)
    weights = np.exp(
        rng.uniform(1, 5) * generate_smooth_noise(rng, (*small, 3), int(rng.integers(3, 16)))
    )
    background = weights / weights.sum(2, keepdims=True) @ colors
    background *= (
        1
        + rng.uniform(0, 0.25)
        * generate_smooth_noise(rng, small, int(rng.integers(12, 90)))[..., None]
    )
    return cv2.resize(background.clip(0, 255).astype(np.uint8), (shape[1], shape[0]))
