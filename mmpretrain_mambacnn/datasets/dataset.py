"""The mmpretrain dataset over one split of a `DatasetManifest`."""

from collections.abc import Sequence
from typing import Any

from mmengine.logging import print_log
from mmpretrain.datasets import BaseDataset
from mmpretrain.registry import DATASETS

from ..data.dedup.leakage import TrainingRecord
from ..data.manifest import MANIFEST_OPTIONS, DatasetManifest, ImageRecord, build_manifest
from ..errors import UserError
from ..io.files import Paths

RECORD_META_KEYS = (
    "sample_idx",
    "img_path",
    "root",
    "group",
    "content_hash",
    "source",
    "is_lab_image",
)


@DATASETS.register_module()
class TomatoLeafDataset(BaseDataset):
    """Leaf images, labeled by class name and split by physical leaf.

    An item has ``gt_label`` and the `RECORD_META_KEYS`, which its `DataSample` has as metainfo.

    Args:
        data_root: One or more directories of images.
        split: 'train', 'val', 'test' or 'all'.
        pipeline: The transforms.
        manifest: The resolved data. By default, it is built from `data_root` and `options`.
        known_classes: The classes of the initial checkpoint, which need no training images.
        exclude: A model's training record. Groups that overlap with it are omitted.
        **options: Keyword arguments of `build_manifest` and of mmpretrain's `BaseDataset`.
    """

    def __init__(
        self,
        data_root: Paths = (),
        split: str = "train",
        pipeline: Sequence = (),
        manifest: DatasetManifest | None = None,
        known_classes: Sequence[str] = (),
        exclude: TrainingRecord | None = None,
        **options: Any,
    ) -> None:
        manifest_options = {key: options.pop(key) for key in MANIFEST_OPTIONS & options.keys()}
        if manifest is None:
            manifest = build_manifest(data_root, **manifest_options)
            print_log(f"Data:\n{manifest.format_summary()}", "current")
        if split == "train":
            manifest.validate_training_split(known_classes)
        self.manifest, self.split, self.records = manifest, split, manifest.select(split, exclude)
        if num_excluded := len(manifest.select(split)) - len(self.records):
            print_log(
                f"Left out {num_excluded} images of the '{split}' split: the model was trained on "
                "them, on duplicates of them or on the same leaves.",
                "current",
            )
        if not self.records:
            cause = "the model was trained on all of them" if num_excluded else "too few groups"
            raise UserError(f"The '{split}' split has no usable images: {cause}. Add more images.")
        # Labels are indices into manifest.classes, so the config cannot override the classes.
        metainfo = {**(options.pop("metainfo", None) or {}), "classes": manifest.classes}
        options.setdefault("test_mode", split != "train")
        super().__init__(ann_file="", metainfo=metainfo, pipeline=pipeline, **options)

    def load_data_list(self) -> list[dict[str, Any]]:
        """Return one item for each image of the split."""
        return [create_item(record) for record in self.records]

    def prepare_data(self, idx: int) -> Any:
        """Run the pipeline on item `idx`, and add the item's metadata to its `DataSample`s."""
        item = self.get_data_info(idx)
        metainfo = {key: item[key] for key in RECORD_META_KEYS if key in item}
        result = self.pipeline(item)
        samples = (result or {}).get("data_samples", [])  # A list under test-time augmentation.
        for sample in samples if isinstance(samples, list) else [samples]:
            sample.set_metainfo(metainfo)
        return result

    def extra_repr(self) -> list[str]:
        """Return the split and the roots as lines of `repr`."""
        return [f"Split: \t{self.split}", *(f"Root: \t{root}" for root in self.manifest.roots)]


def create_item(record: ImageRecord) -> dict[str, Any]:
    """Return the pipeline input for `record`."""
    return dict(
        img_path=str(record.path),
        gt_label=record.label,
        root=record.root_index,
        group=record.group,
        content_hash=record.content_hash,
        source=record.source,
        is_lab_image=record.is_lab_image,
    )
