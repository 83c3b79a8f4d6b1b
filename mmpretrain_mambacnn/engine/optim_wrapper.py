"""The optimizer and the wrapper that mmengine does not provide."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lion_pytorch.foreach import Lion
from mmengine.optim import OptimWrapper
from mmpretrain.registry import OPTIM_WRAPPERS, OPTIMIZERS
from torch import nn

from .runtime import autocast


@OPTIMIZERS.register_module()
class ForeachLion(Lion):
    """Lion with one kernel launch per operation and group. mmengine's has one per tensor."""

    param_groups: list[dict]

    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Update the groups that have gradients: the base class raises on any other."""
        loss, groups = closure() if closure else None, self.param_groups
        self.param_groups = [g for g in groups if any(p.grad is not None for p in g["params"])]
        try:
            super().step()
        finally:
            self.param_groups = groups
        return loss


@OPTIM_WRAPPERS.register_module()
class AutocastOptimWrapper(OptimWrapper):
    """Train in bfloat16, without loss scaling, on any device. `AmpOptimWrapper` needs a GPU."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), autocast(next(model.parameters()).device, "bf16"):
            yield
