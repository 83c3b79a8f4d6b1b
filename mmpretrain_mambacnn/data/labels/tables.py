"""Labels, splits and groups, read from CSV files and workbooks."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from ...errors import UserError
from ...io.discovery import has_image_suffix
from ...io.spreadsheet import WORKBOOK_SUFFIXES, Rows, read_sheets
from ..record import ImageRecord
from .classes import (
    compute_class_key,
    find_similar_classes,
    match_class,
    normalize_class_name,
    prefix_crop_name,
)
from .columns import ColumnOptions, SheetColumns, identify_columns
from .layout import Layout
from .lookup import ImageLookup, normalize_text
from .names import find_split, select_identifying_names

_MAX_LISTED_ROWS = 50


def find_tables(root: Path, files: Sequence[Path]) -> list[Path]:
    """Return the tables at the top of `root`. A ``.txt`` file counts if it is named as a split."""
    return [
        path
        for path in files
        if len(path.parts) == len(root.parts) + 1
        and (
            path.suffix.lower() in (".csv", ".tsv", *WORKBOOK_SUFFIXES)
            or (path.suffix.lower() == ".txt" and find_split([path.stem]))
        )
    ]


@dataclass
class TableReader:
    """Reads the tables of one data root.

    Attributes:
        lookup: The images of the root.
        classes: The classes to select. Empty selects every class.
        options: The columns that the user selected.
        crop: The name that states the root's crop, or an empty string.
        directory_layout: The labels that the directories give. They apply to a sheet that has no
            label column.
        read_labels: If False, only the sheets that state splits or groups are read, and their
            label columns are ignored.
    """

    lookup: ImageLookup
    classes: Sequence[str]
    options: ColumnOptions
    crop: str
    directory_layout: Layout
    read_labels: bool
    _records: dict[Path, ImageRecord] = field(default_factory=dict)
    _errors: list[str] = field(default_factory=list)

    def read_tables(self, tables: Sequence[Path]) -> Layout | None:
        """Return the layout that `tables` state, or None if no sheet applies."""
        sheets = [sheet for table in tables for sheet in self._read_table(table)]
        if not sheets:
            return None
        if self._errors:
            raise UserError(
                f"Correct or remove these rows of the label table ({len(self._errors)}):\n  "
                + "\n  ".join(self._errors[:_MAX_LISTED_ROWS])
            )
        layout = self._select_records()
        layout.label_origin = ", ".join(
            dict.fromkeys(
                f"{c.label} of {name}" if c.label else self.directory_layout.label_origin
                for name, _, c in sheets
            )
        )
        origins = [
            f"{c.split} of {n}" if c.split else n for n, split, c in sheets if c.split or split
        ]
        layout.split_origin = ", ".join(origins) or layout.split_origin
        return layout

    def _read_table(self, table: Path) -> Iterator[tuple[str, str | None, SheetColumns]]:
        """Read the rows of each applicable sheet, and yield its name, its split and its columns."""
        directory_records = {record.path: record for record in self.directory_layout.records}
        for sheet, rows in read_sheets(table, self.lookup.find_matches).items():
            location = f"{table.name}, sheet {sheet}" if sheet else table.name
            columns = identify_columns(
                rows, location, self.lookup, self.classes, self.options, self.read_labels
            )
            split = find_split([sheet]) or find_split([table.stem])
            if not columns or not (self.read_labels or split or columns.split or columns.group):
                continue
            if not columns.label and not directory_records:
                raise UserError(
                    f"{location} has no column of labels, and the images of {self.lookup.root} are "
                    "not in class directories. Add a 'label' column, or set label_column."
                )
            for number, row in _iterate_data_rows(rows, columns):
                try:
                    self._add_row(row, columns, table, split, directory_records)
                except UserError as error:
                    self._errors.append(f"{location}, row {number}: {error}")
            yield location, split, columns

    def _add_row(
        self,
        row: list[str],
        columns: SheetColumns,
        table: Path,
        split: str | None,
        directory_records: Mapping[Path, ImageRecord],
    ) -> None:
        name, label, split_cell, group, crop, directory = (
            row[column.position] if column else "" for column in columns[2:]
        )
        if split_cell and columns.split and not (split := columns.split.parse_split(split_cell)):
            raise UserError(
                f"'{split_cell}' in {columns.split} is not train, val or test (split_column='none' "
                "ignores the column)"
            )
        hints = [directory, *table.parts[len(self.lookup.root.parts) : -1], split or "", label]
        path = self._find_image(name, list(filter(None, hints)))
        directories = path.parts[len(self.lookup.root.parts) : -1]
        if columns.label:
            label = self._parse_label(name, label, [self.crop, *directories, crop])
            record = ImageRecord(path, label, subdirectories=select_identifying_names(directories))
        elif path in directory_records:
            record = directory_records[path]
        else:
            return
        record = replace(
            record, user_split=split or find_split(directories), user_group=normalize_text(group)
        )
        first = self._records.setdefault(path, record)
        if _get_stated_values(first) != _get_stated_values(record):
            raise UserError(f"'{name}' has another label, split or group in an earlier row")

    def _find_image(self, name: str, hints: Sequence[str]) -> Path:
        paths = self.lookup.filter_matches(name, hints)
        if not paths:
            raise UserError(f"'{name}' matches no image in {self.lookup.root}")
        if len(paths) > 1:
            examples = " and ".join(sorted(map(str, islice(paths, 2))))
            raise UserError(f"'{name}' matches {len(paths)} images, such as {examples}")
        return next(iter(paths))

    def _parse_label(self, name: str, label: str, crops: Sequence[str]) -> str:
        if not label:
            raise UserError(f"'{name}' has no label")
        label = prefix_crop_name(crops, label)
        if match_class(label, self.classes) is None and (
            similar := find_similar_classes(label, self.classes)
        ):
            raise UserError(f"the label '{label}' may or may not mean {' or '.join(similar)}")
        return label

    def _select_records(self) -> Layout:
        layout = Layout(user_splits={r.user_split for r in self._records.values() if r.user_split})
        # Beside class directories, an image without a row keeps its directory's label.
        fallback = Layout() if self.read_labels else self.directory_layout
        records = {record.path: record for record in fallback.records} | self._records
        layout.skipped += fallback.skipped
        unselected: Counter[str] = Counter()
        for path in self.lookup.images:
            if path not in records:
                layout.skipped += [f"{path}: no row gives it a label"] * self.read_labels
            elif self.classes and match_class(records[path].raw_label, self.classes) is None:
                unselected[normalize_class_name(records[path].raw_label)] += 1
            else:
                layout.records.append(records[path])
        layout.user_splits |= {r.user_split for r in layout.records if r.user_split}
        layout.skipped[:0] = [
            f"the label '{label}' (images: {count}): not in classes"
            for label, count in unselected.items()
        ]
        return layout


def _get_stated_values(record: ImageRecord) -> tuple[str, str | None, str]:
    return compute_class_key(record.raw_label), record.user_split, record.user_group


def _iterate_data_rows(rows: Rows, columns: SheetColumns) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with its number, except titles, totals, repeated headers and empty rows."""
    labels = set(columns.label.values) - {""} if columns.label else set()
    for index, row in enumerate(rows):
        name = row[columns.file.position]
        label = row[columns.label.position] if columns.label else ""
        is_caption = index not in columns.data_rows and not (
            label in labels or has_image_suffix(Path(name))
        )
        if (name or label) and not is_caption and row != columns.header:
            yield index + 1, row
