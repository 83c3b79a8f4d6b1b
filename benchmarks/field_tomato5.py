"""Measure a five-class checkpoint on the held-out images of `mambacnn_tomato_field`.

python benchmarks/field_tomato5.py MODEL [--out results/field/NAME.json] [--held-out CLASS ...]
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from field import compute_percentage

from mmpretrain_mambacnn.apis.predictor import Predictor
from mmpretrain_mambacnn.data.labels.classes import match_class
from mmpretrain_mambacnn.data.manifest import ImageRecord, build_manifest
from mmpretrain_mambacnn.data.synthetic.no_leaf import HELD_OUT_IMAGES, crop_sample_image
from mmpretrain_mambacnn.engine.runtime import keep_freed_memory
from mmpretrain_mambacnn.evaluation.corruptions import CORRUPTIONS
from mmpretrain_mambacnn.evaluation.predictions import Predictions
from mmpretrain_mambacnn.evaluation.scores import compute_calibration_error
from mmpretrain_mambacnn.evaluation.statistics import estimate_score
from mmpretrain_mambacnn.io.files import write_json
from mmpretrain_mambacnn.io.images import resize_image

Edit = Callable[[np.ndarray, np.random.Generator], np.ndarray]


class Results(NamedTuple):
    labels: np.ndarray
    probabilities: np.ndarray
    uncertain: np.ndarray
    groups: np.ndarray

    @property
    def is_correct(self) -> np.ndarray:
        return self.probabilities.argmax(1) == self.labels

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities.max(1)

    def select_rows(self, mask: np.ndarray) -> "Results":
        return Results(*(column[mask] for column in self))


def classify_records(
    predictor: Predictor, records: Sequence[ImageRecord], edit: Edit | None = None
) -> Results:
    """Classify `records`. `edit` transforms each BGR image, with a separately seeded generator."""
    results = []
    for start in range(0, len(records), 8):
        images = [predictor.load_image(record.path) for record in records[start : start + 8]]
        if edit:
            rngs = (np.random.default_rng(start + i) for i in range(len(images)))
            images = [edit(p[..., ::-1], next(rngs))[..., ::-1] for p in images]
        results += predictor.classify_images(images, [""] * len(images))
    return Results(
        np.array([record.label for record in records]),
        np.array([list(result.probabilities.values()) for result in results]),
        np.array([result.status == "uncertain" for result in results]),
        np.array([record.group for record in records]),
    )


def compute_lab_accuracy(outputs: Results) -> dict:
    """Return the accuracy, with an interval that resamples leaves and not images."""
    estimate = estimate_score([Predictions(outputs.labels, outputs.probabilities, outputs.groups)])
    return dict(compute_percentage(outputs.is_correct), interval=[estimate.low, estimate.high])


def shrink_into_corner(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shrink `image` to 40% in a corner, on the median color of its border."""
    side = int(0.4 * len(image))
    top, left = rng.choice([0, len(image) - side], 2)
    margins = (top, len(image) - side - top, left, len(image) - side - left)
    color = np.median(image[[0, -1]], (0, 1)).tolist()
    return cv2.copyMakeBorder(
        resize_image(image, side, side), *margins, cv2.BORDER_CONSTANT, value=color
    )


def compute_measures(predictor: Predictor, data: Path, held_out: Sequence[str]) -> dict[str, dict]:
    split = build_manifest([data / "plantvillage", data / "plantdoc"], val_fraction=0.2)
    lab_records = [record for record in split.select("test") if record.root_index == 0]
    test, val = ([p for p in split.select(name) if p.root_index == 1] for name in ("test", "val"))
    lab, field = classify_records(predictor, lab_records), classify_records(predictor, test + val)
    hidden = classify_records(predictor, lab_records, CORRUPTIONS["hidden50"])
    small = classify_records(
        predictor, [p for p in lab_records if p.label][::4], shrink_into_corner
    )
    no_leaf = classify_records(
        predictor, lab_records[:200], lambda x, rng: crop_sample_image(rng, HELD_OUT_IMAGES, len(x))
    )
    field_threshold, lab_threshold = (
        np.quantile(field.confidence, 0.25),
        np.quantile(lab.confidence, 0.05),
    )

    rows = {
        "Field accuracy, test split": compute_percentage(field.is_correct[: len(test)]),
        "Field accuracy, test and validation": compute_percentage(field.is_correct),
        "Lab accuracy": compute_lab_accuracy(lab),
        "Lab accuracy, half hidden": compute_lab_accuracy(hidden),
        "Accuracy of the surest 75% of field photos": compute_percentage(
            field.is_correct[field.confidence >= field_threshold]
        ),
        "Calibration error, lab": dict(
            value=compute_calibration_error(lab.labels, lab.probabilities)
        ),
        "Calibration error, field": dict(
            value=compute_calibration_error(field.labels, field.probabilities)
        ),
        "Lab photos answered": compute_percentage(~lab.uncertain),
        "Field photos answered": compute_percentage(~field.uncertain),
        "Accuracy of the answered field photos": compute_percentage(
            field.is_correct[~field.uncertain]
        ),
        "No leaf: uncertain": compute_percentage(no_leaf.uncertain),
    }
    for name, outputs in {"lab": lab, "small and off-centre": small, "field": field}.items():
        diseased = outputs.select_rows(outputs.labels != 0)
        rows[f"Diseased called healthy, {name}"] = compute_percentage(
            (diseased.probabilities.argmax(1) == 0) & ~diseased.uncertain
        )

    for directory, title, threshold, kept in (
        ("field", "Other crops", field_threshold, "75% of field"),
        ("lab", "Other tomato diseases", lab_threshold, "95% of lab"),
    ):
        others = build_manifest(data / "out-of-scope" / directory, classes="all")
        new = {
            i for i, name in enumerate(others.classes) if match_class(name, held_out) is not None
        }
        # Classes without a crop prefix are tomato conditions, which are omitted in the field.
        crops = ("apple", "bell", "cherry", "corn", "grape", "peach")
        selected = {
            i
            for i, name in enumerate(others.classes)
            if directory == "lab" or name.startswith(crops)
        }
        for kind, records in (
            ("test split", [p for p in others.select("test") if p.label in selected]),
            ("kinds never trained on", [p for p in others.select("all") if p.label in new]),
        ):
            if records:
                outputs = classify_records(predictor, records)
                rows[f"{title}, {kind}: uncertain"] = compute_percentage(outputs.uncertain)
                rows[f"{title}, {kind}: below the surest {kept} photos"] = compute_percentage(
                    outputs.confidence < threshold
                )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument(
        "--held-out", nargs="*", default=[], help="classes of negatives omitted from training"
    )
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--out", type=Path)
    args = parser.parse_args()
    keep_freed_memory()
    rows = compute_measures(
        Predictor(args.model, precision=args.precision), args.data, args.held_out
    )
    for name, row in rows.items():
        print(f"{row['value']:8.3f}  {name}")
    if args.out:
        write_json(args.out, rows)


if __name__ == "__main__":
    main()
