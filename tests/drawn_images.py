"""Generated test images, and helpers shared by the data tests."""

import zlib

import numpy as np
import pytest
from PIL import Image

from mmpretrain_mambacnn.data.labels.classes import CLASSES


@pytest.fixture(autouse=True)
def isolated_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MAMBACNN_CACHE", str(tmp_path_factory.mktemp("cache")))


def draw_image(seed, resolution=7, size=64):
    """Return a smooth random image that is determined by `seed`."""
    rng = np.random.default_rng(zlib.crc32(str(seed).encode()))
    noise = Image.fromarray(rng.integers(0, 256, (resolution, resolution, 3), dtype=np.uint8))
    return noise.resize((size, size), Image.Resampling.BICUBIC)


def draw_frame(clip, frame_index):
    """Return a frame of a clip that pans too fast for its frames to be near duplicates."""
    offset = 4 * frame_index
    return draw_image(clip, 24, 160).crop((offset, offset // 2, offset + 96, offset // 2 + 96))


def save_image(path, image=None, **options):
    """Write `image`, or an image seeded by the last three components of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or draw_image(path.parts[-3:])).save(path, **options)
    return path


def write_class_images(root, count, directories=CLASSES, tag=""):
    """Write `count` images in each directory, named `<index of directory>-<tag><number>x.jpg`."""
    for label, directory in enumerate(directories):
        for number in range(count):
            name = f"{label}-{tag}{number}x.jpg"
            save_image(root / directory / name, draw_image(name))
    return root


def get_splits_by_name(manifest):
    return {r.path.name: r.split for r in manifest.records if not r.left_out}


def get_classes_by_name(manifest):
    return {record.path.name: manifest.classes[record.label] for record in manifest.records}


def get_file_names(records):
    return {record.path.name for record in records}
