"""The hook that publishes losses and metrics to the message hub, for the log."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from mmengine.hooks import RuntimeInfoHook
from mmengine.logging import HistoryBuffer, MessageHub
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS

_MAX_PENDING_VALUES = 1000


class DeferredHistoryBuffer(HistoryBuffer):
    """A `HistoryBuffer` that leaves tensors on their device until one of its values is read."""

    _log_history: np.ndarray
    _count_history: np.ndarray

    def __init__(self) -> None:
        self._pending: list[torch.Tensor] = []
        super().__init__()

    def append_tensor(self, value: torch.Tensor) -> None:
        """Append the scalar `value` without reading it."""
        self._pending.append(value.detach().reshape(()))
        if len(self._pending) >= _MAX_PENDING_VALUES:
            self._flush_pending()

    def __getattribute__(self, name: str) -> Any:
        if name in ("_log_history", "_count_history"):
            self._flush_pending()
        return super().__getattribute__(name)

    def __reduce_ex__(self, protocol: object) -> tuple:
        # mmengine's own runner stores the buffers in checkpoints, which allow only the base class.
        return HistoryBuffer, tuple(array.tolist() for array in self.data)

    def _flush_pending(self) -> None:
        if self._pending:
            values, self._pending = torch.stack(self._pending).tolist(), []
            self._log_history = np.append(self._log_history, values)[-self.max_length :]
            counts = np.append(self._count_history, np.ones(len(values)))
            self._count_history = counts[-self.max_length :]


def _log_deferred(hub: MessageHub, key: str, value: torch.Tensor | float) -> None:
    if not isinstance(hub.log_scalars.get(key), DeferredHistoryBuffer):
        hub.update_scalar(key, 0.0)  # Registers the key.
        hub.log_scalars[key] = DeferredHistoryBuffer()
    hub.log_scalars[key].append_tensor(torch.as_tensor(value))


def _clip_and_log(clip: Callable, hub: MessageHub, *args: object, **kwargs: object) -> None:
    _log_deferred(hub, "train/grad_norm", clip(*args, **kwargs))


@HOOKS.register_module()
class DeferredRuntimeInfoHook(RuntimeInfoHook):
    """`RuntimeInfoHook` that reads no tensor between log lines, and logs `val_loss` unaveraged."""

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        wrapper = runner.optim_wrapper
        if getattr(wrapper, "grad_name", None) == "grad_norm":
            # The wrapper reads the norm that `clip_func` returns, unless that is `None`.
            wrapper.clip_func = partial(_clip_and_log, wrapper.clip_func, runner.message_hub)

    def after_train_iter(self, runner: Runner, outputs: dict, **_: object) -> None:
        for key, value in outputs.items():
            _log_deferred(runner.message_hub, f"train/{key}", value)

    def after_val_epoch(self, runner: Runner, metrics: dict) -> None:
        # The log drops the prefix `val/`, and averages every `*loss*` over its last ten values.
        metrics = {"val_loss" if key == "loss" else key: value for key, value in metrics.items()}
        for key in metrics:
            runner.message_hub.log_scalars.pop(f"val/{key}", None)
        super().after_val_epoch(runner, metrics)
