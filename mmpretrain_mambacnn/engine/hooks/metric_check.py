"""The hook that validates the model's output and the monitored metric names before training."""

from collections.abc import Iterator

from mmengine.hooks import CheckpointHook, EarlyStoppingHook, Hook
from mmengine.runner import Runner

from ...errors import UserError
from ..loops import predict_batch
from .checkpoint import DEFAULT_METRIC, RunCheckpointHook


class MetricCheckHook(Hook):
    """Evaluate two validation images, so that a config error does not wait for the first epoch."""

    def before_train(self, runner: Runner) -> None:
        names = self._compute_metric_names(runner) if runner.val_loop else []
        for key, name in _list_monitored_metrics(runner):
            if name not in names:
                raise UserError(f"{key}={name!r} is not one of the validation metrics {names}.")

    @staticmethod
    def _compute_metric_names(runner: Runner) -> list[str]:
        loader, evaluator = runner.val_dataloader, runner.val_evaluator
        batch = loader.collate_fn([loader.dataset[i] for i in (0, len(loader.dataset) - 1)])
        runner.model.eval()
        try:
            samples = predict_batch(runner, batch)
        except RuntimeError as error:
            if "shapes cannot be multiplied" not in str(error):
                raise
            raise UserError(
                "model.head.in_channels or model.neck does not match the backbone's output: "
                f"{error}."
            ) from error
        evaluator.process(data_samples=samples, data_batch=batch)
        return list(evaluator.evaluate(len(samples)))


def _list_monitored_metrics(runner: Runner) -> Iterator[tuple[str, str]]:
    for scheduler in runner.param_schedulers or ():
        if hasattr(scheduler, "monitor"):
            yield "param_scheduler.monitor", scheduler.monitor
    for hook in runner.hooks:
        if isinstance(hook, EarlyStoppingHook):
            yield "EarlyStoppingHook.monitor", hook.monitor
        elif isinstance(hook, CheckpointHook) and runner.val_loop:
            yield from (
                ("CheckpointHook.save_best", n) for n in hook.save_best or () if n != "auto"
            )
        elif isinstance(hook, RunCheckpointHook) and runner.val_loop:
            yield from (("select_by", n) for n in [hook.select_by] if n and n != DEFAULT_METRIC)
