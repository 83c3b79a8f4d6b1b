"""The training record: hashes of the training images, which a checkpoint stores.

Format 2 is ``{"version": 2, "runs": [{"images": bytes, "held_out": bytes}, ...]}``, with one entry
for each run that trained the weights. `images` has one `_ROW_DTYPE` row for each training image,
and `held_out` has the content hashes of that run's validation and test images. Format 1 had a
single such entry, with thumbnails in place of perceptual hashes.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import UserError
from ..record import ImageRecord
from ..sources.filenames import parse_filenames
from .perceptual_hash import HASH_BYTES, HASH_SIDE, compute_hashes, match_hashes, shrink_thumbnails
from .sequences import LEAF_WINDOW_SIZE
from .signatures import Signature, read_signatures, stack_thumbnails

TrainingRecord = dict[str, Any]

FORMAT_VERSION = 2
_NAME_FIELDS = [
    ("content_hash", "S6"),
    ("leaf", "S6"),  # This and `series` are hashes, set only for a known source's file names.
    ("series", "S4"),
    ("sequence_number", "<i4"),
]
_ROW_DTYPE = np.dtype([*_NAME_FIELDS, ("perceptual_hash", "u1", HASH_BYTES), ("color", "u1", 3)])
_FORMAT_1_DTYPE = np.dtype([*_NAME_FIELDS, ("gray", "u1", (HASH_SIDE,) * 2), ("color", "u1", 3)])


def create_training_record(
    training: Sequence[ImageRecord], held_out: Sequence[ImageRecord] = ()
) -> TrainingRecord:
    """Describe the `training` images, and list the content hashes of the `held_out` images."""
    held_out_hashes = b"".join(bytes.fromhex(record.content_hash[:12]) for record in held_out)
    return _create_single_run_record(_describe_images(training), held_out_hashes)


def upgrade_training_record(training_record: TrainingRecord) -> TrainingRecord:
    """Return `training_record` in the current format, which has no thumbnails."""
    version = training_record.get("version")
    if version == 1:
        rows = np.frombuffer(training_record["photos"], _FORMAT_1_DTYPE)
        return _create_single_run_record(rows, training_record["held_out"])
    if version != FORMAT_VERSION:
        raise UserError(
            f"The checkpoint's training record has format {version}, and this version reads "
            f"formats 1 to {FORMAT_VERSION}. Upgrade mmpretrain-mambacnn."
        )
    return training_record


def merge_training_records(
    current: TrainingRecord | None, inherited: TrainingRecord | None
) -> TrainingRecord | None:
    """Return the record of a fine-tuned model: its training images and its base model's."""
    runs = [run for r in (current, inherited) if r for run in upgrade_training_record(r)["runs"]]
    unique_runs = [run for index, run in enumerate(runs) if run not in runs[:index]]
    return {"version": FORMAT_VERSION, "runs": unique_runs} if runs else None


def find_training_overlap(
    records: Sequence[ImageRecord], training_record: TrainingRecord
) -> list[bool]:
    """Return whether each image, a near duplicate of it or its leaf is in `training_record`."""
    current, overlaps = _describe_images(records), np.zeros(len(records), bool)
    for run in upgrade_training_record(training_record)["runs"]:
        stored = np.frombuffer(run["images"], _ROW_DTYPE)
        # The run itself compared its held-out images with its training images, on more evidence.
        # That says nothing about the training images of other runs.
        is_new = ~np.isin(current["content_hash"], np.frombuffer(run["held_out"], "S6"))
        overlaps |= np.isin(current["content_hash"], stored["content_hash"])
        overlaps |= (current["leaf"] != b"") & np.isin(current["leaf"], stored["leaf"])
        rows = current[is_new := is_new & ~overlaps]
        overlaps[is_new] = _match_neighbors(rows, stored) | match_hashes(
            rows["gray"], rows["color"], stored["perceptual_hash"], stored["color"]
        )
    return overlaps.tolist()


def create_record_from_paths(paths: Sequence[str | Path]) -> TrainingRecord:
    """Return the training record of image files that are in no manifest."""
    return create_training_record(_read_images(paths))


def find_overlapping_paths(
    paths: Sequence[str | Path], training_record: TrainingRecord
) -> list[bool]:
    """Return `find_training_overlap` for image files that are in no manifest."""
    return find_training_overlap(_read_images(paths), training_record)


def _read_images(paths: Sequence[str | Path]) -> list[ImageRecord]:
    files = [Path(path).absolute() for path in paths]
    filenames = parse_filenames(files, [path.parent.name for path in files])
    records = []
    for path, name, signature in zip(files, filenames, read_signatures(files), strict=True):
        if not isinstance(signature, Signature):
            raise signature
        records.append(
            ImageRecord(
                path, "", content_hash=signature.content_hash, signature=signature, filename=name
            )
        )
    return records


def _describe_images(records: Sequence[ImageRecord]) -> np.ndarray:
    """Return one `_FORMAT_1_DTYPE` row for each image. A lookup needs the thumbnail."""
    rows = np.zeros(len(records), _FORMAT_1_DTYPE)
    gray, rows["color"] = stack_thumbnails([record.signature for record in records])
    rows["gray"] = shrink_thumbnails(gray)
    for row, record in zip(rows, records, strict=True):
        row["content_hash"] = bytes.fromhex(record.content_hash)
        if (name := record.filename).source:
            row["leaf"], row["series"] = _hash_text(name.leaf), _hash_text(name.series)
            row["sequence_number"] = name.sequence_number
    return rows


def _create_single_run_record(descriptions: np.ndarray, held_out: bytes) -> TrainingRecord:
    rows = np.zeros(len(descriptions), _ROW_DTYPE)
    for name in (*dict(_NAME_FIELDS), "color"):
        rows[name] = descriptions[name]
    rows["perceptual_hash"] = compute_hashes(descriptions["gray"])
    held_out = held_out or bytes(6)  # torch's default unpickler refuses an empty `bytes`.
    return {"version": FORMAT_VERSION, "runs": [{"images": rows.tobytes(), "held_out": held_out}]}


def _hash_text(text: str) -> bytes:
    return hashlib.sha256(ascii(text).encode()).digest() if text else b""


def _match_neighbors(current: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """Match adjacent sequence numbers, where either image has no leaf identifier."""
    fields = ["series", "sequence_number", "leaf"]
    has_leaf = {(s, n): bool(leaf) for s, n, leaf in stored[fields].tolist() if s}
    return np.array(
        [
            any(
                (series, neighbor) in has_leaf and not (leaf and has_leaf[series, neighbor])
                for neighbor in range(number - LEAF_WINDOW_SIZE, number + LEAF_WINDOW_SIZE + 1)
            )
            for series, number, leaf in current[fields].tolist()
        ],
        bool,
    )
