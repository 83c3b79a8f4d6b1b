"""Detection of video frames and repeated shots: images that match after a small shift."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..record import ImageRecord
from .graph import Edge, group_indices
from .signatures import stack_thumbnails

# Minimum correlations. Of random pairs of PlantVillage leaves of one class, 0.1% exceed 0.54.
_BURST_THRESHOLD = 0.55
_ADJACENT_THRESHOLD = 0.65
_NEAREST_THRESHOLD = 0.8  # Higher, because the best of many candidates is compared.
_NUM_NEAREST = 3
_MAX_SHIFT = 5  # In pixels of the 32-pixel thumbnail.
_FFT_SHAPE = (40, 40)
_MIN_TEXTURE_ENERGY = 150  # A nearly blank image matches nothing.
_MIN_BACKGROUND_IMAGES = 10
_CHUNK_SIZE = 1024


def build_similarity_edges(
    records: Sequence[ImageRecord], capture_times: Sequence[int | None], burst_edges: Sequence[Edge]
) -> list[Edge]:
    """Connect the images of one stratum that show the same scene.

    Only a few candidates are compared with each image: its neighbors by path, by file name, by
    capture time and by coarse appearance. A known source's images are grouped by name instead.

    Args:
        records: The images.
        capture_times: The capture time of each image in seconds, if known.
        burst_edges: Pairs that were captured moments apart, which need less similarity.

    Returns:
        The edges between similar images.
    """
    edges: list[Edge] = []
    for root in group_indices(None if r.filename.source else r.root_index for r in records):
        thresholds: dict[Edge, float] = {}
        for members in group_indices(records[i].label for i in root):
            stratum = [root[i] for i in members]
            by_path = sorted(stratum, key=lambda i: _compute_natural_key(str(records[i].path)))
            by_name = sorted(by_path, key=lambda i: _compute_natural_key(records[i].path.name))
            by_time = sorted((capture_times[i], i) for i in stratum if capture_times[i] is not None)
            thresholds |= dict.fromkeys(_find_nearest_pairs(records, stratum), _NEAREST_THRESHOLD)
            for order in (by_path, by_name, [i for _, i in by_time]):
                thresholds |= {_sort_edge(edge): _ADJACENT_THRESHOLD for edge in pairwise(order)}
        thresholds |= {e: _BURST_THRESHOLD for e in map(_sort_edge, burst_edges) if e in thresholds}
        textures = _compute_textures([records[i] for i in root])
        pairs = np.searchsorted(root, np.array(list(thresholds), int).reshape(-1, 2))
        scores = [
            score
            for chunk in np.array_split(pairs, len(pairs) // _CHUNK_SIZE + 1)
            for score in _compute_correlations(textures[chunk[:, 0]], textures[chunk[:, 1]])
        ]
        edges += [e for e, score in zip(thresholds, scores, strict=True) if score >= thresholds[e]]
    return edges


def _sort_edge(edge: Edge) -> Edge:
    return min(edge), max(edge)


def _compute_natural_key(text: str) -> str:
    return re.sub(r"\d+", lambda match: match[0].zfill(12), text)


def _find_nearest_pairs(records: Sequence[ImageRecord], indices: Sequence[int]) -> list[Edge]:
    """Pair each image with those of the closest colors in its four quadrants."""
    from scipy.spatial import KDTree  # Deferred: prediction does not need scipy.

    colors = np.array([records[i].signature.color for i in indices])
    features = colors.reshape(-1, 2, 4, 2, 4, 3).mean((2, 4)).reshape(len(indices), -1)
    features /= features.mean(1, keepdims=True) + 1  # Exposure varies in a time-lapse.
    # The jitter keeps the tree balanced when many images are equal.
    features += np.random.default_rng(0).random(features.shape) * 1e-5
    _, nearest = KDTree(features).query(features, _NUM_NEAREST + 1, eps=2)
    return [
        _sort_edge((indices[a], indices[b]))
        for a, row in enumerate(nearest.tolist())
        for b in row
        if a != b < len(indices)
    ]


def _compute_textures(records: Sequence[ImageRecord]) -> np.ndarray:
    """Return contrast-normalized band-pass thumbnails, shape (num_images, 32, 32), of norm <= 1."""
    from scipy.ndimage import gaussian_filter

    def blur_images(images: np.ndarray, sigma: float) -> np.ndarray:
        return gaussian_filter(images, (0, sigma, sigma))

    gray = stack_thumbnails([record.signature for record in records])[0].astype(np.float32)
    textures = blur_images(gray, 0.7) - blur_images(gray, 2)
    textures /= np.sqrt(blur_images(textures**2, 2) + 4)
    if len(textures) >= _MIN_BACKGROUND_IMAGES:  # Remove a fixed background, such as a tray.
        background = textures.mean(0)
        background /= np.linalg.norm(background) + 1e-6
        textures -= np.tensordot(textures, background)[:, None, None] * background
    energy = (textures**2).sum((1, 2), keepdims=True)
    return textures / np.sqrt(np.maximum(energy, _MIN_TEXTURE_ENERGY))


def _compute_correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the maximum correlation of each pair over shifts, scaled by the overlapping area."""
    from scipy.fft import irfft2, rfft2

    correlations = irfft2(rfft2(first, _FFT_SHAPE) * rfft2(second, _FFT_SHAPE).conj(), _FFT_SHAPE)
    shifts = np.arange(-_MAX_SHIFT, _MAX_SHIFT + 1)
    overlap = 1 - abs(shifts) / first.shape[-1]
    return (correlations[:, shifts[:, None], shifts] / np.outer(overlap, overlap)).max((1, 2))
