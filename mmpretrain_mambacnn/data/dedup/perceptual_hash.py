"""A 120-bit perceptual hash: the signs of the DCT coefficients of an 11×11 gray thumbnail."""

from itertools import product

import numpy as np
from PIL import Image

HASH_SIDE = 11  # The size of the thumbnails in format 1 training records, which are converted.
HASH_BYTES = 15
# The weighted fraction of differing bits. On PlantVillage, re-encoded and resized images reach
# 0.024, and the closest different images 0.068.
_MAX_DISTANCE = 0.045
_MAX_COLOR_DISTANCE = 8
_MAX_BIT_WEIGHT = 8  # A bit's weight is its coefficient's magnitude, up to this value.
_MIN_MEDIAN_COEFFICIENT = 0.5  # Below this, the signs are rounding noise.
_NUM_BANDS, _BAND_BITS = 24, 24
_MAX_BUCKET_SIZE = 64


def shrink_thumbnails(gray: np.ndarray) -> np.ndarray:
    """Resize gray thumbnails, shape (num_images, side, side), to (num_images, 11, 11)."""
    size = (HASH_SIDE, HASH_SIDE)
    resized = [np.asarray(Image.fromarray(g).resize(size, Image.Resampling.HAMMING)) for g in gray]
    return np.array(resized, np.uint8).reshape(-1, *size)


def compute_hashes(thumbnails: np.ndarray) -> np.ndarray:
    """Hash thumbnails, shape (num_images, 11, 11), to (num_images, 15). Blank ones hash to zero."""
    return np.packbits(_compute_coefficients(thumbnails) > 0, axis=1)


def match_hashes(
    thumbnails: np.ndarray, colors: np.ndarray, stored_hashes: np.ndarray, stored_colors: np.ndarray
) -> np.ndarray:
    """Find the images that match a stored hash after any flip or rotation by 90 degrees.

    Candidates must agree exactly in one of several random subsets of the bits (locality-sensitive
    hashing), so no step compares all pairs.

    Args:
        thumbnails: The images to look up, shape (num_images, 11, 11).
        colors: Their mean colors, shape (num_images, 3).
        stored_hashes: Shape (num_stored, 15).
        stored_colors: Shape (num_stored, 3).

    Returns:
        Whether each image has a match, shape (num_images,).
    """
    stored_bits = np.unpackbits(stored_hashes, axis=1)
    # The signs of low frequencies survive re-encoding best, so the subsets favor them.
    frequencies = np.add(*np.indices((HASH_SIDE, HASH_SIDE))).ravel()[1:]
    probabilities = 0.75**frequencies / (0.75**frequencies).sum()
    rng, powers = np.random.default_rng(0), 1 << np.arange(_BAND_BITS)
    bands = [
        rng.choice(len(frequencies), _BAND_BITS, False, probabilities) for _ in range(_NUM_BANDS)
    ]
    stored_keys = np.array([stored_bits[:, band] @ powers for band in bands])
    orders, stored_keys = np.argsort(stored_keys), np.sort(stored_keys)
    has_match = np.zeros(len(thumbnails), bool)
    for flipped, turns in product((thumbnails, thumbnails[:, ::-1]), range(4)):
        coefficients = _compute_coefficients(np.rot90(flipped, turns, (1, 2)))
        bits, weights = coefficients > 0, np.minimum(abs(coefficients), _MAX_BIT_WEIGHT)
        limits = _MAX_DISTANCE * weights.sum(1)  # Zero for a blank image, which never matches.
        for band, order, keys in zip(bands, orders, stored_keys, strict=True):
            start, stop = (keys.searchsorted(bits[:, band] @ powers, s) for s in ("left", "right"))
            counts = np.minimum(stop - start, _MAX_BUCKET_SIZE) * ~has_match
            images = np.repeat(np.arange(len(bits)), counts)
            stored = order[np.arange(len(images)) + (start - counts.cumsum() + counts)[images]]
            distances = ((bits[images] != stored_bits[stored]) * weights[images]).sum(1)
            color_distances = abs(colors[images].astype(int) - stored_colors[stored]).max(1)
            has_match[
                images[(distances < limits[images]) & (color_distances <= _MAX_COLOR_DISTANCE)]
            ] = True
    return has_match


def _compute_coefficients(thumbnails: np.ndarray) -> np.ndarray:
    """Return the DCT without its mean, shape (num_images, 120), or zeros for a blank image."""
    from scipy.fft import dctn  # Deferred: prediction does not need scipy.

    spectrum = dctn(thumbnails.astype(np.float32), axes=(1, 2), norm="ortho")
    coefficients = spectrum.reshape(-1, HASH_SIDE**2)[:, 1:]
    return coefficients * (
        np.median(abs(coefficients), 1, keepdims=True) >= _MIN_MEDIAN_COEFFICIENT
    )
