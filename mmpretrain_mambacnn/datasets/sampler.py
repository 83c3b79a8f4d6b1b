"""A sampler that balances classes within lab images, field images and negatives."""

from collections import Counter
from collections.abc import Iterator, Mapping

import torch
from mmengine.dataset import BaseDataset, DefaultSampler
from mmpretrain.registry import DATA_SAMPLERS

from ..errors import UserError
from .views import POOL_NAMES, get_pool_name

# Smaller classes are weighted as if they had this size, so that no image dominates an epoch.
_MIN_CLASS_SIZE = 20


@DATA_SAMPLERS.register_module()
class BalancedDomainSampler(DefaultSampler):
    """Draw a fixed number of images per epoch, with replacement.

    Args:
        dataset: Its items have `gt_label` and `is_lab_image`. Labels after the last class are
            negatives.
        num_samples: The number of images in an epoch, over all ranks.
        fractions: The relative frequency of `'lab'`, `'field'` and `'unknown'` images.
        power: Within each of these, an image's weight is its class size to the power `-power`.
            0 keeps the class frequencies, and 1 makes them equal.
        class_weights: Further factors, by class name.
        seed: As for `DefaultSampler`.
        shuffle: Must be true.
    """

    def __init__(
        self,
        dataset: BaseDataset,
        num_samples: int,
        fractions: Mapping[str, float],
        power: float = 0.5,
        class_weights: Mapping[str, float] | None = None,
        seed: int | None = None,
        shuffle: bool = True,
    ) -> None:
        super().__init__(dataset, shuffle, seed)
        classes, class_weights = dataset.metainfo["classes"], class_weights or {}
        if not shuffle or set(fractions) != set(POOL_NAMES) or set(class_weights) - set(classes):
            raise UserError(
                f"BalancedDomainSampler needs shuffle=True, fractions for {POOL_NAMES} and "
                f"class_weights for some of {classes}; got {shuffle}, {fractions}, {class_weights}."
            )
        self.num_samples = -(-num_samples // self.world_size)
        keys = []
        for item in map(dataset.get_data_info, range(len(dataset))):
            keys.append((get_pool_name(item, len(classes)), [*classes, ""][item["gt_label"]]))
        counts = Counter(keys)
        weights = {
            key: max(count, _MIN_CLASS_SIZE) ** -power * class_weights.get(key[1], 1)
            for key, count in counts.items()
        }
        totals = {
            pool: sum(weights[key] * counts[key] for key in counts if key[0] == pool)
            for pool in POOL_NAMES
        }
        self.weights = torch.tensor([weights[k] * fractions[k[0]] / totals[k[0]] for k in keys])

    def __iter__(self) -> Iterator[int]:
        generator = torch.Generator().manual_seed(self.seed + self.epoch)
        count = self.num_samples * self.world_size
        indices = torch.multinomial(self.weights, count, replacement=True, generator=generator)
        return iter(indices[self.rank :: self.world_size].tolist())
