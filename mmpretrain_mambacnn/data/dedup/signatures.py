"""Image signatures (content hash, capture time, thumbnails) and their SQLite cache."""

import hashlib
import logging
import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
from tqdm import tqdm

from ...errors import UserError
from ...io.images import open_image, read_capture_time, shrink_to_square

THUMBNAIL_SIDE = 32
_CACHE_DTYPE = np.dtype(
    [
        ("content_hash", "S32"),
        ("capture_time", "S19"),
        ("gray", np.uint8, (THUMBNAIL_SIDE, THUMBNAIL_SIDE)),
        ("color", np.uint8, (8, 8, 3)),
        ("border", np.uint8, (8, 3)),
    ]
)
_CACHE_FILE = "signatures-2.sqlite"  # Increment the number when a signature changes.
_BORDER_PIXELS = np.array([[0, 0, 0, 16, 16, -1, -1, -1], [0, 16, -1, 0, -1, 0, 16, -1]])
# Below this mean file size, decoding is bound by the GIL and threads do not help.
_MIN_THREADED_FILE_BYTES = 100_000


class Signature(NamedTuple):
    """The data kept from decoding an image once."""

    content_hash: str
    capture_time: str  # EXIF DateTimeOriginal, or empty.
    gray: np.ndarray  # Shape (32, 32).
    color: np.ndarray  # Shape (8, 8, 3).
    border: np.ndarray  # The corners and the midpoints of the sides, shape (8, 3).


BLANK_SIGNATURE = Signature("", "", *np.zeros((), _CACHE_DTYPE).item()[2:])


def get_cache_directory() -> Path:
    """Return ``MAMBACNN_CACHE``, or the platform's cache directory for this package."""
    return Path(os.environ.get("MAMBACNN_CACHE") or platformdirs.user_cache_dir("mambacnn"))


def read_signatures(paths: Sequence[Path]) -> list[Signature | UserError]:
    """Return the signature of each image, or the error that decoding it raised."""
    file_stats = [_read_file_stat(path) for path in paths]
    keys = [(os.fsencode(path), str(stat)) for path, stat in zip(paths, file_stats, strict=True)]
    rows: list[Any] = _read_cache(keys)
    missing = [i for i, row in enumerate(rows) if row is None]
    use_threads = sum(file_stats[i][0] for i in missing) > _MIN_THREADED_FILE_BYTES * len(missing)
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        decoded = (pool.map if use_threads else map)(_decode_image, [paths[i] for i in missing])
        progress = tqdm(missing, "Reading images", delay=2, leave=False, disable=None)
        for i, row in zip(progress, decoded, strict=True):
            rows[i] = row
    with _open_cache() as cache:
        cache.executemany(
            "INSERT OR REPLACE INTO signatures VALUES (?, ?, ?, ?)",
            (
                (*keys[i], rows[i], zlib.crc32(rows[i]))
                for i in missing
                if isinstance(rows[i], bytes)
            ),
        )
    return [_parse_row(row) if isinstance(row, bytes) else row for row in rows]


def stack_thumbnails(signatures: Sequence[Signature]) -> tuple[np.ndarray, np.ndarray]:
    """Return gray thumbnails, shape (num_images, 32, 32), and mean colors, (num_images, 3)."""
    gray = np.array([s.gray for s in signatures], np.uint8).reshape(
        -1, THUMBNAIL_SIDE, THUMBNAIL_SIDE
    )
    return gray, np.array([s.color for s in signatures]).reshape(-1, 64, 3).mean(1).astype(np.uint8)


def _read_file_stat(path: Path) -> tuple[int, int, int]:
    try:
        stat = path.stat()
    except OSError:  # Decoding fails too, and reports the cause.
        return 0, 0, 0
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _decode_image(path: Path) -> bytes | UserError:
    try:
        with open_image(path) as image:
            thumbnail = shrink_to_square(image, THUMBNAIL_SIDE)
            capture_time = read_capture_time(image).encode("ascii", "replace")
            content_hash = hashlib.sha256(path.read_bytes()).hexdigest()[:32]
    except UserError as error:
        return error
    gray, color = np.asarray(thumbnail.convert("L")), np.asarray(thumbnail.reduce(4))
    border = np.asarray(thumbnail)[tuple(_BORDER_PIXELS)]
    return np.array((content_hash, capture_time, gray, color, border), _CACHE_DTYPE).tobytes()


def _parse_row(row: bytes) -> Signature:
    fields: Any = np.frombuffer(row, _CACHE_DTYPE).item()
    content_hash, capture_time, *thumbnails = fields
    return Signature(content_hash.decode(), capture_time.decode(), *thumbnails)


def _read_cache(keys: Sequence[tuple[bytes, str]]) -> list[bytes | None]:
    """Return the cached row of each (path, file stat) key, or None if it is absent or damaged."""
    query = "SELECT signature, checksum FROM signatures WHERE path = ? AND file_stat = ?"
    results: list[Any] = [None] * len(keys)
    with _open_cache() as cache:
        results = [cache.execute(query, key).fetchone() for key in keys]
    return [
        r[0] if r and isinstance(r[0], bytes) and zlib.crc32(r[0]) == r[1] else None
        for r in results
    ]


@contextmanager
def _open_cache() -> Iterator[sqlite3.Connection]:
    """Yield a transaction. A cache error ends the block with a warning instead of an exception."""
    path = get_cache_directory() / _CACHE_FILE
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        cache = _connect_database(path)
    except (OSError, sqlite3.Error) as error:
        _handle_cache_error(path, error)
        cache = _connect_database(":memory:")
    try:
        with closing(cache), cache:
            yield cache
    except sqlite3.Error as error:
        _handle_cache_error(path, error)


def _connect_database(database: str | Path) -> sqlite3.Connection:
    cache = sqlite3.connect(database, timeout=60)
    cache.execute(
        "CREATE TABLE IF NOT EXISTS signatures (path PRIMARY KEY, file_stat, signature, checksum)"
    )
    return cache


def _handle_cache_error(path: Path, error: Exception) -> None:
    logging.getLogger(__name__).warning(
        "Cannot use the cache %s (%s), so the images are decoded again. MAMBACNN_CACHE sets the "
        "cache directory.",
        path,
        error,
    )
    if type(error) is sqlite3.DatabaseError:  # Corruption; a locked or full database is a subclass.
        with suppress(OSError):
            path.unlink()
