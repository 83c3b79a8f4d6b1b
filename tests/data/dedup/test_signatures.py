import sqlite3
import struct
from contextlib import closing

import pytest
from drawn_images import (
    draw_image,
    get_file_names,
    isolated_cache,  # noqa: F401
    save_image,
    write_class_images,
)

from mmpretrain_mambacnn.data.dedup import signatures
from mmpretrain_mambacnn.data.manifest import build_manifest
from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.io.images import read_image


@pytest.fixture
def decoded_paths(monkeypatch):
    paths, open_image = [], signatures.open_image
    monkeypatch.setattr(
        signatures, "open_image", lambda path: paths.append(path) or open_image(path)
    )
    return paths


def test_only_new_or_changed_images_are_decoded_again(tmp_path, decoded_paths):
    build_manifest(write_class_images(tmp_path, 2))
    changed = save_image(tmp_path / "healthy/0-0x.jpg", draw_image("other"))
    build_manifest(tmp_path)
    assert decoded_paths[10:] == [changed]


@pytest.mark.parametrize("damage", ["header", "pages", "row"])
def test_damaged_cache_is_rebuilt(tmp_path, decoded_paths, damage):
    expected = build_manifest(write_class_images(tmp_path, 4)).records
    (cache,) = signatures.get_cache_directory().iterdir()
    if damage == "row":
        with closing(sqlite3.connect(cache)) as connection, connection:
            connection.execute("UPDATE signatures SET signature = x'00'")
    else:
        start = 0 if damage == "header" else 4096
        cache.write_bytes(cache.read_bytes()[:start].ljust(cache.stat().st_size, b"\xff"))
    assert build_manifest(tmp_path).records == expected
    assert build_manifest(tmp_path).records == expected
    assert len(decoded_paths) == 2 * 20


def test_unwritable_cache_only_warns(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MAMBACNN_CACHE", str(tmp_path / "file"))
    assert len(build_manifest(write_class_images(tmp_path / "data", 1)).records) == 5
    assert "MAMBACNN_CACHE" in caplog.text


def test_indexing_accepts_exactly_the_files_that_training_decodes(tmp_path):
    # Orientation 6, and YCbCrPositioning stored as a LONG that does not fit a SHORT.
    entries = struct.pack("<HHHIHH", 2, 274, 3, 1, 6, 0) + struct.pack("<HHII", 531, 4, 1, 70000)
    directory = tmp_path / "healthy"
    save_image(directory / "exif.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0" + entries + bytes(4))
    for name, end in {
        "no_end_marker.jpg": -2,
        "cut.jpg": -300,
        "cut.png": -300,
        "empty.jpg": 0,
    }.items():
        path = save_image(directory / name, draw_image(name, 24, 256))
        path.write_bytes(path.read_bytes()[:end])
    manifest = build_manifest(tmp_path, allow_unreadable=True)
    assert get_file_names(manifest.records) == {"exif.jpg", "no_end_marker.jpg"}
    assert [read_image(r.path).shape[0] for r in manifest.records] == [64, 256]
    for path in manifest.unreadable:
        with pytest.raises(UserError):
            read_image(path)
    with pytest.raises(UserError, match=r"(?s)cut\.jpg.*cut\.png.*empty\.jpg"):
        build_manifest(tmp_path)
