"""Replace an earlier report's files without overwriting any file of the user's."""

import hashlib
from pathlib import Path

from ..errors import UserError
from ..io.files import read_json, write_bytes, write_json

_MANIFEST_FILE = ".mambacnn-report.json"  # A list of "HASH NAME", one for each written file.


def write_report_files(directory: Path, files: dict[str, bytes]) -> None:
    """Write `files` by name, and delete the earlier report's other unedited files."""
    manifest_path = directory / _MANIFEST_FILE
    stored: list[str] = read_json(manifest_path) if manifest_path.is_file() else []
    names = {*files, *(entry.partition(" ")[2] for entry in stored)}
    try:
        existing = [p for p in directory.iterdir() if p.name in names] if directory.exists() else []
        replaceable = [
            p for p in existing if p.is_file() and _format_entry(p.name, p.read_bytes()) in stored
        ]
    except OSError as error:
        raise UserError(f"Cannot write the report to {directory}: {error.strerror}.") from error
    if conflicts := sorted(p for p in existing if p.name in files and p not in replaceable):
        raise UserError(
            f"{conflicts[0]} is not from an earlier report, or has been edited. Move it, or "
            "choose another output directory."
        )
    entries = [_format_entry(name, content) for name, content in files.items()]
    write_json(manifest_path, stored + entries)  # An interrupted report stays replaceable.
    for name, content in files.items():
        write_bytes(directory / name, content)
    for path in replaceable:
        if path.name not in files:
            path.unlink()
    write_json(manifest_path, entries)


def _format_entry(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:16]} {name}"
