"""Class names and label checks for upstream's datasets, such as `CustomDataset`."""

from collections.abc import Sequence

from mmengine.config import ConfigDict
from mmpretrain.datasets import BaseDataset
from mmpretrain.registry import DATASETS

from ..errors import UserError


def build_dataset_without_pipeline(dataset: ConfigDict) -> BaseDataset:
    """Build the config `dataset` for its paths and labels only."""
    return DATASETS.build({**dataset, "pipeline": [], "lazy_init": False})


def read_class_names(
    dataset: ConfigDict, min_count: int, default_names: Sequence[str]
) -> list[str]:
    """Return the class names of the config `dataset`.

    Args:
        dataset: The config of a stock dataset.
        min_count: Classes without names are numbered from 0, and are at least this many.
        default_names: If not empty, they replace those numbers.
    """
    names = (dataset.get("metainfo") or {}).get("classes") or dataset.get("classes")
    if names and not isinstance(names, str):  # A string is the path of a file of names.
        return list(names)
    built = build_dataset_without_pipeline(dataset)
    numbers = range(max(min_count, int(built.get_gt_labels().max()) + 1))
    return list(built.CLASSES or default_names or map(str, numbers))


def validate_labels(dataset: BaseDataset, classes: Sequence[str], key: str) -> None:
    """Raise `UserError` unless each label of `dataset`, the config's `key`, indexes `classes`."""
    for name, index in getattr(dataset, "folder_to_idx", {}).items():
        if name in classes and classes.index(name) != index:
            raise UserError(
                f"{key} labels its directories by sorted position, so {name} has the label "
                f"{index}, which does not match classes={list(classes)}. Give every split the same "
                "directories and list classes in sorted order, or use TomatoLeafDataset."
            )
    labels = dataset.get_gt_labels()
    if labels.min() < 0 or labels.max() >= len(classes):
        raise UserError(
            f"{key} has labels from {labels.min()} to {labels.max()}, and there are "
            f"{len(classes)} classes. Labels start at 0; set classes or model.head.num_classes."
        )
