"""Per-sample seeds, which make a batch independent of the worker that loads it."""

import random
from collections.abc import Iterator
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from mmengine.config import ConfigDict
from mmengine.dist import get_rank, sync_random_seed
from mmengine.runner import BaseLoop
from mmpretrain.registry import DATA_SAMPLERS, DATASETS
from torch.utils.data import Dataset, Sampler


def seed_generators(*entropy: int, include_devices: bool = True) -> None:
    """Seed the global generators of Python, numpy and torch from the integers `entropy`."""
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002 - upstream's transforms use the global generator.
    (torch.manual_seed if include_devices else torch.default_generator.manual_seed)(seed)


class SeededIndex(int):
    """A dataset index with the `entropy` that seeds its sample's random transforms."""

    entropy: tuple[int, ...]


class SeededDataset(Dataset):
    """Wraps the dataset that the config `dataset` describes, and seeds each `SeededIndex`."""

    def __init__(self, dataset: dict) -> None:
        self.dataset = DATASETS.build(dataset)

    def __getattr__(self, name: str) -> Any:
        if name == "dataset" or name.startswith("__"):  # pickle probes an empty instance.
            raise AttributeError(name)
        return getattr(self.dataset, name)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> dict:
        if isinstance(index, SeededIndex):
            seed_generators(*index.entropy, include_devices=False)
        return self.dataset[int(index)]


class SeededSampler(Sampler):
    """Wraps a sampler, and adds (seed, epoch, rank, position) to each of its indices.

    Args:
        dataset: The `SeededDataset`.
        sampler: The config of the wrapped sampler.
        seed: The run's seed. With `None`, one is drawn and shared by all ranks.
        infinite: Yield epoch after epoch, from the position `start`, for iteration-based training.
    """

    def __init__(
        self, dataset: SeededDataset, sampler: dict, seed: int | None, infinite: bool
    ) -> None:
        self.seed = int(sync_random_seed() if seed is None else seed)
        arguments = dict(dataset=dataset, seed=self.seed)
        self._build_sampler = partial(DATA_SAMPLERS.build, sampler, default_args=arguments)
        self.sampler, self.infinite, self.epoch, self.start = self._build_sampler(), infinite, 0, 0

    def set_epoch(self, epoch: int) -> None:
        """Select the order and the seeds of the zero-based `epoch`."""
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[SeededIndex]:
        if self.infinite:
            self.sampler = self._build_sampler()  # `InfiniteSampler` can't be rewound.
        epochs = count() if self.infinite else [self.epoch]
        return islice((i for epoch in epochs for i in self._iterate_epoch(epoch)), self.start, None)

    def _iterate_epoch(self, epoch: int) -> Iterator[SeededIndex]:
        if hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(epoch)
        for position, index in enumerate(map(SeededIndex, self.sampler)):
            index.entropy = (self.seed, epoch, get_rank(), position)
            yield index


def add_sample_seeds(loader: ConfigDict, infinite: bool) -> None:
    """Wrap the dataset and the sampler of the dataloader config `loader`, in place."""
    loader.dataset = dict(type=SeededDataset, dataset=loader.dataset)
    loader.sampler = dict(type=SeededSampler, sampler=loader.sampler, infinite=infinite)


class StepIterator:
    """The batches of an iteration-based `loop`. Resuming skips batches without loading them."""

    def __init__(self, loop: BaseLoop) -> None:
        self.loop, self.call_count = loop, 0
        self.batches: Iterator[dict] | None = None

    def __next__(self) -> dict | None:
        self.call_count += 1
        if self.call_count <= self.loop.iter:
            return None
        if self.batches is None:
            batch_sampler = self.loop.dataloader.batch_sampler
            batch_sampler.sampler.start = self.loop.iter * batch_sampler.batch_size
            self.batches = iter(self.loop.dataloader)
        return next(self.batches)


def restart_dataloader(loop: BaseLoop) -> None:
    """Discard the workers and prefetched batches of `loop`, after its dataset has changed."""
    loop.dataloader._iterator = None  # torch has no public way to stop persistent workers.
    if isinstance(iterator := getattr(loop, "dataloader_iterator", None), StepIterator):
        iterator.batches = None
