"""Atomic file writes, and helpers that the stored formats share."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import UserError

Paths = str | Path | Sequence[str | Path]


def expand_user_path(path: str | Path) -> Path:
    """Expand `~`. `Path.expanduser` would raise on a name such as `~typo`."""
    return Path(os.path.expanduser(path))


def to_path_list(paths: Paths | None) -> list[Path]:
    """Convert a path, a sequence of paths or None to a list of paths, with `~` expanded."""
    return [
        expand_user_path(p) for p in ([paths] if isinstance(paths, str | Path) else paths or ())
    ]


def prepare_output_path(path: str | Path) -> Path:
    """Create the parent directory of `path`, and raise `UserError` if `path` is not writable."""
    path = expand_user_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError) as error:
        raise UserError(f"Cannot write {path}: {path.parent} is not a directory.") from error
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error
    if path.is_dir():
        raise UserError(f"Cannot write {path}: it is a directory.")
    if not os.access(path.parent, os.W_OK):
        raise UserError(f"Cannot write {path}: its directory is read-only.")
    return path


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block exits without an exception."""
    path = prepare_output_path(path)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if os.path.lexists(temporary_path):
            temporary_path.unlink()


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with atomic_write(path) as file:
        file.write(content)


def write_json(path: Path, document: object, indent: int | None = 1) -> None:
    write_bytes(path, f"{json.dumps(document, indent=indent)}\n".encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}.") from error


def validate_format_version(source: str | Path, version: object, supported: int) -> None:
    if version != supported:
        raise UserError(
            f"{source} has format {version}, and this version reads format {supported}. "
            "Upgrade mmpretrain-mambacnn."
        )


def escape_spreadsheet_text(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def compute_file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
