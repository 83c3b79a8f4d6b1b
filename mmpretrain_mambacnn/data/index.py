"""Indexing: label, decode and group the images of the data roots."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError
from .dedup.graph import group_items
from .dedup.grouping import assign_groups
from .dedup.signatures import Signature, read_signatures
from .labels.classes import CLASSES, collect_class_names, match_class, validate_distinct_classes
from .labels.columns import ColumnOptions
from .labels.layout import Layout
from .labels.roots import read_roots
from .record import ImageRecord
from .sources.filenames import parse_filenames

Classes = str | Sequence[str] | None


class ImageIndex(NamedTuple):
    """The images of the data roots, before splitting."""

    classes: tuple[str, ...]
    records: list[ImageRecord]
    layouts: list[Layout]  # One for each root.
    skipped: list[str]
    unreadable: dict[str, str]  # The error message for each path.


def build_index(
    roots: Sequence[Path],
    classes: Classes,
    tables: Sequence[Path],
    columns: ColumnOptions,
    domains: Sequence[str],
    group_subdirectories: bool,
) -> ImageIndex:
    """Index the images under the absolute `roots`. See `build_manifest` for the arguments."""
    if not set(domains) <= {"lab", "field"}:
        raise UserError(f"domains must list 'lab' or 'field' for each root, got {domains!r}.")
    selected = _parse_classes(classes)
    layouts = read_roots(roots, selected, tables, columns)
    found = [(i, record) for i, layout in enumerate(layouts) for record in layout.records]
    paths, raw_labels = [r.path for _, r in found], {r.raw_label for _, r in found}
    names = selected or collect_class_names(raw_labels)
    label_of = {raw: label for raw in raw_labels if (label := match_class(raw, names)) is not None}
    filenames = parse_filenames(paths, [names[label_of[r.raw_label]] for _, r in found])
    signatures, sources = read_signatures(paths), _get_source_names(roots)
    records = [
        replace(
            record,
            label=label_of[record.raw_label],
            root_index=i,
            source=sources[i],
            is_lab_image=(
                domains[i] == "lab"
                if i < len(domains)
                else bool(name.source and name.source.is_lab)
            ),
            content_hash=signature.content_hash,
            signature=signature,
            filename=name,
        )
        for (i, record), name, signature in zip(found, filenames, signatures, strict=True)
        if isinstance(signature, Signature)
    ]
    # An archive that was extracted into itself has each file twice.
    same_files = group_items(
        records, lambda r: (r.stratum, r.user_split, r.path.name, r.content_hash)
    )
    return ImageIndex(
        classes=names,
        records=assign_groups([first for first, *_ in same_files], group_subdirectories),
        layouts=layouts,
        skipped=[line for layout in layouts for line in layout.skipped]
        + [f"{r.path}: a repeated file" for _, *repeats in same_files for r in repeats],
        unreadable={
            str(p): str(s)
            for p, s in zip(paths, signatures, strict=True)
            if isinstance(s, UserError)
        },
    )


def _get_source_names(roots: Sequence[Path]) -> list[str]:
    """Name each root by its directory name, or by its whole path if that name is not unique."""
    names = [root.name for root in roots]
    return [root.name if names.count(root.name) == 1 else str(root) for root in roots]


def _parse_classes(classes: Classes) -> tuple[str, ...] | None:
    names = (classes,) if isinstance(classes, str) else tuple(map(str, classes or CLASSES))
    validate_distinct_classes(names)
    return None if names == ("all",) else names
