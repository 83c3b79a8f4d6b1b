"""The rows of a results sheet, and its summary by directory and class."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime

from ..errors import UserError
from ..io.images import open_image, read_capture_datetime, read_gps_position
from .prediction import Prediction

Cell = str | int | float | datetime | None
Row = Sequence[Cell]

_HEALTHY_CLASS = "healthy"
_LEADING_COLUMNS = ("path", "status", "diagnosis", "confidence", "directory", "capture_time")
_DETAIL_COLUMNS = ("reason", "review_rank", "look_alike", "evidence")
_GPS_COLUMNS = ("latitude", "longitude")


def get_directory(prediction: Prediction) -> str:
    return os.path.dirname(prediction.path) or "."


def read_image_fields(prediction: Prediction, gps: bool) -> dict[str, Cell]:
    """Return `directory`, and the EXIF fields that the image file has. Positions need `gps`."""
    fields: dict[str, Cell] = dict(directory=get_directory(prediction))
    if os.path.isfile(prediction.path):
        with suppress(UserError), open_image(prediction.path) as image:
            fields["capture_time"] = read_capture_datetime(image)
            if gps and (position := read_gps_position(image)):
                fields |= zip(_GPS_COLUMNS, (round(value, 6) for value in position), strict=True)
    return fields


def rank_uncertain_predictions(predictions: Sequence[Prediction]) -> list[int | None]:
    """Rank uncertain predictions from 1, by descending probability of any disease."""
    scores = {
        index: sum(p for name, p in prediction.probabilities.items() if name != _HEALTHY_CLASS)
        for index, prediction in enumerate(predictions)
        if prediction.status == "uncertain"
    }
    order = sorted(scores, key=scores.__getitem__, reverse=True)
    ranks = {index: rank for rank, index in enumerate(order, 1)}
    return [ranks.get(index) for index in range(len(predictions))]


def build_rows(
    predictions: Iterable[Prediction], classes: Sequence[str], gps: bool
) -> Iterator[Row]:
    """Yield a header, then a row for each prediction. Only `ok` rows name or score a class.

    Ranking needs all predictions, so only a `Sequence` gets the column `review_rank`.
    """
    columns = [*_LEADING_COLUMNS, *_DETAIL_COLUMNS, *(_GPS_COLUMNS if gps else ())]
    ranks = rank_uncertain_predictions(predictions) if isinstance(predictions, Sequence) else None
    if ranks is None:
        columns.remove("review_rank")
    yield [*columns, *classes, "message"]
    for index, prediction in enumerate(predictions):
        fields = read_image_fields(prediction, gps)
        fields.update(path=prediction.path, status=prediction.status, reason=prediction.reason)
        fields["review_rank"] = ranks[index] if ranks else None
        scores: list[Cell] = [None] * len(classes)
        if prediction.confidence is not None:
            fields.update(diagnosis=prediction.label, confidence=round(prediction.confidence, 4))
            fields.update(look_alike=prediction.look_alike, evidence=prediction.evidence_location)
            scores = [round(prediction.probabilities[name], 4) for name in classes]
        notes = [prediction.message, "Trained on synthetic leaves." * prediction.synthetic]
        yield [*map(fields.get, columns), *scores, " ".join(filter(None, notes))]


def build_summary(predictions: Iterable[Prediction], classes: Sequence[str]) -> list[Row]:
    """Return a header, the image counts of each directory by class and status, and their total."""
    counts: defaultdict[str, Counter[int]] = defaultdict(Counter)
    columns = [*classes, "uncertain", "error"]
    for prediction in predictions:
        # By index, because a class may be named like a status.
        if prediction.status == "ok":
            column_index = classes.index(prediction.label)
        else:
            column_index = columns.index(prediction.status, len(classes))
        counts[get_directory(prediction)][column_index] += 1
    groups = [*counts.items(), ("(all)", sum(counts.values(), Counter[int]()))]
    rows: list[Row] = [["directory", "images", *columns]]
    for name, count in groups:
        rows.append([name, count.total(), *(count[index] for index in range(len(columns)))])
    return rows
