"""The base class of hooks that act once for each history record."""

from bisect import bisect

from mmengine.hooks import Hook
from mmengine.runner import Runner

from ..loops import is_iteration_based


def count_progress(runner: Runner) -> tuple[int, int]:
    """Return the one-based current epoch and `max_epochs`, or the same pair for iterations."""
    if is_iteration_based(runner):
        return runner.iter + 1, runner.max_iters
    return runner.epoch + 1, runner.max_epochs


def is_val_interval_end(runner: Runner) -> bool:
    """Return whether the current epoch or iteration is the last one of a `val_interval`."""
    loop, (current, last) = runner.train_loop, count_progress(runner)
    interval = loop.dynamic_intervals[bisect(loop.dynamic_milestones, current + 1) - 1]
    return current % interval == 0 or current == last


class IntervalHook(Hook):
    """An interval is an epoch or, in iteration-based training, `val_interval` steps."""

    _is_in_interval = False

    def before_interval(self, runner: Runner) -> None:
        """Run before an interval's first step."""

    def after_step(self, runner: Runner, batch_idx: int, outputs: dict) -> None:
        """Run after each training step, with the `outputs` of `train_step`."""

    def after_interval(self, runner: Runner) -> None:
        """Run after an interval's last step, before its validation."""

    def before_train_epoch(self, runner: Runner) -> None:
        self.before_train_iter(runner)

    def before_train_iter(self, runner: Runner, **_: object) -> None:
        if not self._is_in_interval:
            self._is_in_interval = True
            self.before_interval(runner)

    def after_train_iter(self, runner: Runner, batch_idx: int, outputs: dict, **_: object) -> None:
        self.after_step(runner, batch_idx, outputs)
        if is_iteration_based(runner) and is_val_interval_end(runner):
            self._end_interval(runner)

    def after_train_epoch(self, runner: Runner) -> None:
        if not is_iteration_based(runner):
            self._end_interval(runner)

    def _end_interval(self, runner: Runner) -> None:
        self._is_in_interval = False
        self.after_interval(runner)
