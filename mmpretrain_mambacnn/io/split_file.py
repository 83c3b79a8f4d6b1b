"""The split file format (`split.json`), and the fingerprint of a split."""

import hashlib
import json
import lzma
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError
from .files import validate_format_version, write_json

FORMAT_VERSION = 1
SPLIT_NAMES = ("train", "val", "test")
# The JSON key of each `SplitEntry` field, in field order.
_ENTRY_KEYS = ("root", "path", "class", "part", "left_out", "group", "digest")


class SplitEntry(NamedTuple):
    """One image of a split file. The fields are those of `ImageRecord`."""

    root_index: int
    path: str  # POSIX path, relative to the data root
    class_name: str
    split: str
    left_out: str | None
    group: str
    content_hash: str


@dataclass(frozen=True)
class SplitFile:
    """The stored split of a run."""

    classes: Sequence[str]
    train_fraction: float
    images: Sequence[SplitEntry]
    num_folds: int | None = None  # None unless the run is one fold of a cross-validation.
    fold_index: int = 0

    def select(self, split: str) -> list[SplitEntry]:
        """Return the entries of `split` that are not excluded."""
        return [image for image in self.images if image.split == split and not image.left_out]

    def compute_fingerprint(self, split: str) -> str:
        """Return the fingerprint of the entries of `split` that are not excluded."""
        images = self.select(split)
        return compute_split_fingerprint(split, ((i.content_hash, i.class_name) for i in images))


def compute_split_fingerprint(split: str, images: Iterable[tuple[str, str]]) -> str:
    """Hash a split's (content hash, class name) pairs, in any order. Checkpoints store this."""
    lines = sorted(f"{split} {content_hash} {name!a}" for content_hash, name in images)
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def write_split_file(path: Path, split_file: SplitFile) -> None:
    """Write `split_file` to `path` atomically."""
    document = {
        "format_version": FORMAT_VERSION,
        "classes": split_file.classes,
        "train_fraction": split_file.train_fraction,
        "num_folds": split_file.num_folds,
        "fold_index": split_file.fold_index,
        "photos": [dict(zip(_ENTRY_KEYS, image, strict=True)) for image in split_file.images],
    }
    write_json(path, document)


def read_split_file(path: Path) -> SplitFile:
    """Read a split file, which may be xz-compressed. A damaged or newer one raises `UserError`."""
    try:
        content = path.read_bytes()
        document = json.loads(lzma.decompress(content) if path.suffix == ".xz" else content)
        validate_format_version(path, document["format_version"], FORMAT_VERSION)
        images = [SplitEntry(*(image[key] for key in _ENTRY_KEYS)) for image in document["photos"]]
        folds = document.get("num_folds"), document.get("fold_index", 0)
        return SplitFile(tuple(document["classes"]), document["train_fraction"], images, *folds)
    except (OSError, lzma.LZMAError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"Cannot read the split file {path} ({error!r}). Restore it, or start a new run."
        ) from error
