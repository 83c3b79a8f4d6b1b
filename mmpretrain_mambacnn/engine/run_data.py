"""Bind the datasets of one run to their manifests, and keep training images out of the others."""

import hashlib
import logging
from collections.abc import Sequence
from functools import cached_property, reduce
from pathlib import Path

from mmengine.config import ConfigDict
from mmengine.logging import print_log

from ..data.dedup.leakage import (
    TrainingRecord,
    create_record_from_paths,
    find_overlapping_paths,
    merge_training_records,
)
from ..data.manifest import DatasetManifest
from ..errors import UserError
from .data_setup import DataResolver, find_datasets, is_leaf_dataset
from .stock_datasets import build_dataset_without_pipeline, validate_labels


class RunData:
    """The data of one run. Its `bind_*` methods complete dataset configs in place.

    Args:
        resolver: Provides the manifests.
        classes: The class names, in label order.
        split_file: The saved split to keep, for a resumed or tested run.
        inherited_record: The images that the initial weights were trained on.
    """

    def __init__(
        self,
        resolver: DataResolver,
        classes: Sequence[str],
        split_file: Path | None,
        inherited_record: TrainingRecord | None,
    ) -> None:
        self.resolver, self.classes, self.split_file = resolver, classes, split_file
        self.inherited_record = inherited_record
        self.train_manifests: list[DatasetManifest] = []
        self._records: list[TrainingRecord] = []
        self._stock_samples: list[tuple[str, int]] = []
        self._logged_manifests: list[DatasetManifest] = []

    @cached_property
    def training_record(self) -> TrainingRecord | None:
        """The images that the weights are trained on, in this run or before it."""
        return reduce(merge_training_records, [*self._records, self.inherited_record])

    def bind_training_dataset(self, dataset: ConfigDict, known_classes: Sequence[str]) -> None:
        """Complete the training config `dataset`. `known_classes` need no training images."""
        for inner in find_datasets(dataset):
            if is_leaf_dataset(inner):
                manifest = self._bind_manifest(inner, known_classes=known_classes)
                self.train_manifests.append(manifest)
                if (split := inner.get("split", "train")) == "train":
                    self._records.append(manifest.create_training_record())
                    continue
                paths = [record.path for record in manifest.select(split)]
            else:
                samples = self._list_upstream_samples(inner, "train_dataloader.dataset")
                self._stock_samples += samples
                paths = [Path(path) for path, _ in samples if path]
            if paths:
                self._records.append(create_record_from_paths(paths))

    def bind_evaluation_dataset(self, dataset: ConfigDict, key: str) -> None:
        """Complete the config `dataset`, named `key`, so that it has no training image."""
        for inner in find_datasets(dataset):
            if is_leaf_dataset(inner):
                self._bind_manifest(inner, exclude=self.training_record)
            else:
                self._exclude_stock_samples(inner, key)

    def compute_fingerprints(self) -> dict[str, object]:
        """Return the entries of the recipe that identify the training and validation images."""
        manifests = self.train_manifests
        samples = ascii([(Path(path).name, label) for path, label in self._stock_samples])
        return {
            "data": [m.compute_fingerprint(s) for m in manifests for s in ("train", "val")] or None,
            "negatives": [m.compute_fingerprint("negatives") for m in manifests],
            "annotations": hashlib.sha256(samples.encode()).hexdigest()[:16],
        }

    def _bind_manifest(self, dataset: ConfigDict, **options: object) -> DatasetManifest:
        dataset.split_file = dataset.get("split_file") or self.split_file
        manifest = self.resolver.get_manifest(dataset)
        if list(dataset.get("classes") or self.classes) != list(self.classes):
            raise UserError(
                f"The datasets have different classes: {list(self.classes)} and "
                f"{list(manifest.classes)}. Give every dataloader's dataset the same."
            )
        dataset.update(options, manifest=manifest)
        if manifest not in self._logged_manifests:
            self._logged_manifests.append(manifest)
            print_log(f"Data:\n{manifest.format_summary()}", "current")
        return manifest

    def _exclude_stock_samples(self, dataset: ConfigDict, key: str) -> None:
        paths = [path for path, _ in self._list_upstream_samples(dataset, key)]
        if not (self.training_record and all(paths)):
            return
        overlaps = find_overlapping_paths(paths, self.training_record)
        if all(overlaps):  # The config names the training set on purpose.
            message = f"The model is trained on every image of {key}: its scores are not held out."
            print_log(message, "current", logging.WARNING)
        elif any(overlaps):
            indices = dataset.get("indices")
            indices = indices if isinstance(indices, Sequence) else range(len(paths))
            dataset.indices = [
                i for i, overlap in zip(indices, overlaps, strict=True) if not overlap
            ]
            print_log(
                f"Left out {sum(overlaps)} images of {key}: the model was trained on them, on "
                "duplicates of them or on the same leaves.",
                "current",
            )

    def _list_upstream_samples(self, dataset: ConfigDict, key: str) -> list[tuple[str, int]]:
        built = build_dataset_without_pipeline(dataset)
        validate_labels(built, self.classes, key)
        items = map(built.get_data_info, range(len(built)))
        return [(item.get("img_path", ""), int(item["gt_label"])) for item in items]
