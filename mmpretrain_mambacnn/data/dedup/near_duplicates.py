"""Detection of re-encoded, resized, flipped and 90-degree-rotated duplicates.

A k-d tree over features that are invariant to flips and rotations gives a few candidates for each
image. Their thumbnails are then compared in all eight orientations.
"""

from typing import NamedTuple

import numpy as np


class Tolerance(NamedTuple):
    """The maximum difference between the aligned thumbnails of two near duplicates."""

    gray_levels: int  # At any one pixel, unless the image is detailed.
    edge_correlation: float


_DEFAULT_TOLERANCE = Tolerance(gray_levels=24, edge_correlation=0.9)
_NUM_FREQUENCIES = 4
_SEARCH_RADIUS = 4  # In gray levels, root mean square.
_NUM_CANDIDATES = 8
_COLOR_LEVELS = 8
_MIN_EDGE_STRENGTH = 0.5  # Blank images never match.
_DETAIL_LEVELS = 4  # The median gradient magnitude of a detailed image.
_CHUNK_SIZE = 1024


def find_near_duplicates(
    gray: np.ndarray, color: np.ndarray, tolerance: Tolerance = _DEFAULT_TOLERANCE
) -> np.ndarray:
    """Find pairs of near duplicates.

    Args:
        gray: Square thumbnails, shape (num_images, side, side).
        color: Mean colors, shape (num_images, 3).
        tolerance: The thresholds. The default is for thumbnails of 32 pixels.

    Returns:
        Index pairs that connect each set of near duplicates, shape (num_pairs, 2).
    """
    pairs = _find_candidate_pairs(gray)
    pairs = pairs[np.ptp(color[pairs], axis=1).max(axis=1) <= _COLOR_LEVELS]
    chunks = np.array_split(pairs, len(pairs) // _CHUNK_SIZE + 1)
    return np.concatenate(
        [c[_compare_thumbnails(gray[c[:, 0]], gray[c[:, 1]], tolerance)] for c in chunks]
    )


def _find_candidate_pairs(gray: np.ndarray) -> np.ndarray:
    from scipy.spatial import KDTree  # Deferred: prediction does not need scipy.

    chunks = np.array_split(gray, len(gray) // _CHUNK_SIZE + 1)
    features = np.concatenate([_compute_invariant_features(chunk) for chunk in chunks])
    tree = KDTree(features, leafsize=32, balanced_tree=False)
    # Querying in the tree's order keeps its nodes in the CPU cache.
    _, nearest = tree.query(
        features[tree.indices], _NUM_CANDIDATES + 1, eps=0.5, distance_upper_bound=_SEARCH_RADIUS
    )
    query_indices = np.broadcast_to(tree.indices[:, None], nearest.shape)
    found = (nearest < len(gray)) & (nearest != query_indices)
    return np.unique(np.sort(np.stack([query_indices[found], nearest[found]], axis=1)), axis=0)


def _compute_invariant_features(gray: np.ndarray) -> np.ndarray:
    """Return DCT magnitudes: a flip changes only signs, and a rotation also transposes."""
    from scipy.fft import dct

    side = gray.shape[-1]
    basis = dct(np.eye(side), norm="ortho", axis=0)[:_NUM_FREQUENCIES]
    spectrum = np.abs(basis @ gray @ basis.T) / side
    transposed = spectrum.swapaxes(1, 2)
    upper = np.triu(np.ones((_NUM_FREQUENCIES, _NUM_FREQUENCIES), bool))
    ordered = np.where(upper, np.maximum(spectrum, transposed), np.minimum(spectrum, transposed))
    return ordered.reshape(len(gray), _NUM_FREQUENCIES**2)


def _compare_thumbnails(first: np.ndarray, second: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    orientations = [
        np.rot90(m, k, axes=(1, 2)) for m in (second, second[:, ::-1]) for k in range(4)
    ]
    errors = [
        np.abs(first.astype(np.int16) - oriented).sum(axis=(1, 2)) for oriented in orientations
    ]
    aligned = np.stack(orientations)[np.argmin(errors, axis=0), np.arange(len(first))].astype(
        np.int16
    )
    a, b = _compute_gradients(first), _compute_gradients(aligned)
    energy = np.sqrt((a * a).mean(axis=(1, 2)) * (b * b).mean(axis=(1, 2)))
    correlation = (a * b).mean(axis=(1, 2)) / np.maximum(energy, _MIN_EDGE_STRENGTH**2)
    # In a detailed image, a local difference is a watermark. In a plain one it may be a lesion.
    is_detailed = (np.abs(a) >= _DETAIL_LEVELS).mean(axis=(1, 2)) >= 0.5
    is_close = np.abs(first - aligned).max(axis=(1, 2)) <= tolerance.gray_levels
    return (correlation >= tolerance.edge_correlation) & (is_close | is_detailed)


def _compute_gradients(gray: np.ndarray) -> np.ndarray:
    gray = gray.astype(float)
    return np.concatenate([np.diff(gray, axis=1), np.diff(gray, axis=2).swapaxes(1, 2)], axis=1)
