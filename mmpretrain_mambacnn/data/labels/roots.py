"""The labels and the user's split of each data root, from its tables, directories and name."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import UserError
from ...io.discovery import find_files, has_image_suffix
from .classes import contains_crop_name, is_crop_name, is_tomato_class
from .columns import ColumnOptions
from .directories import read_directories
from .layout import Layout
from .lookup import ImageLookup
from .names import find_split, is_generic_name, parse_split_name
from .tables import TableReader, find_tables

_MAX_LISTED_MESSAGES = 20


def read_roots(
    roots: Sequence[Path],
    classes: Sequence[str] | None,
    tables: Sequence[Path],
    options: ColumnOptions,
) -> list[Layout]:
    """Read the layout of each root.

    Args:
        roots: Absolute directories. A root inside another root is not part of the outer root.
        classes: The classes to select, or None for every class found.
        tables: The label tables that the user named. A table labels the root that contains it, and
            a table outside all roots labels the roots that have no class directories.
        options: The columns that the user selected.

    Returns:
        One layout for each root.
    """
    layouts, has_tables = zip(
        *(_read_root(root, roots, classes, tables, options) for root in roots), strict=True
    )
    if options != ColumnOptions() and not any(has_tables):
        raise UserError("label_column or split_column is set, but there is no table. Set labels.")
    # Roots such as plantdoc/train and plantdoc/test together are one user-stated split.
    named = [
        (root, layout, split)
        for root, layout in zip(roots, layouts, strict=True)
        if not layout.user_splits and (split := _parse_root_split(root))
    ]
    for root, layout, split in named:
        layout.records = [replace(record, user_split=split) for record in layout.records]
        layout.user_splits = {split for *_, split in named}
        layout.split_origin = f"the name of the root, {root.name}"
    return list(layouts)


def _read_root(
    root: Path,
    roots: Sequence[Path],
    classes: Sequence[str] | None,
    tables: Sequence[Path],
    options: ColumnOptions,
) -> tuple[Layout, bool]:
    """Return the layout of `root`, and whether a table contributed to it."""
    files, crop = _list_root_files(root, roots), _find_root_crop(root, classes or ())
    stated = [table for table in tables if len(roots) == 1 or table.is_relative_to(root)]
    outside = [table for table in tables if not any(map(table.is_relative_to, roots))]
    found = find_tables(root, files)
    try:
        layout, directory_error = read_directories(root, files, classes, crop), None
    except UserError as error:  # A table may label images whose directories are ambiguous.
        layout, directory_error = Layout(), error
    # With classes='all', a single directory such as survey/ would pass for a class.
    has_class_directories = len({r.raw_label for r in layout.records}) > (0 if classes else 1)
    read_labels = bool(stated or not has_class_directories or (options.label_column and found))
    selected = stated or (outside if read_labels else []) or found
    table_layout = None
    if selected:
        lookup = ImageLookup(root, list(filter(has_image_suffix, files)))
        reader = TableReader(lookup, classes or (), options, crop, layout, read_labels)
        table_layout = reader.read_tables(selected)
    if table_layout is None:
        if directory_error:
            raise directory_error
        if stated or (selected and not layout.records):
            raise UserError(
                f"No row of {', '.join(map(str, selected))} names an image in {root}. A label "
                "table needs a column of file names and a column of classes."
            )
        layout.skipped += [f"{path}: the directories give the labels" for path in found]
    layout = table_layout or layout
    _validate_layout(root, layout, classes)
    return layout, table_layout is not None


def _list_root_files(root: Path, roots: Sequence[Path]) -> list[Path]:
    if not os.path.isdir(root):
        raise UserError(f"There is no directory {root}. Set data_root to a directory of images.")
    inner_roots = [other for other in roots if other != root and other.is_relative_to(root)]
    files = [path for path in find_files(root) if not any(map(path.is_relative_to, inner_roots))]
    # A broken link with an image suffix is reported with the other unreadable images.
    if broken := [str(p) for p in files if not has_image_suffix(p) and not os.path.exists(p)]:
        raise UserError(
            "These symbolic links are dangling or circular, so images may be missing. Repair or "
            "remove them:\n  " + "\n  ".join(broken[:_MAX_LISTED_MESSAGES])
        )
    return files


def _find_root_crop(root: Path, classes: Sequence[str]) -> str:
    """Return the name that states the crop of `root`, as in ``potato`` or ``potato/train``."""
    # A user who lists another crop's classes without the crop means the directories' own names.
    if any(not is_tomato_class(name) and not contains_crop_name(name) for name in classes):
        return ""
    if contains_crop_name(root.name):
        return root.name
    is_part_of_parent = is_generic_name(root.name) or parse_split_name(root.name)
    return root.parent.name if is_part_of_parent and is_crop_name(root.parent.name) else ""


def _parse_root_split(root: Path) -> str | None:
    """Return the split of a root named ``test``, or named ``x_test`` beside ``x_train``."""
    name = parse_split_name(root.name)
    if name and name.remainder:
        siblings = filter(None, (parse_split_name(path.name) for path in root.parent.glob("*")))
        if not any(s.remainder == name.remainder and s.split != name.split for s in siblings):
            return None
    return find_split([root.name])


def _validate_layout(root: Path, layout: Layout, classes: Sequence[str] | None) -> None:
    if not layout.records:
        raise UserError(
            f"{root} has no images of {', '.join(classes) if classes else 'any class'}. Put the "
            "images in a directory for each class, set classes to other names or to 'all', or "
            "set labels to a table of file and label."
            + "".join(f"\n  Skipped {line}" for line in layout.skipped[:_MAX_LISTED_MESSAGES])
        )
    unassigned = [record.path for record in layout.records if record.user_split is None]
    if len(unassigned) == len(layout.records):
        layout.user_splits = set()
    elif unassigned:
        raise UserError(
            f"{unassigned[0].parent} is ambiguous: {root} is split into "
            f"{' and '.join(sorted(layout.user_splits))} by {layout.split_origin}, but "
            f"{unassigned[0].name} is in no split (images like it: {len(unassigned)}). Assign them "
            "to train, val or test, or make their directory a separate data_root."
        )
