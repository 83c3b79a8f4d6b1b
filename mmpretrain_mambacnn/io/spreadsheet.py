"""CSV files and workbooks, read as rows of text."""

import csv
import io
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from charset_normalizer import from_bytes
from python_calamine import CalamineError, CalamineWorkbook

from ..errors import UserError

Rows = list[list[str]]

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "cp1252"]  # Those that Excel writes.
_DELIMITERS = ",;\t| "
_SAMPLE_LINE_COUNT = 200


def read_sheets(path: Path, is_key: Callable[[str], object]) -> dict[str, Rows]:
    """Read a workbook or a delimited text file.

    Args:
        path: The file. It is a workbook if its suffix is one of `WORKBOOK_SUFFIXES`.
        is_key: Recognizes the cells of the key column. The delimiter of a text file is the one that
            yields the most such cells.

    Returns:
        Rows of equal length, by sheet name. A text file has one sheet with an empty name, or
        none if no line has a key.
    """
    try:
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            with CalamineWorkbook.from_path(path) as workbook:
                has_merges = path.suffix.lower() != ".ods"  # calamine cannot read them from ODS.
                return {
                    name: _read_sheet(workbook, name, has_merges) for name in workbook.sheet_names
                }
        decoded = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=10).best()
    except (OSError, CalamineError) as error:
        raise UserError(f"Cannot read the table {path}: {error}.") from error
    if decoded is None:
        raise UserError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8 CSV.")
    lines = io.StringIO(str(decoded), newline=None).readlines()
    sample = lines[:: len(lines) // _SAMPLE_LINE_COUNT + 1]

    def count_keys(delimiter: str) -> tuple[int, int]:
        # Splitting without quote handling lets an unclosed quote be reported below.
        rows = [[cell.strip(' "\n') for cell in line.split(delimiter)] for line in sample]
        rows = [row for row in rows if any(map(is_key, row))]
        return len(rows), sum(len(row) > 1 for row in rows) * (delimiter != " ")

    delimiter = max(_DELIMITERS, key=count_keys)
    has_keys = count_keys(delimiter)[0] > 0
    return {"": _convert_cells(_parse_lines(path, lines, delimiter))} if has_keys else {}


def _read_sheet(workbook: CalamineWorkbook, name: str, has_merges: bool) -> Rows:
    """Read a sheet. A cell that is merged across rows gives its value to each of them."""
    # The releases of python-calamine for Python 3.10 lack the argument, and always load merges.
    options = {"load_merged_cells": has_merges} if sys.version_info >= (3, 11) else {}
    sheet = workbook.get_sheet_by_name(name, **options)
    rows = _convert_cells(sheet.to_python(skip_empty_area=False))
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _parse_lines(path: Path, lines: Sequence[str], delimiter: str) -> Rows:
    # Strict parsing would reject the spaces that align a delimiter after a closing quote.
    padding = re.compile(f'(?<=") +(?=[{delimiter}\n]|$)')
    stripped = (padding.sub("", line) for line in lines)
    reader = csv.reader(stripped, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line_number = [], 1
    try:
        for row in reader:
            rows.append(row)
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line_number}, has an unclosed quote or text after a closing quote "
            f'({error}). Close the quote, or write a literal one as "".'
        ) from error
    return rows


def _convert_cells(rows: Sequence[Sequence[object]]) -> Rows:
    """Convert cells to text and pad the rows. Workbooks store integers as floats."""
    width = max(map(len, rows), default=0)
    return [
        [str(int(c) if isinstance(c, float) and c.is_integer() else c).strip() for c in row]
        + [""] * (width - len(row))
        for row in rows
    ]
