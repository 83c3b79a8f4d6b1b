"""The hook that saves the last and the best checkpoint of a run."""

from pathlib import Path
from typing import cast

from mmengine.dist import master_only
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS

from ...io.files import write_bytes
from ..loops import is_iteration_based
from ..work_dir import BEST_CHECKPOINT, CHECKPOINT_POINTER, LAST_CHECKPOINT, read_saved_epoch
from .history import get_history
from .interval import IntervalHook, count_progress, is_val_interval_end

DEFAULT_METRIC = "accuracy/top1"


@HOOKS.register_module()
class RunCheckpointHook(IntervalHook):
    """After each epoch and its validation, replace `last.pth` and, if it is better, `best.pth`.

    Args:
        select_by: The validation metric that selects `best.pth`; the later epoch wins a tie. With
            `None`, or without validation, `best.pth` is the last epoch. If the evaluator lacks the
            default metric, its first metric is used.
    """

    priority = "VERY_LOW"

    def __init__(self, select_by: str | None = DEFAULT_METRIC) -> None:
        self.select_by = select_by

    @master_only
    def before_train(self, runner: Runner) -> None:
        if get_history(runner):  # The resumed run may have been killed between its two saves.
            self._save_best(runner)

    def after_interval(self, runner: Runner) -> None:
        is_past_val_begin = count_progress(runner)[0] >= runner.val_begin
        if not (runner.val_loop and is_past_val_begin and is_val_interval_end(runner)):
            # Until a validation has selected an epoch, the last one is the best.
            is_best = not any(key.startswith("val/") for r in get_history(runner) for key in r)
            self._save_last(runner, is_best)

    def after_val(self, runner: Runner) -> None:
        if history := cast(list[dict], get_history(runner)):
            key = f"val/{self.select_by}"
            if self.select_by and key not in history[-1]:
                key = next((name for name in history[-1] if name.startswith("val/")), key)
            sign = -1 if any(word in key for word in ("loss", "error")) else 1
            scores = [sign * record[key] for record in history if key in record]
            self._save_last(runner, is_best=not scores or scores[-1] >= max(scores))

    @master_only
    def _save_last(self, runner: Runner, is_best: bool) -> None:
        get_history(runner)[-1]["best"] = is_best
        _save_checkpoint(runner, LAST_CHECKPOINT)
        self._save_best(runner)

    @staticmethod
    def _save_best(runner: Runner) -> None:
        work_dir, record = Path(runner.work_dir), get_history(runner)[-1]
        path = work_dir / BEST_CHECKPOINT
        # Test results identify a checkpoint by its hash, so an up-to-date file is not rewritten.
        if record.get("best") and not (path.exists() and read_saved_epoch(path) == record["epoch"]):
            _save_checkpoint(runner, BEST_CHECKPOINT)
        write_bytes(work_dir / CHECKPOINT_POINTER, bytes(work_dir / LAST_CHECKPOINT))


def _save_checkpoint(runner: Runner, filename: str) -> None:
    record, is_last = get_history(runner)[-1], filename == LAST_CHECKPOINT
    runner.save_checkpoint(
        runner.work_dir,
        filename,
        save_optimizer=is_last,
        save_param_scheduler=is_last and bool(runner.param_schedulers),
        meta=dict(
            epoch=0 if is_iteration_based(runner) else record["epoch"],
            iter=record.get("iter", runner.iter),
        ),
    )
