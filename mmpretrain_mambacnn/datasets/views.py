"""A training set of reproducible views, whose features can be cached."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dataset import Compose
from mmpretrain.registry import DATASETS

from ..data.labels.classes import match_class
from .mixed import MixedLeafDataset

POOL_NAMES = ("lab", "field", "unknown")


def get_pool_name(item: dict[str, Any], num_classes: int) -> str:
    """Return the entry of `POOL_NAMES` for an item. Labels from `num_classes` are negatives."""
    if item["gt_label"] >= num_classes:
        return "unknown"
    return "lab" if item["is_lab_image"] else "field"


@dataclass(frozen=True)
class View:
    """A set of transforms, and the training images to which it applies.

    Attributes:
        name: Seeds the selection and the transforms, together with each image's content hash.
        transforms: Configs of transforms, which start by loading the image.
        pools: The entries of `POOL_NAMES` to which the view applies.
        classes: The class names to which it applies. All by default.
        count: The mean number of such views per image. A fraction selects a subset.
        is_wide: Whether the result shows many small leaves, as a whole plant does.
    """

    name: str
    transforms: Sequence[dict]
    pools: Sequence[str] = POOL_NAMES
    classes: Sequence[str] = ()
    count: float = 1.0
    is_wide: bool = False


@DATASETS.register_module()
class MultiViewLeafDataset(MixedLeafDataset):
    """`MixedLeafDataset` with one item for each view of each image.

    A sample has `is_wide` set if its view does, or if the stem of its file name ends in `-wide`.

    Args:
        views: The arguments of each `View`. `pipeline` runs after a view's transforms.
        fixed: Return the same pixels for an item in every epoch, as `FeatureCacheHook` requires.
        cache_size: The number of fixed items that each loader process keeps in memory.
        **options: Keyword arguments of `MixedLeafDataset`.
    """

    def __init__(
        self, views: Sequence[dict], fixed: bool = True, cache_size: int = 0, **options: Any
    ) -> None:
        self.views, self.fixed = [View(**view) for view in views], fixed
        self.cache_size = cache_size
        self._results: dict[int, Any] = {}
        self._transforms = [Compose(view.transforms) for view in self.views]
        pipeline = [self._apply_view, *options.pop("pipeline", ())]
        super().__init__(pipeline=pipeline, **options)

    def load_data_list(self) -> list[dict[str, Any]]:
        """Return the items of `MixedLeafDataset`, once for each of their views."""
        classes, items, generated_count = self.manifest.classes, [], 0
        labels = [{match_class(name, classes) for name in view.classes} for view in self.views]
        for item in super().load_data_list():
            generated_count += "content_hash" not in item
            identifier = item.get("content_hash", generated_count)
            for index, view in enumerate(self.views):
                is_selected = not view.classes or item["gt_label"] in labels[index]
                if is_selected and get_pool_name(item, len(classes)) in view.pools:
                    seed = int(
                        hashlib.sha256(f"{identifier} {view.name}".encode()).hexdigest()[:8], 16
                    )
                    count = int(view.count + seed / 2**32)
                    items += [dict(item, view_index=index, seed=(seed, n)) for n in range(count)]
        return items

    def prepare_data(self, idx: int) -> Any:
        """Run the view's transforms and the pipeline on item `idx`, and set `is_wide`."""
        if idx in self._results:
            return self._results[idx]
        item = self.get_data_info(idx)
        if self.fixed:  # The transforms draw from numpy's global generator.
            state = np.random.get_state()  # noqa: NPY002
            np.random.seed(item["seed"])  # noqa: NPY002
        result = super().prepare_data(idx)
        if self.fixed:
            np.random.set_state(state)  # noqa: NPY002
        is_wide_image = Path(item.get("img_path", "")).stem.endswith("-wide")
        is_wide = is_wide_image or self.views[item["view_index"]].is_wide
        result["data_samples"].set_metainfo(dict(is_wide=is_wide))
        if self.fixed and len(self._results) < self.cache_size:
            self._results[idx] = result
        return result

    def _apply_view(self, results: dict) -> dict:
        return self._transforms[results["view_index"]](results)
