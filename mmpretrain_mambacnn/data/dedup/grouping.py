"""Grouping of the images that show one physical leaf, plant or clip.

A *group* contains images that are known to be related. A *block* adds images that may be related,
such as those with adjacent sequence numbers. A computed split allocates whole blocks, since that
loses no image. Images are excluded of a user's split by group only.
"""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ..labels.names import select_identifying_names
from ..record import ImageRecord
from .graph import Edge, build_edges, find_connected_components, group_indices, group_items
from .near_duplicates import find_near_duplicates
from .sequences import build_sequence_edges
from .signatures import stack_thumbnails
from .similarity import build_similarity_edges

_BURST_SECONDS = 2
_MAX_BURST_SIZE = 5  # In a longer run, only similar images are grouped.
_MIN_SUBDIRECTORIES = 3  # One for each split.
_RARE_FRACTION = 0.1
_TIMESTAMP = re.compile(r"(20\d\d)\D?(\d\d)\D?(\d\d)\D{0,4}(\d\d)\D?(\d\d)\D?(\d\d)")
_CLIP_SERIES = re.compile(r"(?<![a-z])(clip|vid|video|frame|(time)?lapse|plant\D?\d+)(?![a-z])")


def assign_groups(records: Sequence[ImageRecord], group_subdirectories: bool) -> list[ImageRecord]:
    """Return the records with their duplicate set, groups, group evidence and block set."""
    duplicates = build_edges(group_indices(record.content_hash for record in records))
    duplicates += find_near_duplicates(*stack_thumbnails([r.signature for r in records])).tolist()
    times = [
        _parse_timestamp(r.signature.capture_time or r.filename.original_name) for r in records
    ]
    runs = _find_capture_runs(records, times)
    evidence = {
        "group column": build_edges(
            group_indices((r.root_index, r.user_group) if r.user_group else None for r in records)
        ),
        "subdirectory": _build_subdirectory_edges(records) if group_subdirectories else [],
        "similarity": build_similarity_edges(records, times, build_edges(runs)),
        "burst": build_edges(run for run in runs if len(run) <= _MAX_BURST_SIZE),
    }
    isolated_pairs = _find_isolated_pairs(records, evidence["similarity"])
    unit_edges = [
        edge
        for kind, edge_list in evidence.items()
        for edge in edge_list
        if kind != "similarity" or edge not in isolated_pairs
    ]
    grouped = {i for edge in unit_edges for i in edge}
    leaves, blocks = build_sequence_edges(records, grouped)
    evidence |= {"file name": _build_name_edges(records) + leaves, "duplicate": duplicates}
    edges = [edge for edge_list in evidence.values() for edge in edge_list]
    root_edges = [(a, b) for a, b in edges if records[a].root_index == records[b].root_index]
    unit_edges += evidence["file name"] + duplicates
    blocks += [(a, b) for a, b in unit_edges if records[a].stratum == records[b].stratum]
    duplicate_ids, group_ids, root_group_ids, block_ids = (
        find_connected_components(len(records), edge_list)
        for edge_list in (duplicates, edges, root_edges, blocks)
    )
    group_names = {
        group_ids[indices[0]]: min(records[i].content_hash for i in indices)[:16]
        for indices in group_indices(group_ids)
    }
    kinds = {i: kind for kind in reversed(evidence) for edge in evidence[kind] for i in edge}
    return [
        replace(
            record,
            duplicate_set=duplicate_ids[i],
            group=group_names[group_ids[i]],
            group_evidence=kinds.get(i, ""),
            root_group=root_group_ids[i],
            block=block_ids[i],
        )
        for i, record in enumerate(records)
    ]


def _find_isolated_pairs(records: Sequence[ImageRecord], edges: Sequence[Edge]) -> set[Edge]:
    """Return the pairs of similar images in roots where similar images are rare.

    Such a pair is a group and not a block: it moves one image at most, whereas a new block would
    change the allocation of its whole class.
    """
    degrees = Counter(i for edge in edges for i in edge)
    num_similar = Counter(records[i].root_index for i in degrees)
    root_sizes = Counter(record.root_index for record in records)
    rare = {root for root, size in root_sizes.items() if num_similar[root] < _RARE_FRACTION * size}
    return {
        (a, b) for a, b in edges if degrees[a] == degrees[b] == 1 and records[a].root_index in rare
    }


def _build_subdirectory_edges(records: Sequence[ImageRecord]) -> list[Edge]:
    """Connect the images of each subdirectory, at the first level where a class has several.

    A file-name prefix such as ``clip3_`` counts as the last level. One or two subdirectories in
    every class are batches, not groups. A group column takes precedence. Subdirectories of the same
    name in two of the user's splits are different groups.
    """
    edges = []
    for root in group_indices(None if r.user_group else r.root_index for r in records):
        paths = {i: records[i].subdirectories + _get_clip_prefix(records[i]) for i in root}
        for depth in range(1, max(map(len, paths.values())) + 1):
            keys = {
                i: (records[i].label, p[:depth], records[i].user_split)
                for i, p in paths.items()
                if p
            }
            counts = Counter(label for label, _ in {key[:2] for key in keys.values()})
            if max(counts.values()) >= _MIN_SUBDIRECTORIES:
                edges += build_edges(group_items(keys, keys.get))
                break
    return edges


def _get_clip_prefix(record: ImageRecord) -> tuple[str, ...]:
    return (record.filename.series,) if _CLIP_SERIES.search(record.filename.series) else ()


def _build_name_edges(records: Sequence[ImageRecord]) -> list[Edge]:
    """Connect by leaf and by original name. Only a known source's names apply in any directory."""

    def get_scope(index: int) -> Hashable:
        record = records[index]
        if source := record.filename.source:
            return source.name
        return record.stratum, select_identifying_names(record.path.parent.parts)

    index_sets = group_indices(
        (get_scope(i), r.filename.leaf) if r.filename.leaf else None for i, r in enumerate(records)
    )
    for indices in group_indices(
        (r.filename.source.name if r.filename.source else r.stratum, r.filename.original_name)
        for r in records
    ):
        num_originals = sum(not records[i].filename.is_derived for i in indices)
        if records[indices[0]].filename.source or num_originals == 1:
            index_sets.append(indices)
        elif num_originals == 0:
            index_sets += group_items(indices, get_scope)
        elif num_originals < len(indices):  # a/1.jpg and b/1.jpg are unrelated originals.
            index_sets += group_items(indices, lambda i: records[i].path.parent)
    return build_edges(index_sets)


def _find_capture_runs(
    records: Sequence[ImageRecord], times: Sequence[int | None]
) -> list[list[int]]:
    """Return the runs of each stratum whose gaps are at most `_BURST_SECONDS`."""
    timed = sorted(
        (records[i].stratum, time, i) for i, time in enumerate(times) if time is not None
    )
    starts = [
        position
        for position, (a, b) in enumerate(pairwise(timed), 1)
        if a[0] != b[0] or b[1] - a[1] > _BURST_SECONDS
    ]
    indices = [i for *_, i in timed]
    return [indices[start:stop] for start, stop in pairwise([0, *starts, len(timed)])]


def _parse_timestamp(text: str) -> int | None:
    if not (match := _TIMESTAMP.search(text)):
        return None
    try:
        return int(np.datetime64("{}-{}-{}T{}:{}:{}".format(*match.groups())).astype(int))
    except ValueError:  # The digits are not a valid date and time.
        return None
