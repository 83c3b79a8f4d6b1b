"""A training set that mixes lab images, field images and negatives."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from mmpretrain.registry import DATASETS

from ..data.labels.classes import match_class
from ..data.synthetic.effects import create_rng
from ..data.synthetic.no_leaf import draw_no_leaf_image
from .dataset import TomatoLeafDataset, create_item
from .transforms.basic import set_image

_NUM_DISTRACTORS = 3


@DATASETS.register_module()
class MixedLeafDataset(TomatoLeafDataset):
    """`TomatoLeafDataset` with repeats, the manifest's negatives and the inputs of `ComposeScene`.

    Negatives have the label after the last class, so the head needs `unknown_output=True`. The item
    of a lab image has ``distractor_paths``, and ``background_path`` if there are field negatives.

    Args:
        repeats: The number of times that a lab image and a field image occur in an epoch.
        unknown_repeats: As `repeats`, for the negatives.
        no_leaf: The number of generated images without a leaf in an epoch.
        **options: Keyword arguments of `TomatoLeafDataset`, such as `unknown_root`.
    """

    def __init__(
        self,
        repeats: Sequence[int] = (1, 1),
        unknown_repeats: Sequence[int] = (1, 1),
        no_leaf: int = 0,
        **options: Any,
    ) -> None:
        self.repeats, self.unknown_repeats, self.no_leaf = repeats, unknown_repeats, no_leaf
        super().__init__(**options)

    def load_data_list(self) -> list[dict[str, Any]]:
        """Return the repeated items of the split and of the negatives, then the no-leaf items."""
        negatives = self.manifest.negatives
        self._lab_paths = defaultdict(list)
        for record in (r for r in (*self.records, *negatives) if r.is_lab_image):
            self._lab_paths[record.label].append(str(record.path))
        self._background_paths = [str(r.path) for r in negatives if not r.is_lab_image]
        return [
            create_item(record)
            for records, repeats in (
                (self.records, self.repeats),
                (negatives, self.unknown_repeats),
            )
            for record in records
            for _ in range(repeats[0 if record.is_lab_image else 1])
        ] + [dict(gt_label=len(self.manifest.classes), is_lab_image=False)] * self.no_leaf

    def prepare_data(self, idx: int) -> Any:
        """Generate the image or sample the scene inputs of item `idx`, and run the pipeline."""
        item, rng = self.get_data_info(idx), create_rng()
        if "img_path" not in item:
            set_image(item, draw_no_leaf_image(rng))
        elif item["is_lab_image"]:
            # A diseased plant also has healthy leaves, and keeps the label of its disease.
            healthy = match_class("healthy", self.manifest.classes)
            labels: list[Any] = [
                item["gt_label"],
                healthy if healthy in self._lab_paths else item["gt_label"],
            ]
            pools = [self._lab_paths[label] for label in rng.choice(labels, _NUM_DISTRACTORS)]
            item["distractor_paths"] = [pool[rng.integers(len(pool))] for pool in pools]
            if paths := self._background_paths:
                item["background_path"] = paths[rng.integers(len(paths))]
        return self.pipeline(item)
