"""Write predictions to a stream or a file, as a table, JSON Lines, CSV or XLSX."""

import codecs
import csv
import io
import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import IO

from ..errors import UserError
from ..io.files import atomic_write, escape_spreadsheet_text, prepare_output_path, write_bytes
from ..io.terminal import format_table
from .prediction import Prediction
from .sheet import (
    Cell,
    Row,
    build_rows,
    build_summary,
    rank_uncertain_predictions,
    read_image_fields,
)

STREAM_FORMATS = ("table", "jsonl", "csv")
FILE_SUFFIXES = (".csv", ".jsonl", ".xlsx")
_MAX_XLSX_ROWS = 2**20


def write_stream(
    predictions: Iterable[Prediction],
    classes: Sequence[str],
    stream: IO[str],
    stream_format: str,
    gps: bool,
) -> None:
    """Write each prediction as soon as it is available, in one of `STREAM_FORMATS`."""
    if stream_format == "table":
        _write_table(predictions, classes, stream)
    elif stream_format == "csv":
        _write_csv(build_rows(predictions, classes, gps), stream)
    else:
        for prediction in predictions:
            fields = read_image_fields(prediction, gps) if gps else {}
            _write_json_line(prediction.as_record() | fields, stream)


def prepare_results_path(path: str | Path) -> Path:
    """Check, before any image is classified, that `write_file` can write `path`."""
    if Path(path).suffix.lower() not in FILE_SUFFIXES:
        raise UserError(f"The output file must end in {', '.join(FILE_SUFFIXES)}; got {path}.")
    return prepare_output_path(path)


def write_file(
    predictions: Sequence[Prediction], classes: Sequence[str], path: Path, gps: bool
) -> None:
    """Write the format that the suffix of `path` names. A CSV's summary is a second file."""
    rows, summary = build_rows(predictions, classes, gps), build_summary(predictions, classes)
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        write_bytes(path, _encode_workbook({"Images": list(rows), "Summary": summary}))
    elif suffix == ".csv":
        for target, table in ((path, rows), (path.with_suffix(".summary.csv"), summary)):
            with atomic_write(target) as file:
                _write_csv(table, codecs.getwriter("utf-8")(file, "backslashreplace"))
    else:
        with atomic_write(path) as file:
            stream = codecs.getwriter("utf-8")(file)
            for prediction, rank in zip(
                predictions, rank_uncertain_predictions(predictions), strict=True
            ):
                fields = dict(confidence=prediction.confidence, review_rank=rank)
                record = prediction.as_record() | fields | read_image_fields(prediction, gps)
                _write_json_line(record, stream)


def format_summary(predictions: Iterable[Prediction], classes: Sequence[str]) -> str:
    """Return the summary as a terminal table, without the columns that are all zero."""
    header, *rows = build_summary(predictions, classes)
    indices = [index for index, total in enumerate(rows[-1]) if total]
    return format_table(
        [str(header[index]) for index in indices],
        ([_escape_control_characters(str(row[index])) for index in indices] for row in rows),
    )


def _write_table(
    predictions: Iterable[Prediction], classes: Sequence[str], stream: IO[str]
) -> None:
    # Rows are streamed, so the column widths are fixed in advance and rich is not used.
    width = max(map(len, [*classes, "diagnosis"]))
    print(f"{'diagnosis':<{width}}  confidence  image", file=stream)
    advice = {}
    for prediction in predictions:
        # The status replaces the label wherever the label is not a diagnosis.
        name, confidence, notes = prediction.status.upper(), "-", []
        if prediction.status == "ok":
            name, confidence = str(prediction.label), f"{prediction.confidence:.1%}"
            notes += [f"evidence: {prediction.evidence_location}"] * bool(prediction.evidence_box)
            notes += [f"look-alike: {prediction.look_alike}"] * bool(prediction.look_alike)
        elif prediction.status == "uncertain":
            reason = (prediction.reason or "").replace("_", " ")
            advice[reason] = prediction.message
            notes += [reason] * bool(reason)
        subject = prediction.message if prediction.status == "error" else prediction.path
        line = f"{name:<{width}}  {confidence:>10}  {subject}"
        line += f"  ({'; '.join(notes)})" if notes else ""
        print(_escape_control_characters(line), file=stream)
    if advice:
        print("\nUNCERTAIN is not a diagnosis.", file=stream)
    for reason, message in advice.items():
        print(f"{reason.capitalize()}: {message}" if reason else message, file=stream)


def _escape_control_characters(text: str) -> str:
    """Keep a file name from starting a row, or from sending codes to the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _write_json_line(record: dict[str, object], stream: IO[str] | codecs.StreamWriter) -> None:
    fields = {key: value for key, value in record.items() if value is not None}
    stream.write(json.dumps(fields, allow_nan=False, default=datetime.isoformat) + "\n")


def _write_csv(rows: Iterable[Row], stream: IO[str] | codecs.StreamWriter) -> None:
    stream.write("\ufeff")  # Without a byte order mark, Excel reads UTF-8 as the local code page.
    csv.writer(stream).writerows(map(_format_csv_cell, row) for row in rows)


def _format_csv_cell(cell: Cell) -> Cell:
    return escape_spreadsheet_text(cell) if isinstance(cell, str) else cell


def _encode_workbook(sheets: dict[str, list[Row]]) -> memoryview:
    import xlsxwriter

    buffer = io.BytesIO()
    options = dict(in_memory=True, default_date_format="yyyy-mm-dd hh:mm:ss")
    with xlsxwriter.Workbook(buffer, options) as workbook:
        for title, rows in sheets.items():
            if len(rows) > _MAX_XLSX_ROWS:
                raise UserError(f"XLSX holds {_MAX_XLSX_ROWS} rows, not {len(rows)}. Write CSV.")
            sheet = workbook.add_worksheet(title)
            for row_index, row in enumerate(rows):
                for column_index, cell in enumerate(row):
                    if isinstance(cell, str) and cell:
                        # `write` would turn text into formulas and links.
                        sheet.write_string(row_index, column_index, _format_xlsx_text(cell))
                    else:
                        sheet.write(row_index, column_index, cell)
            sheet.set_row(0, None, workbook.add_format({"bold": True}))
            sheet.freeze_panes(1, 1)
            sheet.autofilter(0, 0, len(rows) - 1, len(rows[0]) - 1)
            for column_index, cells in enumerate(zip(*rows, strict=True)):
                width = max(len(str(cell)) for cell in cells) + 3
                sheet.set_column(column_index, column_index, min(width, 60))
    return buffer.getbuffer()


def _format_xlsx_text(text: str) -> str:
    # A file name may be invalid Unicode, and XlsxWriter copies `<r>...</r>` into the file as XML.
    text = text.encode(errors="backslashreplace").decode()
    return f"'{text}" if text.startswith("<r>") else text
