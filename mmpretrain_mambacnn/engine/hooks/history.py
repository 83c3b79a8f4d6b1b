"""The hook that records the loss, speed and validation metrics of each epoch."""

import time
from pathlib import Path
from typing import cast

import numpy as np
import torch
from mmengine.dist import master_only
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS

from ...io.history import EpochRecord, write_history
from ..loops import is_iteration_based
from .interval import IntervalHook


def get_history(runner: Runner) -> list[EpochRecord]:
    """Return the run's mutable list of records, which the message hub holds."""
    if "history" not in runner.message_hub.runtime_info:
        runner.message_hub.update_info("history", [])
    return runner.message_hub.get_info("history")


@HOOKS.register_module()
class HistoryHook(IntervalHook):
    """Append one `EpochRecord` for each epoch, and write the records to `history.json`."""

    def before_interval(self, runner: Runner) -> None:
        # The previous epoch has been validated and saved, so the file is never ahead of last.pth.
        self.after_train(runner)
        self._losses: list[torch.Tensor] = []
        self._start_time = time.perf_counter()

    def after_step(self, runner: Runner, batch_idx: int, outputs: dict) -> None:
        self._losses.append(outputs["loss"].detach())

    def after_interval(self, runner: Runner) -> None:
        history, loader = get_history(runner), runner.train_dataloader
        mean_loss = float(np.mean(torch.stack(self._losses).tolist()))
        image_count = len(loader.dataset) * len(self._losses) / len(loader)
        history.append(
            {
                "epoch": len(history) + 1 if is_iteration_based(runner) else runner.epoch + 1,
                "iter": runner.iter + is_iteration_based(runner),
                "phase": runner.message_hub.get_info("phase"),
                "train/loss": mean_loss,
                "train/images_per_second": image_count / (time.perf_counter() - self._start_time),
            }
        )

    def after_val_epoch(self, runner: Runner, metrics: dict) -> None:
        if history := get_history(runner):  # Empty in a validation outside of training.
            scalars = {f"val/{k}": v for k, v in metrics.items() if isinstance(v, float)}
            history[-1].update(cast(EpochRecord, scalars))

    @master_only
    def after_train(self, runner: Runner) -> None:
        if history := get_history(runner):
            write_history(Path(runner.work_dir), history)
