"""Fit and test the SVM baseline."""

import time
from pathlib import Path
from typing import Any

from ..data.manifest import build_manifest
from ..errors import UserError
from ..evaluation.corruptions import CORRUPTIONS
from ..evaluation.predictions import CLEAN, FIELD
from ..evaluation.svm import evaluate_svm, fit_svms, select_svm
from ..io.files import Paths
from ..io.split_file import SPLIT_NAMES
from ..reporting.summary import Summary, summarize_predictions


def fit_svm_baseline(
    data_root: Paths,
    train_fraction: float = 0.25,
    field_root: str | Path | None = None,
    **manifest_options: Any,
) -> Summary:
    """Fit an SVM, select its penalty on the validation split, and test it under each corruption.

    Args:
        data_root: One image directory or several, split as for the networks.
        train_fraction: The fraction of the training split to use.
        field_root: A directory of field images to test on too.
        **manifest_options: Arguments of `build_manifest`.

    Returns:
        A summary with the same `conditions` as that of a run.
    """
    manifest = build_manifest(data_root, train_fraction=train_fraction, **manifest_options)
    manifest.validate_training_split()
    classes = manifest.classes
    train, val, test = map(manifest.select, SPLIT_NAMES)
    if len(classes) < 2 or not val or not test:
        raise UserError(
            "The SVM needs two classes, validation images and test images.\n"
            + manifest.format_summary()
        )
    records = dict.fromkeys([CLEAN, *CORRUPTIONS], test)
    if field_root:
        field_manifest = build_manifest(field_root, classes=classes)
        records[FIELD] = field_manifest.select("all", manifest.create_training_record())
        if not records[FIELD]:
            raise UserError(f"The SVM is trained on every image of field_root={field_root}.")
    start_time = time.perf_counter()
    candidates = fit_svms(train)
    seconds = time.perf_counter() - start_time
    model = select_svm(candidates, val)
    return dict(
        name="svm_glcm",
        classes=list(classes),
        train_photos=len(train),
        train_images_per_second=len(train) / seconds,
        conditions={
            name: summarize_predictions(evaluate_svm(model, records[name], len(classes), name))
            for name in records
        },
    )
