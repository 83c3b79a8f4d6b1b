"""The joint phase's batch augmentation (Eq. 12)."""

import numpy as np
import torch
from mmpretrain.models.utils.batch_augments import Mixup
from mmpretrain.registry import BATCH_AUGMENTS
from torch import Tensor


@BATCH_AUGMENTS.register_module()
class MambaMix(Mixup):
    """Mixup: blend pairs of images, and their labels, by λ ~ Beta(alpha, alpha)."""

    def __init__(self, alpha: float = 0.8) -> None:
        super().__init__(float(alpha))

    def mix(self, batch_inputs: Tensor, batch_scores: Tensor) -> tuple[Tensor, Tensor]:
        """Mix as `Mixup` does, but copy the permutation to a GPU without synchronizing."""
        ratio = np.random.beta(self.alpha, self.alpha)  # noqa: NPY002 - seeded by the runner.
        indices = torch.randperm(len(batch_inputs))
        indices = indices.to(batch_inputs.device, non_blocking=batch_inputs.is_cuda)
        inputs, scores = (
            ratio * x + (1 - ratio) * x[indices] for x in (batch_inputs, batch_scores)
        )
        return inputs, scores
