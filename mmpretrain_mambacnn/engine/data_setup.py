"""Resolve dataset configs into manifests, each once."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict
from mmpretrain.registry import DATASETS

from ..data.labels.classes import match_class
from ..data.manifest import MANIFEST_OPTIONS, DatasetManifest, build_manifest
from ..data.sources.download import download_dataset
from ..datasets import CLASSES, TomatoLeafDataset
from ..errors import UserError
from ..io.checkpoint import get_checkpoint_classes, read_checkpoint
from ..io.files import to_path_list
from .stock_datasets import read_class_names
from .work_dir import LAST_CHECKPOINT

DATALOADER_KEYS = ("train_dataloader", "val_dataloader", "test_dataloader")
# The paths in the config of a `TomatoLeafDataset`, and in that of any dataset.
LEAF_PATH_KEYS = ("data_root", "unknown_root", "test_root", "labels", "split_file")
PATH_KEYS = (*LEAF_PATH_KEYS, "ann_file", "data_prefix")
# A head of these sizes may be inherited from a packaged config, so it follows the data.
_PACKAGED_CLASS_COUNTS = (None, 5, 11)
# These manifest options don't change the validation and test splits.
_TRAINING_OPTIONS = {"train_fraction", "held_out"} | {k for k in MANIFEST_OPTIONS if "unknown" in k}


def is_leaf_dataset(dataset: ConfigDict) -> bool:
    """Return whether `dataset` configures a `TomatoLeafDataset` or a subclass."""
    dataset_class = DATASETS.get(dataset.type) if isinstance(dataset.type, str) else dataset.type
    return isinstance(dataset_class, type) and issubclass(dataset_class, TomatoLeafDataset)


def find_datasets(dataset: Any) -> Iterator[Any]:
    """Yield the innermost datasets of a dataset or of its config, through any wrappers."""
    children = (
        [dataset.dataset] if hasattr(dataset, "dataset") else getattr(dataset, "datasets", [])
    )
    for child in children:
        yield from find_datasets(child)
    if not children:
        yield dataset


def find_dataset_configs(cfg: Config) -> Iterator[ConfigDict]:
    """Yield the innermost dataset configs of the train, validation and test dataloaders."""
    for loader in filter(None, map(cfg.get, DATALOADER_KEYS)):
        yield from find_datasets(loader.dataset)


def get_classifier_config(cfg: Config) -> ConfigDict:
    """Return `cfg.model`, or the classifier inside it if test-time augmentation wraps it."""
    return cfg.model.get("module", cfg.model)


def make_paths_absolute(cfg: Config) -> None:
    """Make the data paths of `cfg` independent of the current directory, in place."""
    for dataset in find_dataset_configs(cfg):
        if not is_leaf_dataset(dataset):  # Its other paths are relative to `data_root`.
            dataset.data_root = os.path.abspath(dataset.get("data_root") or "")
            continue
        for key in filter(dataset.get, LEAF_PATH_KEYS):
            paths = [os.path.abspath(path) for path in to_path_list(dataset[key])]
            dataset[key] = paths if isinstance(dataset[key], list | tuple) else paths[0]


def list_data_roots(dataset: ConfigDict) -> list[Path]:
    """Return every image directory that the config `dataset` names."""
    return [p for key in LEAF_PATH_KEYS[:3] for p in to_path_list(dataset.get(key) or ())]


class DataResolver:
    """Builds one `DatasetManifest` for each distinct set of manifest options.

    Args:
        downloads: The directory of each public dataset, by name. A missing one is downloaded if a
            dataset reads it.
    """

    def __init__(self, downloads: Mapping[str, str]) -> None:
        self.downloads = downloads
        self._manifests: list[tuple[dict, DatasetManifest]] = []

    def get_manifest(self, dataset: ConfigDict) -> DatasetManifest:
        """Return the manifest of the config `dataset`, building it on first use."""
        options = {k: v for k, v in dataset.items() if k in MANIFEST_OPTIONS and v is not None}
        ignored = _TRAINING_OPTIONS if dataset.get("split") in ("val", "test") else ()
        for cached, manifest in self._manifests:
            if all(cached.get(k) == options.get(k) for k in MANIFEST_OPTIONS.difference(ignored)):
                return manifest
        # Every rank downloads, under a file lock: a barrier could exceed NCCL's timeout.
        for name, directory in self.downloads.items():
            roots = (root.absolute() for root in list_data_roots(dataset))
            if any(root.is_relative_to(Path(directory).absolute()) for root in roots):
                download_dataset(name, Path(directory))
        manifest = build_manifest(**options)
        self._manifests.append((dict(options, classes=list(manifest.classes)), manifest))
        return manifest

    def resolve_classes(self, cfg: Config) -> None:
        """Give every dataset of `cfg` its class names, and size the head to match, in place."""
        model = get_classifier_config(cfg)
        if not model.get("head"):
            raise UserError("model.head is missing. Use an ImageClassifier with a head.")
        if not (datasets := list(find_dataset_configs(cfg))):
            return
        classes, stated_count = self._find_classes(cfg, datasets[0]), model.head.get("num_classes")
        if stated_count not in (*_PACKAGED_CLASS_COUNTS, len(classes)):
            raise UserError(
                f"model.head.num_classes is {stated_count}, and the data has {len(classes)} "
                f"classes: {', '.join(classes)}. Set the dataset's classes, or remove num_classes."
            )
        for dataset in datasets:
            if dataset.get("classes") in (None, "all", "extend"):
                dataset.classes = classes
        model.head.num_classes = len(classes)
        if "class_names" in model.head:
            model.head.class_names = classes
        for preprocessor in (cfg.get("data_preprocessor"), model.get("data_preprocessor")):
            if preprocessor and "num_classes" in preprocessor:
                preprocessor.num_classes = len(classes) + model.head.get("unknown_output", False)

    def _find_classes(self, cfg: Config, dataset: ConfigDict) -> list[str]:
        if not is_leaf_dataset(dataset):
            head = get_classifier_config(cfg).head
            is_test = cfg.get("load_from") and not cfg.get("train_dataloader")
            stored = get_checkpoint_classes(read_checkpoint(cfg.load_from)) if is_test else ()
            return read_class_names(dataset, head.get("num_classes") or 0, stored)
        classes = (
            dataset.get("classes") or (dataset.get("metainfo") or {}).get("classes") or CLASSES
        )
        if not isinstance(classes, str):
            return list(classes)
        if classes not in ("all", "extend"):
            raise UserError(f"classes must be a list of names, 'all' or 'extend', got {classes!r}.")
        known: tuple[str, ...] = ()
        if classes == "extend":
            path = Path(cfg.work_dir, LAST_CHECKPOINT) if cfg.get("resume") else None
            if not (source := cfg.get("load_from") or path):
                raise UserError("classes='extend' needs load_from, whose classes it extends.")
            known = get_checkpoint_classes(read_checkpoint(source))
        found = self.get_manifest(ConfigDict(dataset, classes="all")).classes
        return [*known, *(name for name in found if match_class(name, known) is None)]
