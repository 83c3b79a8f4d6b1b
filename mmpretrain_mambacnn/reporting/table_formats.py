"""Encode tables as CSV and LaTeX."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from typing import NamedTuple

from ..evaluation.statistics import Estimate
from ..io.files import escape_spreadsheet_text
from .display_names import format_title

_ESTIMATE_COLUMNS = ("mean", "low", "high", "spread", "seeds", "photos")
_MAX_LATEX_ROWS = 40  # A float cannot break across pages.
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, the line break before it would take these as its options.
        "[": "{[}",
        "*": "{*}",
        "\n": " ",
    }
)


class PValue(float):
    """A table cell that is formatted with significant digits instead of two decimals."""


Cell = str | int | float | Estimate | None
Row = Mapping[str, Cell]  # By column title. Every row of a table has the same titles.


class Table(NamedTuple):
    """The rows of a table, and the caption that explains them."""

    rows: Sequence[Row]
    caption: str


def format_cell(cell: Cell) -> str:
    """Format a cell that is not an `Estimate`, with thousands separators."""
    if isinstance(cell, PValue):
        return "<0.001" if cell < 0.001 else f"{cell:.3f}"
    if isinstance(cell, int | float):
        return f"{cell:,}" if isinstance(cell, int) else f"{cell:,.2f}"
    return "–" if cell is None else str(cell)


def encode_csv(rows: Sequence[Row]) -> bytes:
    """Encode `rows` with one column for each field of an `Estimate`, and a BOM for Excel."""
    estimate_titles = {t for row in rows for t, cell in row.items() if isinstance(cell, Estimate)}
    records = [dict(_flatten_row(row, estimate_titles)) for row in rows]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]))
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().encode("utf-8-sig", "replace")


def encode_latex(tables: Sequence[Table]) -> bytes:
    """Encode booktabs `table` environments, each scaled down if it exceeds the line width."""
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for rows, caption in tables:
        for start in range(0, len(rows), _MAX_LATEX_ROWS):
            chunk = rows[start : start + _MAX_LATEX_ROWS]
            lines += _format_latex_table(chunk, "Continued." if start else caption)
    return "\n".join(lines).encode("utf-8", "replace")


def _flatten_row(row: Row, estimate_titles: set[str]) -> Iterator[tuple[str, Cell]]:
    for title, cell in row.items():
        if title in estimate_titles:
            values = astuple(cell) if isinstance(cell, Estimate) else [None] * 6
            for suffix, value in zip(_ESTIMATE_COLUMNS, values, strict=True):
                yield f"{title} {suffix}", _convert_csv_cell(value)
        else:
            yield title, _convert_csv_cell(cell)


def _convert_csv_cell(cell: Cell) -> Cell:
    if isinstance(cell, PValue):
        return f"{cell:.4g}"
    if isinstance(cell, str):
        return escape_spreadsheet_text(cell)
    return round(cell, 4) if isinstance(cell, float) else cell


def _format_latex_table(rows: Sequence[Row], caption: str) -> list[str]:
    alignment = "".join("l" if isinstance(cell, str) else "r" for cell in rows[0].values())
    header, *body = (
        " & ".join(map(_format_latex_cell, cells)) + r" \\"
        for cells in (map(format_title, rows[0]), *(row.values() for row in rows))
    )
    return [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{caption.translate(_LATEX_ESCAPES)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        header,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
        "",
    ]


def _format_latex_cell(cell: Cell) -> str:
    if not isinstance(cell, Estimate):
        return "--" if cell is None else format_cell(cell).translate(_LATEX_ESCAPES)
    std = "" if cell.std is None else rf" \pm {cell.std:.2f}"
    return rf"${cell.mean:.2f}{std}$ {{\scriptsize $[{cell.low:.2f}, {cell.high:.2f}]$}}"
