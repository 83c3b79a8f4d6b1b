"""A backbone that runs several backbones on the same images."""

from mmengine.model import BaseModule
from mmpretrain.registry import MODELS
from torch import Tensor


@MODELS.register_module()
class ParallelBackbone(BaseModule):
    """Return the last feature map of each branch, for a head that combines them.

    Args:
        branches: The backbone configs by submodule name, in output order.
        init_cfg: As in mmengine.
    """

    def __init__(self, branches: dict[str, dict], init_cfg: dict | None = None) -> None:
        super().__init__(init_cfg)
        for name, config in branches.items():
            self.add_module(name, MODELS.build(config))

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Map (batch_size, 3, height, width) to one feature map per branch."""
        return tuple(branch(images)[-1] for branch in self.children())
