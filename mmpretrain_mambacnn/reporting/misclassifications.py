"""The most confident misclassifications of a test, with thumbnails."""

import io
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..errors import UserError
from ..evaluation.predictions import Predictions
from ..io.images import read_image

_MAX_COUNT, _THUMBNAIL_SIZE = 6, 224


class Misclassification(NamedTuple):
    """One misclassified image. `thumbnail` is a JPEG, or `None` if the file cannot be read."""

    file_name: str
    true_class: str
    predicted_class: str
    confidence: float
    thumbnail: bytes | None


def find_misclassifications(
    predictions: Predictions, classes: Sequence[str]
) -> list[Misclassification]:
    """Return the most confident misclassifications, at most one for each group."""
    confidences = predictions.probabilities.max(1)
    order = np.argsort(-confidences, kind="stable")
    index_by_group: dict[str, int] = {}
    for index in order[~predictions.is_correct[order]]:
        index_by_group.setdefault(predictions.groups[index], index)
    return [
        Misclassification(
            file_name=PureWindowsPath(predictions.paths[index]).name,  # Splits at / and \.
            true_class=classes[predictions.labels[index]],
            predicted_class=classes[predictions.predicted_labels[index]],
            confidence=confidences[index],
            thumbnail=_encode_thumbnail(predictions.paths[index]),
        )
        for index in list(index_by_group.values())[:_MAX_COUNT]
    ]


def _encode_thumbnail(path: str) -> bytes | None:
    """Encode the pixels alone, so that no EXIF or GPS tag is copied."""
    try:
        image = Image.fromarray(read_image(path, _THUMBNAIL_SIZE))
    except UserError:  # The file has moved since the test.
        return None
    image.thumbnail((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=82)
    return buffer.getvalue()
