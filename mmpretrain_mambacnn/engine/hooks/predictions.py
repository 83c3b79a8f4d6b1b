"""The hook that collects per-image predictions."""

from collections.abc import Sequence

from mmengine.dist import collect_results
from mmengine.hooks import Hook
from mmengine.runner import BaseLoop, Runner
from mmpretrain.structures import DataSample


class PredictionHook(Hook):
    """Collect the `DataSample`s that the model outputs in validation or test epochs.

    Args:
        mode: `'val'` or `'test'`.
    """

    def __init__(self, mode: str = "val") -> None:
        self.mode = mode
        self._samples: list[DataSample] = []

    def _after_iter(
        self, runner: Runner, outputs: Sequence[DataSample], mode: str, **_: object
    ) -> None:
        if mode == self.mode:
            self._samples += [sample.cpu() for sample in outputs]

    def pop_samples(self, loop: BaseLoop) -> list[DataSample]:
        """Return and clear the samples of the last epoch. Every rank must call it, every epoch.

        Args:
            loop: The loop that ran the epoch.

        Returns:
            On rank 0, one CPU `DataSample` for each image, in sampler order. Empty on other ranks.
        """
        samples, self._samples = self._samples, []
        return collect_results(samples, len(loop.dataloader.dataset)) or []
