"""The hook that keeps the buffers of all processes equal."""

from mmengine.dist import broadcast
from mmengine.runner import Runner

from .interval import IntervalHook


class BufferBroadcastHook(IntervalHook):
    """Copy rank 0's buffers to all ranks after each epoch: each has its own batch statistics."""

    def after_interval(self, runner: Runner) -> None:
        for buffer in runner.model.buffers():
            broadcast(buffer)
