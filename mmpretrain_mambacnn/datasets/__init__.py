"""The mmpretrain datasets and transforms."""

from ..data.labels.classes import CLASSES
from ..io.images import read_image
from . import transforms
from .dataset import RECORD_META_KEYS, TomatoLeafDataset
from .mixed import MixedLeafDataset
from .sampler import BalancedDomainSampler
from .views import MultiViewLeafDataset

__all__ = [
    "CLASSES",
    "RECORD_META_KEYS",
    "BalancedDomainSampler",
    "MixedLeafDataset",
    "MultiViewLeafDataset",
    "TomatoLeafDataset",
    "read_image",
    "transforms",
]
