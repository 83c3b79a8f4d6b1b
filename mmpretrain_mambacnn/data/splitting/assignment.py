"""Assignment of each image to a split, and of the reason to leave it out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from ...errors import UserError
from ...io.split_file import SPLIT_NAMES, SplitEntry, SplitFile
from ..dedup.graph import group_items
from ..index import ImageIndex
from ..labels.layout import Layout
from ..record import ImageRecord
from .allocation import allocate_blocks, allocate_groups
from .folds import assign_folds

DEFAULT_FRACTIONS = {"train": 0.7, "test": 0.2, "val": 0.1}


@dataclass(frozen=True)
class SplitOptions:
    """The `build_manifest` arguments that determine the split."""

    train_fraction: float = 1.0
    val_fraction: float = 0.1
    num_folds: int | None = None
    fold_index: int = 0
    test_roots: Collection[int] = ()  # Root indices.

    def __post_init__(self) -> None:
        if not 0 < self.train_fraction <= 1:
            raise UserError(f"train_fraction must be in (0, 1], got {self.train_fraction}.")
        if not 0 <= self.val_fraction < 1:
            raise UserError(f"val_fraction must be in [0, 1), got {self.val_fraction}.")
        if self.num_folds is not None and self.num_folds < 2:
            raise UserError(f"num_folds must be at least 2, got {self.num_folds}.")
        if self.fold_index not in range(self.num_folds or 1):
            raise UserError(
                f"fold_index={self.fold_index} is not a fold of num_folds={self.num_folds}."
            )
        if self.num_folds and self.test_roots:
            raise UserError("num_folds and test_root both define the test split. Set only one.")


class RootPlan(NamedTuple):
    """How one data root is split."""

    fixed_splits: Mapping[str | None, str]  # The split for each user-stated split that is kept.
    fractions: Mapping[str, float]  # The splits that are computed from the other images.
    description: str


def create_root_plan(root_index: int, layout: Layout, options: SplitOptions) -> RootPlan:
    """Decide which of the user's splits a root keeps, and which splits are computed."""
    stated, val_fraction = layout.user_splits, options.val_fraction
    fractions = {"train": 1 - val_fraction, "val": val_fraction} if val_fraction else {"train": 1.0}
    origin = f"from {layout.split_origin}"
    computed_val = f"val is {val_fraction:.0%} of the training images, by group"
    if root_index in options.test_roots:
        return RootPlan(dict.fromkeys((None, *SPLIT_NAMES), "test"), {}, "all test (test_root)")
    if options.num_folds:
        fold = f"fold_index={options.fold_index} of num_folds={options.num_folds}"
        return RootPlan({"test": "test"}, fractions, f"test is {fold}; {computed_val}")
    if "val" in stated and ("test" in stated or options.test_roots):
        return RootPlan({name: name for name in SPLIT_NAMES}, {}, origin)
    if options.test_roots:
        return RootPlan({"test": "test"}, fractions, f"test is test_root; {computed_val}")
    if not stated or (stated == {"train"} and val_fraction):
        return RootPlan({}, DEFAULT_FRACTIONS, "computed, 70/10/20 by group")
    if "train" not in stated or stated == {"train"}:
        return RootPlan({"train": "train", "val": "test", "test": "test"}, {}, origin)
    origin += " (its val is the test split)" * ("val" in stated)
    return RootPlan({"val": "test", "test": "test"}, fractions, f"{origin}; {computed_val}")


def assign_splits(
    index: ImageIndex, plans: Sequence[RootPlan], options: SplitOptions, stored: SplitFile | None
) -> tuple[list[ImageRecord], bool]:
    """Set the `split` and `left_out` of each record.

    Args:
        index: The images.
        plans: The plan of each root.
        options: The fractions and folds.
        stored: The split of an earlier run. Its images keep their computed splits.

    Returns:
        The records, and whether they are exactly the images and splits of `stored`.
    """
    records = index.records
    if stored and options.num_folds and stored.fold_index != options.fold_index:
        stored = None
    # An image that occurs twice may be in two splits; the entry that was used comes last.
    entries = sorted(stored.images if stored else (), key=lambda entry: not entry.left_out)
    splits = _compute_splits(index, plans, options, {e.content_hash: e.split for e in entries})
    left_out = {
        r.path: "user_test"
        for r in records
        if r.user_split == "test"
        and (options.num_folds or options.test_roots)
        and r.root_index not in options.test_roots
    }
    is_comparable = stored is not None and stored.train_fraction == options.train_fraction
    current = [(r.content_hash, index.classes[r.label], splits[r.path]) for r in records]
    if (
        stored
        and is_comparable
        and current == [(e.content_hash, e.class_name, e.split) for e in stored.images]
    ):
        # The run keeps the images that it started with, even if the grouping rules have changed.
        return list(map(apply_entry, records, stored.images)), True
    left_out |= _find_leaks(records, splits)
    left_out |= _find_conflicts([record for record in records if record.path not in left_out])
    records = [replace(r, split=splits[r.path], left_out=left_out.get(r.path)) for r in records]
    stored_uses = {e.content_hash: e.left_out or e.split for e in entries if is_comparable}
    return subsample_training_split(records, options.train_fraction, stored_uses), False


def apply_entry(record: ImageRecord, entry: SplitEntry) -> ImageRecord:
    """Return `record` with the split, the exclusion and the group of `entry`."""
    return replace(record, split=entry.split, left_out=entry.left_out, group=entry.group)


def subsample_training_split(
    records: list[ImageRecord], train_fraction: float, stored_uses: Mapping[str, str]
) -> list[ImageRecord]:
    """Leave out as 'spare' the training groups beyond `train_fraction` of each stratum."""
    if train_fraction == 1:
        return records
    training = [record for record in records if record.split == "train" and not record.left_out]
    fractions = {"train": train_fraction, "spare": 1 - train_fraction}
    uses = allocate_groups(training, attrgetter("root_group"), fractions, stored_uses)
    return [replace(r, left_out="spare") if uses.get(r.path) == "spare" else r for r in records]


def _compute_splits(
    index: ImageIndex,
    plans: Sequence[RootPlan],
    options: SplitOptions,
    stored_splits: Mapping[str, str],
) -> dict[Path, str]:
    records = index.records
    splits = {
        r.path: s for r in records if (s := plans[r.root_index].fixed_splits.get(r.user_split))
    }
    if options.num_folds:
        pool = [record for record in records if record.path not in splits]
        for record, fold in zip(
            pool, assign_folds(pool, index.classes, options.num_folds), strict=True
        ):
            split = "test" if fold == options.fold_index else "train"
            if stored_splits.get(record.content_hash, split) == "test":
                splits[record.path] = "test"
    for root in group_items((r for r in records if r.path not in splits), attrgetter("root_index")):
        splits |= allocate_blocks(root, plans[root[0].root_index].fractions, stored_splits)
    return splits


def _find_leaks(records: Sequence[ImageRecord], splits: Mapping[Path, str]) -> dict[Path, str]:
    """Mark the images whose group has an image in a later split."""
    left_out: dict[Path, str] = {}
    for group in group_items(records, attrgetter("group")):
        last_split = max((splits[record.path] for record in group), key=SPLIT_NAMES.index)
        left_out |= {record.path: "leak" for record in group if splits[record.path] != last_split}
    return left_out


def _find_conflicts(records: Sequence[ImageRecord]) -> dict[Path, str]:
    """Mark every duplicate of an image that has two labels, since neither label is reliable."""
    return {
        record.path: "conflict"
        for duplicates in group_items(records, attrgetter("duplicate_set"))
        if len({record.label for record in duplicates}) > 1
        for record in duplicates
    }
