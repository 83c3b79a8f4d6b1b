"""The directory of an exported app. Its `app.json` lists each file with a checksum."""

import hashlib
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from ..errors import UserError
from ..io.files import (
    prepare_output_path,
    read_json,
    validate_format_version,
    write_bytes,
    write_json,
)
from .page_files import CONFIG_NAME, MEDIA_TYPES

FORMAT_VERSION = 1
_GENERATOR = "mambacnn export-web"


def validate_app_directory(directory: Path, files: Mapping[str, bytes]) -> None:
    """Raise `UserError` if writing `files` would fail, or replace a file that no export wrote."""
    prepare_output_path(directory / CONFIG_NAME)
    exported_names = _find_exported_files(directory)
    conflicts = [
        name
        for name in sorted({*files, CONFIG_NAME} - set(exported_names))
        if os.path.lexists(directory / name)
        # An identical file remains from an interrupted export.
        and not (name in files and _has_checksum(directory / name, compute_checksum(files[name])))
    ]
    if conflicts:
        raise UserError(
            f"{directory} has files that an export did not write, or that were edited since: "
            f"{', '.join(conflicts)}. Nothing was written. Move them, or use another directory."
        )


def write_app_directory(
    directory: Path, files: Mapping[str, bytes], config: Mapping[str, object]
) -> None:
    """Write `files` and then `app.json`, and delete the files that only an earlier export had."""
    validate_app_directory(directory, files)
    obsolete_names = set(_find_exported_files(directory)) - {*files, CONFIG_NAME}
    entries = {}
    for name, content in files.items():
        write_bytes(directory / name, content)
        media_type = MEDIA_TYPES[Path(name).suffix]
        entries[name] = dict(
            sha256=compute_checksum(content), size=len(content), media_type=media_type
        )
    header = dict(generator=_GENERATOR, format_version=FORMAT_VERSION)
    write_json(directory / CONFIG_NAME, {**header, **config, "files": entries})
    for name in obsolete_names:
        (directory / name).unlink()


def compute_checksum(content: bytes) -> str:
    """Return the hexadecimal SHA-256, which the page verifies after each download."""
    return hashlib.sha256(content).hexdigest()


def _has_checksum(path: Path, checksum: str) -> bool:
    with suppress(OSError):
        return compute_checksum(path.read_bytes()) == checksum
    return False


def _find_exported_files(directory: Path) -> Collection[str]:
    """Return the names of the files that an earlier export wrote and that are unmodified."""
    config = None
    with suppress(UserError):
        config = read_json(directory / CONFIG_NAME)
    if not isinstance(config, dict) or config.get("generator") != _GENERATOR:
        return []
    validate_format_version(directory / CONFIG_NAME, config.get("format_version"), FORMAT_VERSION)
    entries = config.get("files", {})
    return [CONFIG_NAME] + [
        path.name
        for path in directory.iterdir()
        if path.name in entries and _has_checksum(path, entries[path.name]["sha256"])
    ]
