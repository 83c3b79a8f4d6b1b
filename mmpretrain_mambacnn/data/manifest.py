"""The dataset manifest: every image of a run, with its label, group, split and source."""

import inspect
import math
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError
from ..io.files import Paths, to_path_list
from ..io.split_file import (
    SPLIT_NAMES,
    SplitEntry,
    SplitFile,
    compute_split_fingerprint,
    read_split_file,
    write_split_file,
)
from .dedup.graph import group_items
from .dedup.leakage import TrainingRecord, create_training_record, find_training_overlap
from .index import Classes, ImageIndex, build_index
from .labels.classes import match_class
from .labels.columns import ColumnOptions
from .record import LEFT_OUT_REASONS, ImageRecord
from .splitting.assignment import (
    SplitOptions,
    assign_splits,
    create_root_plan,
    subsample_training_split,
)
from .splitting.split_list import apply_split_list
from .summary import format_group_evidence, format_summary

__all__ = ["MANIFEST_OPTIONS", "DatasetManifest", "ImageRecord", "build_manifest"]


@dataclass(frozen=True, eq=False, repr=False)
class DatasetManifest:
    """The resolved data of a run. `build_manifest` creates it.

    Attributes:
        roots: The absolute data roots.
        classes: The class names, in label order.
        records: Every readable, labeled image, including those that are excluded.
        negatives: Training images of no class, with the label `len(classes)`.
        options: The fractions, folds and held-out roots that determined the split.
        required_splits: For each root, the computed splits, in which each class must have images.
        notes: For each root, where its labels and its split came from.
        skipped: A message for each file or directory that has no record.
        unreadable: The error message for each image that cannot be decoded, by path.
    """

    roots: Sequence[Path]
    classes: tuple[str, ...]
    records: Sequence[ImageRecord]
    negatives: Sequence[ImageRecord]
    options: SplitOptions
    required_splits: Sequence[Collection[str]]
    notes: Sequence[str]
    skipped: Sequence[str]
    unreadable: dict[str, str]

    def __deepcopy__(self, memo: dict) -> "DatasetManifest":
        return self  # It is immutable, and mmengine deep-copies the dataset configs that hold it.

    def select(self, split: str, exclude: TrainingRecord | None = None) -> list[ImageRecord]:
        """Select the images of a split.

        Args:
            split: 'train', 'val' or 'test', or 'all' for every record.
            exclude: A model's training record. Groups that overlap with it are omitted.

        Returns:
            The records, in path order within each root.
        """
        if split not in (*SPLIT_NAMES, "all"):
            raise UserError(f"split must be 'train', 'val', 'test' or 'all', got {split!r}.")
        overlaps = find_training_overlap(self.records, exclude) if exclude else []
        excluded_groups = {record.group for record in compress(self.records, overlaps)}
        return [
            record
            for record in self.records
            if (split == "all" or (record.split == split and not record.left_out))
            and record.group not in excluded_groups
        ]

    def count_images(self) -> dict[str, dict[str, int]]:
        """Return the number of used images, by class name and then by split."""
        counts = Counter((r.label, r.split) for r in self.records if not r.left_out)
        return {
            name: {split: counts[label, split] for split in SPLIT_NAMES}
            for label, name in enumerate(self.classes)
        }

    def compute_fingerprint(self, split: str) -> str:
        """Hash the contents and classes of a split's images.

        Args:
            split: 'train', 'val', 'test' or 'negatives'.

        Returns:
            16 hexadecimal digits, independent of file paths and order.
        """
        records = self.negatives if split == "negatives" else self.select(split)
        names = (*self.classes, "")
        return compute_split_fingerprint(split, ((r.content_hash, names[r.label]) for r in records))

    def create_training_record(self) -> TrainingRecord:
        """Return the record with which `select` detects the training images in any directory."""
        training = self.select("train")
        groups = {record.group for record in training}
        held_out = [record for record in self.records if record.group not in groups]
        return create_training_record([*training, *self.negatives], held_out)

    def format_summary(self) -> str:
        """Return the table of classes and splits, their origins, and the exclusion reasons."""
        return format_summary(self.classes, self.records, self.notes, self.skipped)

    def find_class_errors(self, known_classes: Sequence[str] = ()) -> list[str]:
        """Find the classes that have no training images, or no images in a computed split.

        Args:
            known_classes: The classes of the initial checkpoint, which need no training images.

        Returns:
            One message for each such class, with the cause.
        """
        errors = []
        by_label = {same[0].label: same for same in group_items(self.records, attrgetter("label"))}
        for label, (name, counts) in enumerate(self.count_images().items()):
            records, is_new = by_label.get(label, []), match_class(name, known_classes) is None
            # A split that the user stated may lack a class, unless its images were all left out.
            required = {split for r in records for split in self.required_splits[r.root_index]}
            required |= {r.split for r in records if r.left_out in ("leak", "conflict")}
            empty = [split for split in ("val", "test") if split in required and not counts[split]]
            if is_new and not counts["train"]:
                errors.append(
                    f"There are no training images of {name}. Add some, set classes to the classes "
                    "that the data has (or to 'all'), or start from a model that has this class."
                )
            elif empty and (is_new or len(records) >= len(SPLIT_NAMES)):
                errors.append(
                    f"{name} has no {' or '.join(empty)} images: {_explain_groups(records)}"
                )
        return errors

    def validate_training_split(self, known_classes: Sequence[str] = ()) -> None:
        """Raise `UserError` with the messages of `find_class_errors`, if there are any.

        Args:
            known_classes: The classes of the initial checkpoint, which need no training images.
        """
        if errors := self.find_class_errors(known_classes):
            raise UserError("\n".join([*errors, self.format_summary()]))

    def save_split_file(self, path: str | Path) -> None:
        """Write the split file that `build_manifest` accepts as `split_file`.

        Args:
            path: The output file.
        """
        entries = [
            SplitEntry(
                root_index=record.root_index,
                path=record.path.relative_to(self.roots[record.root_index]).as_posix(),
                class_name=self.classes[record.label],
                split=record.split,
                left_out=record.left_out,
                group=record.group,
                content_hash=record.content_hash,
            )
            for record in self.records
        ]
        folds = self.options.num_folds, self.options.fold_index
        split_file = SplitFile(self.classes, self.options.train_fraction, entries, *folds)
        write_split_file(Path(path), split_file)


def build_manifest(
    data_root: Paths,
    *,
    classes: Classes = None,
    labels: Paths | None = None,
    label_column: str | int | None = None,
    split_column: str | int | None = None,
    group_subdirectories: bool = True,
    domains: Sequence[str] = (),
    split_file: str | Path | None = None,
    split_list: str | Path | None = None,
    train_fraction: float = 1.0,
    val_fraction: float = 0.1,
    num_folds: int | None = None,
    fold_index: int = 0,
    test_root: Paths | None = None,
    unknown_root: Paths = (),
    unknown_domains: Sequence[str] = (),
    unknown_limit: int = 150,
    held_out: Sequence[str] = (),
    allow_unreadable: bool = False,
) -> DatasetManifest:
    """Index the images. Keep each root's own split, or split it 70/10/20 by group in each class.

    Args:
        data_root: One or more directories of images.
        classes: Class names, or 'all' for every class found. The default is the paper's five.
        labels: CSV or XLSX tables of file and label, used instead of class directories.
        label_column: The heading of the tables' label column, or its number from 1.
        split_column: The same for the split column, or 'none' to read no split column.
        group_subdirectories: Whether each subdirectory of a class, such as a plant or a clip, stays
            in one split.
        domains: 'lab' or 'field' for each root. In a root without an entry, an image is a lab
            image if its file name is that of a lab source.
        split_file: A saved split. If the file exists, its images keep their splits.
        split_list: A packaged list ('plantvillage-tomato5') or a split file. Exactly its images are
            used, in its splits. It takes precedence over `split_file` and the user's split.
        train_fraction: The fraction of the training groups to use.
        val_fraction: The fraction of the user's training split that becomes validation, if the
            user has only two splits.
        num_folds: The number of stratified group folds for cross-validation. A test split that
            the user stated is in no fold.
        fold_index: The fold that is the test split, from 0.
        test_root: Directories that are the whole test split. `data_root` gives train and val.
        unknown_root: Directories of other crops and conditions, whose training splits are the
            negatives.
        unknown_domains: As `domains`, for `unknown_root`.
        unknown_limit: The maximum number of negatives from one class directory.
        held_out: Classes of `unknown_root` to omit, so that they can be used for testing.
        allow_unreadable: List undecodable images in the manifest instead of raising `UserError`.

    Returns:
        The manifest.
    """
    test_roots = _to_absolute_paths(test_root)
    roots = list(dict.fromkeys(_to_absolute_paths(data_root) + test_roots))
    if len(roots) == len(test_roots):
        raise UserError("data_root must name a directory of images that is not a test_root.")
    test_indices = [roots.index(root) for root in test_roots]
    options = SplitOptions(train_fraction, val_fraction, num_folds, fold_index, test_indices)
    columns, tables = ColumnOptions(label_column, split_column), _to_absolute_paths(labels)
    index = build_index(roots, classes, tables, columns, domains, group_subdirectories)
    if index.unreadable and not allow_unreadable:
        raise UserError(
            f"Replace or remove the files that cannot be read ({len(index.unreadable)}):\n  "
            + "\n  ".join(index.unreadable.values())
        )
    records, required_splits, descriptions = (
        _split_by_list(index, options, split_list)
        if split_list
        else _split_by_plans(index, options, split_file)
    )
    notes = [
        f"{root}: labels from {layout.label_origin}; split: {description}."
        for root, layout, description in zip(roots, index.layouts, descriptions, strict=True)
    ]
    negatives = list(
        _select_negatives(
            index.classes,
            unknown_root,
            unknown_domains,
            unknown_limit,
            held_out,
            val_fraction and 0.1,
        )
    )
    if negatives:
        # A negative that duplicates a labeled image has two labels, and may leak a test image.
        overlaps = find_training_overlap(negatives, create_training_record(records))
        negatives = [r for r, overlap in zip(negatives, overlaps, strict=True) if not overlap]
        notes.append(
            f"Negatives: {len(negatives)}, without {sum(overlaps)} duplicates of labeled images."
        )
    return DatasetManifest(
        roots=roots,
        classes=index.classes,
        records=records,
        negatives=negatives,
        options=options,
        required_splits=required_splits,
        notes=notes,
        skipped=index.skipped,
        unreadable=index.unreadable,
    )


MANIFEST_OPTIONS = frozenset(inspect.signature(build_manifest).parameters) - {"allow_unreadable"}


class _SplitResult(NamedTuple):
    records: list[ImageRecord]
    required_splits: list[Collection[str]]  # For each root, as is `descriptions`.
    descriptions: list[str]


def _split_by_plans(
    index: ImageIndex, options: SplitOptions, split_file: str | Path | None
) -> _SplitResult:
    stored = read_split_file(Path(split_file)) if split_file and Path(split_file).exists() else None
    plans = [create_root_plan(i, layout, options) for i, layout in enumerate(index.layouts)]
    records, is_unchanged = assign_splits(index, plans, options, stored)
    stored_hashes = {entry.content_hash for entry in stored.images} if stored else set()
    stored_roots = {r.root_index for r in records if r.content_hash in stored_hashes}
    return _SplitResult(
        records,
        [() if is_unchanged else plan.fractions.keys() & SPLIT_NAMES for plan in plans],
        [
            plan.description + f"; computed splits are kept from {split_file}" * (i in stored_roots)
            for i, plan in enumerate(plans)
        ],
    )


def _split_by_list(index: ImageIndex, options: SplitOptions, name: str | Path) -> _SplitResult:
    if options.num_folds or options.test_roots:
        raise UserError(
            "split_list defines the test split, so num_folds and test_root must be unset."
        )
    records = apply_split_list(index.records, index.classes, name)
    description = (
        f"from split_list={name}, without {len(index.records) - len(records)} unlisted images"
    )
    records = subsample_training_split(records, options.train_fraction, {})
    return _SplitResult(records, [()] * len(index.layouts), [description] * len(index.layouts))


def _to_absolute_paths(paths: Paths | None) -> list[Path]:
    return list(dict.fromkeys(Path(os.path.abspath(path)) for path in to_path_list(paths)))


def _explain_groups(records: Sequence[ImageRecord]) -> str:
    num_blocks = len({record.block for record in records})
    text = (
        f"its {len(records)} images form {num_blocks} group(s) ({format_group_evidence(records)})"
    )
    for reason, count in Counter(record.left_out for record in records if record.left_out).items():
        text += f"; {count} are left out because {LEFT_OUT_REASONS[reason]}"
    text += ". A group stays in one split, so add images of other leaves."
    if any(record.group_evidence == "subdirectory" for record in records):
        text += " If the subdirectories are not plants or clips, set group_subdirectories=False."
    return text


def _select_negatives(
    classes: Sequence[str],
    roots: Paths,
    domains: Sequence[str],
    limit: int,
    held_out: Sequence[str],
    val_fraction: float,
) -> Iterator[ImageRecord]:
    for root_index, root in enumerate(to_path_list(roots)):
        manifest = build_manifest(
            root, classes="all", domains=domains[root_index:], val_fraction=val_fraction
        )
        for label, name in enumerate(manifest.classes):
            if match_class(name, classes) is not None:
                raise UserError(
                    f"unknown_root {root} must have none of the classes, and has {name}."
                )
            if match_class(name, held_out) is None:
                # Without the limit, the publishers' directories would outnumber the classes.
                records = [record for record in manifest.select("train") if record.label == label]
                for record in records[:: math.ceil(len(records) / limit) or 1]:
                    yield replace(record, label=len(classes), root_index=root_index)
