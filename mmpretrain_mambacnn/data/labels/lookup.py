"""Lookup of the image that a table cell names."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from .classes import compute_class_key
from .names import find_split

Key = tuple[str, ...]


class ImageLookup:
    """Finds images by the end of their path, in any case, with or without the extension.

    A lookup takes constant time, however often a file name repeats across directories.
    """

    def __init__(self, root: Path, images: Sequence[Path]) -> None:
        self.root, self.images = root, images
        self._by_path: dict[Key, list[Path]] = defaultdict(list)
        self._by_suffix: dict[Key, list[Path]] = defaultdict(list)
        self._by_directory: dict[str, dict[str, set[Path]]] = {}
        for path in images:
            *directories, name = map(normalize_text, path.parts[len(root.parts) :])
            stem = os.path.splitext(name)[0].strip()
            # A spreadsheet converts 007 to 7. The prefix keeps 7.jpg ahead of 007.jpg.
            for key in (name, stem, *([f"/{int(stem)}"] if stem.isdecimal() else [])):
                self._by_path[(*directories, key)].append(path)
                for start in range(1, len(directories) + 1):
                    self._by_suffix[(*directories[start:], key)].append(path)

    def find_matches(self, cell: str) -> list[Path]:
        """Return the images that match `cell` best. Directories above the root may differ."""
        *directories, name = normalize_text(cell).replace("\\", "/").split("/")
        directories = [directory for directory in directories if directory not in ("", ".")]
        for key in ((*directories, name), (*directories, f"/{name}")):
            matches = self._by_path.get(key) or self._by_suffix.get(key)
            for start in range(1, len(key)):
                matches = matches or self._by_path.get(key[start:])
            if matches:
                return matches
        return []

    def filter_matches(self, cell: str, hints: Iterable[str]) -> Collection[Path]:
        """Return the matches of `cell` that are in the directories that `hints` name, if any."""
        matches = self.find_matches(cell)
        if len(matches) < 2:
            return matches
        if cell not in self._by_directory:
            self._by_directory[cell] = defaultdict(set)
            for path in matches:
                for directory in path.parts[len(self.root.parts) : -1]:
                    self._by_directory[cell][_compute_directory_key(directory)].add(path)
        subsets = [self._by_directory[cell].get(_compute_directory_key(hint)) for hint in hints]
        ordered = sorted(filter(None, subsets), key=len)
        return (ordered and set.intersection(*ordered)) or matches


def _compute_directory_key(name: str) -> str:
    return find_split([name]) or compute_class_key(name)


def normalize_text(text: str) -> str:
    """Normalize case and Unicode form. macOS stores accents as separate characters."""
    return unicodedata.normalize("NFKC", text).casefold().strip()
