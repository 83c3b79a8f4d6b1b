"""Identification of the header and of each column's role in a label table."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import UserError
from ...io.discovery import has_image_suffix
from ...io.spreadsheet import Rows
from .classes import compute_class_key, is_crop_name, is_tomato_class, match_class, tokenize_label
from .lookup import ImageLookup, normalize_text
from .names import find_split, is_date, parse_split_name

# Each pattern matches a whole heading, as lowercase words separated by spaces.
_FILE_HEADING = re.compile(r"(file|image|img|photo|picture) ?(name|path|id|file)?|name|path")
_LABEL_HEADING = re.compile(
    r"(.* )?(labels?|class|category|disease|diagnosis|condition|target|truth) ?(name|id|\d+)?"
)
_SPLIT_HEADING = re.compile(r"(.* )?(split|subset|partition)|set")
_GROUP_HEADING = re.compile(r"group ?(id)?|(leaf|plant|clip|video) ?id")
_DIRECTORY_HEADING = re.compile(r"(sub)?(folder|directory|dir)")
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_MAX_SPLIT_VALUES = 5


class Column(NamedTuple):
    """A column of a sheet, with its values in the rows that name an image."""

    position: int
    heading: str
    values: list[str]

    def __str__(self) -> str:
        return f"'{self.heading}'" if self.heading else f"column {self.position + 1}"

    def matches_heading(self, pattern: re.Pattern[str]) -> bool:
        """Return whether `pattern` matches the normalized heading."""
        return bool(self.heading and pattern.fullmatch(" ".join(tokenize_label(self.heading))))

    def compute_fraction(self, predicate: Callable[[str], object]) -> float:
        """Return the fraction of the nonempty values that satisfy `predicate`."""
        values = list(filter(None, self.values))
        return sum(bool(predicate(value)) for value in values) / max(len(values), 1)

    def parse_split(self, cell: str) -> str | None:
        """Return the split that `cell` states. A heading such as ``is_test`` allows booleans."""
        heading_split, flag = find_split([self.heading]), _BOOLEANS.get(cell.lower())
        if heading_split and flag is not None:
            return heading_split if flag else "test" if heading_split == "train" else "train"
        return find_split([cell])


class ColumnOptions(NamedTuple):
    """The `build_manifest` arguments that select columns, by heading or by number from 1."""

    label_column: str | int | None = None
    split_column: str | int | None = None


class SheetColumns(NamedTuple):
    """The header of a sheet, and the column of each role that the sheet has."""

    header: list[str]
    data_rows: range  # From the first to the last row that names an image.
    file: Column
    label: Column | None
    split: Column | None
    group: Column | None
    crop: Column | None
    directory: Column | None


def identify_columns(
    rows: Rows,
    location: str,
    lookup: ImageLookup,
    classes: Sequence[str],
    options: ColumnOptions,
    read_labels: bool,
) -> SheetColumns | None:
    """Identify the columns of a sheet, or raise `UserError` if two columns fit one role.

    Args:
        rows: The cells of the sheet.
        location: The name of the sheet in error messages.
        lookup: The images of the data root.
        classes: The selected classes, if they are known.
        options: The columns that the user selected.
        read_labels: Whether to look for a label column.

    Returns:
        The columns, or None if no cell names an image.
    """
    if (file_position := _find_file_position(rows, lookup)) is None:
        return None
    indices = [i for i, row in enumerate(rows) if lookup.find_matches(row[file_position])]
    values = [list(column) for column in zip(*(rows[i] for i in indices), strict=True)]
    header = _find_header(rows[: indices[0]], file_position, values)
    columns = [Column(i, header[i], values[i]) for i in range(len(header))]
    file = columns.pop(file_position)

    def select_column(role: str, candidates: Sequence[Column]) -> Column | None:
        if len(candidates) > 1:
            suggestion = f"Set {role}_column to" if role in ("label", "split") else "Keep only"
            raise UserError(
                f"{location} has more than one possible {role} column: "
                f"{' and '.join(map(str, candidates))}. {suggestion} one of them."
            )
        return columns.pop(columns.index(candidates[0])) if candidates else None

    label, split = (
        select_column(role, _find_stated_column(columns, f"{role}_column", stated, location))
        for role, stated in (("label", options.label_column), ("split", options.split_column))
    )
    if options.split_column is None:
        split = select_column("split", [c for c in columns if _is_split_column(c, classes)])
    group = select_column("group", _find_group_columns(columns))
    crop = select_column("crop", [c for c in columns if _is_crop_column(c)][:1])
    if read_labels and label is None:
        label = select_column("label", _find_label_columns(columns, classes))
    directory = next((c for c in columns if c.matches_heading(_DIRECTORY_HEADING)), None)
    data_rows = range(indices[0], indices[-1] + 1)
    return SheetColumns(header, data_rows, file, label, split, group, crop, directory)


def _find_file_position(rows: Rows, lookup: ImageLookup) -> int | None:
    """Rank the columns that name images. Row numbers also match images named 1.jpg, 2.jpg, ..."""
    ranks = {}
    for position, cells in enumerate(zip(*rows, strict=True)):
        if names := {cell for cell in set(cells) if cell and lookup.find_matches(cell)}:
            above = cells[: next(i for i, cell in enumerate(cells) if cell in names)]
            ranks[position] = (
                any(has_image_suffix(Path(name)) for name in names),
                any(Column(position, cell, []).matches_heading(_FILE_HEADING) for cell in above),
                len(names),
            )
    best = [position for position, rank in ranks.items() if rank == max(ranks.values())]
    # Equal columns, such as a name and a path, are one reading.
    readings = {tuple(tuple(lookup.find_matches(row[p])[:1]) for row in rows) for p in best[:9]}
    if len(readings) > 1:
        raise UserError(
            f"Columns {' and '.join(str(p + 1) for p in best)} of the label table both name images "
            "in the data root. Give one of them the heading 'file'."
        )
    return next(iter(best), None)


def _find_header(rows_above: Rows, file_position: int, values: Rows) -> list[str]:
    """Return the widest row above the data that is not itself a data row with a wrong file name."""
    value_sets = [set(column) - {""} for column in values]
    candidates = [
        row
        for row in reversed(rows_above)
        if not has_image_suffix(Path(row[file_position]))
        and not any(cell in value_set for cell, value_set in zip(row, value_sets, strict=True))
    ]
    return max(candidates, key=lambda row: sum(map(bool, row)), default=[""] * len(values))


def _find_stated_column(
    columns: Sequence[Column], parameter: str, stated: str | int | None, location: str
) -> list[Column]:
    name = normalize_text(str(stated))
    if stated is None or (parameter == "split_column" and name == "none"):
        return []
    matches = [c for c in columns if normalize_text(c.heading) == name]
    if not (matches := matches or [c for c in columns if str(c.position + 1) == name]):
        raise UserError(
            f"{parameter}={stated!r} is not a column of {location}. The columns beside the file "
            f"names are: {', '.join(map(str, columns))}."
        )
    return matches


def _is_split_column(column: Column, classes: Sequence[str]) -> bool:
    """Accept a column with unknown values too, so that those are reported and not ignored."""
    distinct = set(column.values) - {""}
    if any(match_class(v, classes) is not None or has_image_suffix(Path(v)) for v in distinct):
        return False
    has_keyword = any(name and not name.remainder for name in map(parse_split_name, distinct))
    return bool(distinct) and (
        column.matches_heading(_SPLIT_HEADING)
        or (has_keyword and len(distinct) <= _MAX_SPLIT_VALUES)
        or column.compute_fraction(column.parse_split) > 0.5
    )


def _is_crop_column(column: Column) -> bool:
    return (
        column.compute_fraction(lambda cell: is_crop_name(cell) and not is_tomato_class(cell)) == 1
    )


def _find_group_columns(columns: Sequence[Column]) -> list[Column]:
    """Return the ``group`` column, or else the columns such as ``plant_id``."""
    candidates = [c for c in columns if c.matches_heading(_GROUP_HEADING) and any(c.values)]
    return [c for c in candidates if c.heading.lower().startswith("group")] or candidates


def _find_label_columns(columns: Sequence[Column], classes: Sequence[str]) -> list[Column]:
    """Return one column for each distinct reading of the labels."""

    def is_class(cell: str) -> bool:
        return match_class(cell, classes) is not None or is_tomato_class(cell)

    columns = [c for c in columns if any(c.values) and c.compute_fraction(is_date) < 1]
    headed = [column for column in columns if column.matches_heading(_LABEL_HEADING)]
    # Small integers are in many columns, so only words show that a column repeats the labels.
    words = {compute_class_key(cell) for c in headed for cell in c.values if not cell.isdigit()}
    candidates = [
        c
        for c in columns
        if c in headed
        or c.compute_fraction(lambda cell: is_class(cell) or compute_class_key(cell) in words)
        >= 0.5
    ]
    candidates = candidates or [c for c in columns if c.compute_fraction(is_class)]
    # Any other column may have the labels, unless no value repeats, as in a measurement.
    candidates = candidates or [c for c in columns if len(set(c.values)) < max(len(c.values), 4)]
    # A column of numeric codes is redundant beside the class names that it encodes.
    readings = {tuple(map(compute_class_key, c.values)): c for c in reversed(candidates)}
    named = [c for c in readings.values() if c.compute_fraction(str.isdigit) < 1]
    return sorted(
        c
        for c in readings.values()
        if c in named
        or c.compute_fraction(is_class)
        or not any(_is_one_to_one(c.values, other.values) for other in named)
    )


def _is_one_to_one(first: Sequence[str], second: Sequence[str]) -> bool:
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))
