"""The hook that reseeds the random generators, since mmengine saves no generator state."""

from mmengine.hooks import Hook
from mmengine.runner import Runner

from ..loops import is_iteration_based
from ..sampling import seed_generators


class SeedHook(Hook):
    """Reseed before each epoch, so that a resumed run equals an uninterrupted one.

    Iteration-based training can resume at any step, so it is reseeded before each step.
    """

    priority = "LOWEST"

    def before_train_epoch(self, runner: Runner) -> None:
        seed_generators(runner.seed, runner.epoch, runner.rank)

    def before_train_iter(self, runner: Runner, **_: object) -> None:
        if is_iteration_based(runner):
            seed_generators(runner.seed, runner.iter, runner.rank)
