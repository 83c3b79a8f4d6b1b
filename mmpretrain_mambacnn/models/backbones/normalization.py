"""Convert images to the normalization that a backbone was pretrained with."""

from collections.abc import Sequence

import numpy as np
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn


class Renormalize(nn.Module):
    """Convert ImageNet-normalized images to `mean` and `std`, which are on a scale of 0 to 1."""

    scale: Tensor
    shift: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        old_mean, old_std, new_mean, new_std = (
            torch.tensor(values).view(3, 1, 1)
            for values in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, mean, std)
        )
        self.is_required = not np.allclose(
            [mean, std], [IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD]
        )
        self.register_buffer("scale", old_std / new_std, persistent=False)
        self.register_buffer("shift", (old_mean - new_mean) / new_std, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return images * self.scale + self.shift if self.is_required else images
