"""Edges between images whose file names have consecutive sequence numbers."""

import os
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from itertools import pairwise

import numpy as np

from ..record import ImageRecord
from .graph import Edge, build_edges, group_indices

LEAF_WINDOW_SIZE = 3  # PlantVillage has about four consecutive images of a leaf.
_BLOCK_WINDOW_SIZE = 7
_MAX_BLOCK_SIZE = 96
_BLOCKS_PER_CLASS = 10
_MAX_NUMBER_GAP = 24


def build_sequence_edges(
    records: Sequence[ImageRecord], grouped: Container[int]
) -> tuple[list[Edge], list[Edge]]:
    """Return the edges within probable leaves of a known source, and the edges within blocks.

    The indices in `grouped` are omitted: blocks would chain their groups into one.
    """
    stratum_sizes = Counter(record.stratum for record in records)
    leaves: list[list[int]] = []
    blocks: list[list[int]] = []
    for series in group_indices(
        # Only a known source's numbers continue across directories.
        (r.stratum, r.filename.series, None if r.filename.source else os.path.dirname(r.path))
        if r.filename.sequence_number >= 0 and not r.filename.leaf and i not in grouped
        else None
        for i, r in enumerate(records)
    ):
        if len(series) == 1:
            continue
        series.sort(key=lambda i: (records[i].filename.sequence_number, records[i].content_hash))
        first = records[series[0]]
        numbers = [records[i].filename.sequence_number for i in series]
        colors = np.array([records[i].signature.color for i in series])
        leaf_changes, block_changes = (
            _compute_scene_changes(colors, size) for size in (LEAF_WINDOW_SIZE, _BLOCK_WINDOW_SIZE)
        )
        leaf_size = first.filename.source.max_images_per_leaf if first.filename.source else 1
        block_size = min(stratum_sizes[first.stratum] // _BLOCKS_PER_CLASS, _MAX_BLOCK_SIZE)
        gaps = np.flatnonzero(np.diff(numbers) > _MAX_NUMBER_GAP) + 1
        for start, stop in pairwise([0, *gaps, len(series)]):
            for block in _split_range(
                range(start, stop), block_changes, max(block_size, leaf_size)
            ):
                blocks.append([series[i] for i in block])
                leaves += [
                    [series[i] for i in r] for r in _split_range(block, leaf_changes, leaf_size)
                ]
    return build_edges(leaves), build_edges(blocks) + _build_leaf_map_gap_edges(records)


def _build_leaf_map_gap_edges(records: Sequence[ImageRecord]) -> list[Edge]:
    """Connect an image that the leaf map lacks to the mapped images with adjacent numbers."""
    mapped = {
        (r.stratum, r.filename.series, r.filename.sequence_number): i
        for i, r in enumerate(records)
        if r.filename.leaf and r.filename.series
    }
    return [
        (i, mapped[neighbor])
        for i, r in enumerate(records)
        if not r.filename.leaf
        for step in (-1, 1)
        if (neighbor := (r.stratum, r.filename.series, r.filename.sequence_number + step)) in mapped
    ]


def _compute_scene_changes(colors: np.ndarray, window_size: int) -> np.ndarray:
    """Return the minimum color distance across the boundary before each image of a series."""
    # Sorted values are invariant to rotation; integer arithmetic ranks equally on every machine.
    red, green, blue = colors.reshape(len(colors), -1, 3).astype(int).transpose(2, 0, 1)
    features = np.sort(np.stack([green // 4, red - green, blue - green], axis=1))
    changes = np.full(len(colors), np.iinfo(int).max)
    for step in range(1, min(window_size + 1, len(colors))):
        distances = np.abs(features[step:] - features[:-step]).sum(axis=(1, 2))
        for offset in range(1, step + 1):
            boundaries = changes[offset : offset + len(distances)]
            np.minimum(boundaries, distances, out=boundaries)
    return changes


def _split_range(indices: range, changes: np.ndarray, max_size: int) -> Iterator[range]:
    """Bisect `indices` at the largest scene change until no range exceeds `max_size`."""
    if len(indices) <= max_size:
        yield indices
        return
    margin = max(len(indices) // 4, 1)
    first, last = indices.start + margin, indices.stop - margin
    middle = first + int(changes[first : last + 1].argmax())
    yield from _split_range(range(indices.start, middle), changes, max_size)
    yield from _split_range(range(middle, indices.stop), changes, max_size)
