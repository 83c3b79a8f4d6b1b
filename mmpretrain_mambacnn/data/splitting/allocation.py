"""Deterministic allocation of whole groups to splits, in given fractions of each class."""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import attrgetter
from pathlib import Path

from ...io.split_file import SPLIT_NAMES
from ..dedup.graph import group_items
from ..record import ImageRecord


def allocate_blocks(
    records: Sequence[ImageRecord], fractions: Mapping[str, float], stored_splits: Mapping[str, str]
) -> dict[Path, str]:
    """Allocate the blocks of one root as `allocate_groups` does, keeping each group whole."""
    splits = allocate_groups(records, attrgetter("block"), fractions, stored_splits)
    # Classes are allocated independently, so a group with two labels may be in two splits.
    for group in group_items(records, attrgetter("root_group")):
        stored = [r for r in group if stored_splits.get(r.content_hash) in fractions]
        split = max((splits[record.path] for record in stored or group), key=SPLIT_NAMES.index)
        splits |= {
            r.path: split for r in group if stored_splits.get(r.content_hash) not in fractions
        }
    return splits


def allocate_groups(
    records: Sequence[ImageRecord],
    get_group: Callable[[ImageRecord], Hashable],
    fractions: Mapping[str, float],
    stored_splits: Mapping[str, str],
) -> dict[Path, str]:
    """Allocate each stratum's groups, largest first, to the split furthest below its fraction.

    Args:
        records: The images to allocate.
        get_group: Returns the key of the unit that stays in one split.
        fractions: The target fraction of each split. A class with few groups fills the splits in
            this order.
        stored_splits: The splits of an earlier run, by content hash. Those images do not move.

    Returns:
        The split of each image, by path.
    """
    splits = {
        r.path: s for r in records if (s := stored_splits.get(r.content_hash, "")) in fractions
    }
    user_group_splits: dict[tuple[int, str], str] = {}
    for stratum in group_items(records, attrgetter("stratum")):
        # A stated group, such as a plant, may span classes. The first class allocates it.
        user_groups = {r.path: (r.root_index, r.user_group) for r in stratum if r.user_group}
        for path, key in user_groups.items():
            if key in user_group_splits:
                splits.setdefault(path, user_group_splits[key])
        counts = Counter(splits[record.path] for record in stratum if record.path in splits)
        groups = sorted(
            group_items(stratum, get_group),
            key=lambda g: (not any(r.path in splits for r in g), -len(g), compute_sort_key(g)),
        )
        for index, group in enumerate(groups):
            empty_splits = [split for split in fractions if not counts[split]]
            if existing := [splits[record.path] for record in group if record.path in splits]:
                split = max(fractions, key=existing.count)
            elif len(empty_splits) >= len(groups) - index or not counts["train"]:
                split = empty_splits[0]
            else:
                split = min(fractions, key=lambda s: (counts[s] + len(group) / 2) / fractions[s])
            splits |= {record.path: split for record in group if record.path not in splits}
            counts[split] += len(group) - len(existing)
        user_group_splits |= {key: splits[path] for path, key in user_groups.items()}
    return splits


def compute_sort_key(group: Sequence[ImageRecord]) -> bytes:
    """Return a pseudorandom sort key that depends only on the contents of the images."""
    return hashlib.sha256(min(record.content_hash for record in group).encode()).digest()
