"""The hook that stops a diverged run before it overwrites a checkpoint."""

from collections.abc import Iterable

import torch
from mmengine.hooks import LoggerHook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS

from ...errors import UserError
from ..loops import is_iteration_based
from .interval import IntervalHook, count_progress

_DEFAULT_CHECK_INTERVAL = 50


@HOOKS.register_module()
class FiniteCheckHook(IntervalHook):
    """Raise `UserError` if any loss or weight is NaN or infinite.

    Reading a value synchronizes with the GPU, so the losses are read together: at each log line,
    and before each validation and checkpoint.
    """

    def __init__(self) -> None:
        self._losses: list[torch.Tensor] = []

    def before_train(self, runner: Runner) -> None:
        intervals = (hook.interval for hook in runner.hooks if isinstance(hook, LoggerHook))
        self._check_interval = next(intervals, _DEFAULT_CHECK_INTERVAL)

    def after_step(self, runner: Runner, batch_idx: int, outputs: dict) -> None:
        self._losses.append(outputs["loss"].detach())
        if self.every_n_inner_iters(batch_idx, self._check_interval):
            self._validate_losses(runner)

    def after_interval(self, runner: Runner) -> None:
        self._validate_losses(runner)
        _validate_finite("The weights are", runner.model.state_dict().values(), runner)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if self._losses:  # Another hook saves in the middle of an interval.
            self.after_interval(runner)

    def _validate_losses(self, runner: Runner) -> None:
        if self._losses:
            _validate_finite("The loss is", [torch.stack(self._losses)], runner)
            self._losses.clear()


def _validate_finite(subject: str, tensors: Iterable[torch.Tensor], runner: Runner) -> None:
    if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
        unit = "iteration" if is_iteration_based(runner) else "epoch"
        raise UserError(
            f"{subject} not finite in {unit} {count_progress(runner)[0]}. No checkpoint was "
            "overwritten. Lower optim_wrapper.optimizer.lr, or set precision='fp32'."
        )
