"""Compute embeddings, and find the images' labels."""

import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..data.manifest import MANIFEST_OPTIONS, DatasetManifest, build_manifest
from ..engine.stored_model import read_run_config
from ..engine.work_dir import CONFIG_FILE, SPLIT_FILE
from ..errors import UserError
from ..io.feature_file import FeatureFile
from ..models import PixelClassifier
from .inputs import ImageInput, load_batches
from .predictor import Predictor


@torch.no_grad()
def compute_features(
    predictor: Predictor, inputs: Sequence[ImageInput], labels: dict[str, str], batch_size: int
) -> FeatureFile:
    """Compute the input of the head's last layer for each image. Unreadable ones are skipped.

    Args:
        predictor: A predictor of a checkpoint.
        inputs: The images.
        labels: Class names by absolute path.
        batch_size: The number of images in one forward pass.

    Returns:
        The embeddings, in the order of `inputs`.
    """
    model, features, paths = predictor.model, [], []
    if not isinstance(model, PixelClassifier):
        raise UserError("Features need a checkpoint: an ONNX file outputs only predictions.")
    # Without a fixed input size, the images of a batch could differ in shape.
    for batch in load_batches(inputs, predictor.load_image, batch_size if model.input_size else 1):
        for _, error in batch:
            if isinstance(error, UserError):
                warnings.warn(f"Skipped: {error}", stacklevel=1)
        if images := [image for _, image in batch if isinstance(image, np.ndarray)]:
            pixels = model.preprocess_pixels(
                torch.from_numpy(np.stack(images)).to(predictor.device)
            )
            embeddings = model.classifier.head.pre_logits(model.classifier.extract_feat(pixels))
            features.append(embeddings.flatten(1).float().cpu().numpy())
            paths += [item.name for item, image in batch if isinstance(image, np.ndarray)]
    if not paths:
        raise UserError("There is no readable image to compute features for.")
    names = [labels.get(os.path.abspath(path), "") for path in paths]
    return FeatureFile(np.concatenate(features), paths, names, list(predictor.classes))


def read_test_labels(work_dir: Path) -> dict[str, str]:
    """Return the class name of each image in a run's test split, by absolute path."""
    dataset = read_run_config(work_dir / CONFIG_FILE).get("test_dataloader", {})
    while "dataset" in dataset:  # The dataloader, then any dataset wrappers.
        dataset = dataset["dataset"]
    if "data_root" not in dataset or not (work_dir / SPLIT_FILE).is_file():
        raise UserError(f"The run {work_dir} has no saved test split. Name the images in `paths`.")
    options = {key: value for key, value in dataset.items() if key in MANIFEST_OPTIONS}
    options.update(split_file=work_dir / SPLIT_FILE, unknown_root=())
    return _map_labels(build_manifest(**options), "test")


def read_directory_labels(directories: Iterable[Path], options: dict[str, Any]) -> dict[str, str]:
    """Return class names by absolute path, read as training reads them.

    A directory that has no labels causes a warning, unless `build_manifest` gets `options`.
    """
    defaults: dict[str, Any] = dict(classes="all", allow_unreadable=True)
    if options:
        return _map_labels(build_manifest(list(directories), **defaults | options))
    labels: dict[str, str] = {}
    for directory in directories:
        try:
            labels |= _map_labels(build_manifest(directory, **defaults))
        except UserError as error:
            warnings.warn(f"The images in {directory} get no labels. {error}", stacklevel=1)
    return labels


def _map_labels(manifest: DatasetManifest, split: str | None = None) -> dict[str, str]:
    records = manifest.select(split) if split else manifest.records
    return {os.path.abspath(record.path): manifest.classes[record.label] for record in records}
