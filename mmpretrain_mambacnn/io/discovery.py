"""File discovery in a directory tree."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..errors import UserError

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".heic", ".heif"}
    | {".avif", ".hif", ".jpe"}
)
_SYSTEM_NAMES = frozenset({"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"})


def find_files(directory: str | Path) -> list[Path]:
    """Return the files under `directory` in sorted order, without hidden and system files.

    Symbolic links are followed. A dangling or circular link is returned as a file, so that the
    caller can report it.
    """
    return list(_walk_directory(Path(directory), frozenset()))


def find_images(directory: str | Path) -> list[Path]:
    """Return the files under `directory` that have an image suffix, in sorted order."""
    return [path for path in find_files(directory) if has_image_suffix(path)]


def has_image_suffix(path: Path) -> bool:
    """Return whether the suffix of `path` is one of `IMAGE_SUFFIXES`, in any case."""
    return path.suffix.lower().strip() in IMAGE_SUFFIXES


def _walk_directory(directory: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    target = Path(os.path.realpath(directory))
    # A link to an ancestor would recurse forever, or pull in the siblings of the data root.
    if any(ancestor.is_relative_to(target) for ancestor in ancestors):
        return
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    except OSError as error:
        raise UserError(f"Cannot list the directory {directory}: {error.strerror}.") from error
    for entry in entries:
        if entry.name.startswith((".", "~$")) or entry.name.lower() in _SYSTEM_NAMES:
            continue
        # Unlike `DirEntry.is_dir`, `os.path.isdir` returns False for a circular link.
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
            yield from _walk_directory(directory / entry.name, ancestors | {target})
        else:
            yield directory / entry.name
