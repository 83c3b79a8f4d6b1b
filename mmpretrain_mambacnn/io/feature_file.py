"""The format of the embeddings that `mambacnn features` writes: an `.npz` file without pickles."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import UserError
from .files import atomic_write, validate_format_version

FORMAT_VERSION = 1
FEATURE_FILE_NAME = "features.npz"


@dataclass(frozen=True)
class FeatureFile:
    """The embeddings of a set of images. Each field is one array of the file.

    Attributes:
        features: float32 of shape (image_count, feature_count).
        paths: Each image's path.
        labels: Each image's true class name, or an empty string if it has none.
        classes: The model's class names.
    """

    features: np.ndarray
    paths: list[str]
    labels: list[str]
    classes: list[str]


def write_feature_file(path: Path, feature_file: FeatureFile) -> None:
    """Write `feature_file` to `path` atomically."""
    with atomic_write(path) as file:
        np.savez(file, format_version=FORMAT_VERSION, **vars(feature_file))


def read_feature_file(path: str | Path) -> FeatureFile:
    """Read a feature file, or raise `UserError` if it is damaged or has a newer format."""
    try:
        with np.load(path, allow_pickle=False) as arrays:
            validate_format_version(path, arrays["format_version"].tolist(), FORMAT_VERSION)
            names = (arrays[key].astype(str).tolist() for key in ("paths", "labels", "classes"))
            result = FeatureFile(arrays["features"].astype(np.float32), *names)
        image_count, _ = result.features.shape
        if not image_count == len(result.paths) == len(result.labels):
            raise ValueError("features, paths and labels differ in length")
    except (
        *(OSError, ValueError, KeyError, TypeError, EOFError),
        *(zipfile.BadZipFile, zlib.error),
    ) as error:
        raise UserError(f"Cannot read {path} as a file of mambacnn features: {error}") from error
    return result
