"""A classifier that examines wide frames, such as whole plants, tile by tile."""

from typing import Any

import torch
import torch.nn.functional as F
from mmpretrain.models import ImageClassifier
from mmpretrain.registry import MODELS
from torch import Tensor
from torch.nn.modules.utils import _pair

from ..errors import UserError
from .attention_head import AttentionPoolClsHead
from .heads import Features

# In 8-bit levels. In 1,800 training images, the 1st percentile of the residual is 2.4.
_MIN_COLOR_RESIDUAL = 2.0
_MIN_GREEN_EXCESS = 3.0


class RegionFeatures(tuple):
    """Feature maps with two masks of shape (batch_size,). `is_unfamiliar` forces abstention."""

    is_tiled: Tensor
    is_unfamiliar: Tensor


def detect_monochrome(pixels: Tensor) -> Tensor:
    """Detect grayscale, tinted and blank images, in which symptoms have no color.

    Args:
        pixels: RGB or BGR from 0 to 255, shape (batch_size, 3, height, width).

    Returns:
        Whether each channel is a linear function of the brightness and no part is green, shape
        (batch_size,).
    """
    colors = F.avg_pool2d(pixels, 4).flatten(2)
    green_excess = (colors[:, 1] - torch.maximum(colors[:, 0], colors[:, 2])).amax(1)
    colors = colors - colors.mean(2, keepdim=True)
    gray = colors.mean(1, keepdim=True)
    slopes = (colors * gray).mean(2, keepdim=True) / ((gray * gray).mean(2, keepdim=True) + 1e-3)
    residual = (colors - slopes * gray).square().mean((1, 2)).sqrt()
    return (residual < _MIN_COLOR_RESIDUAL) & (green_excess < _MIN_GREEN_EXCESS)


@MODELS.register_module()
class RegionClassifier(ImageClassifier):
    """`ImageClassifier` that recomputes the features from tiles if no leaf fills the frame.

    Training uses images of `img_size`. In evaluation mode, the frame is first reduced to
    `img_size`. If the head scores that overview as wide, the frame is divided into tiles of
    `img_size`, and the head pools the tokens of all tiles.

    Args:
        img_size: The side length, or (height, width), of the backbone's input.
        grid_size: The number of tiles along each side. The test pipeline should resize frames to
            `grid_size` times `img_size`.
        wide_threshold: The head's wide probability from which tiles are used. 0 always uses them.
        **options: Passed to `ImageClassifier`. `head` must be an `AttentionPoolClsHead`.
    """

    def __init__(
        self,
        img_size: int | tuple[int, int] = 224,
        grid_size: int = 3,
        wide_threshold: float = 0.5,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not isinstance(getattr(self, "head", None), AttentionPoolClsHead):
            raise UserError("RegionClassifier needs head.type='AttentionPoolClsHead'.")
        self.img_size, self.grid_size = _pair(img_size), grid_size
        self.wide_threshold = wide_threshold

    def extract_feat(self, inputs: Tensor, stage: str = "neck") -> Features | Tensor:
        """Extract features, as `ImageClassifier` does.

        Args:
            inputs: Normalized images, shape (batch_size, 3, height, width).
            stage: `'backbone'`, `'neck'` or `'pre_logits'`.

        Returns:
            In evaluation mode after the neck, `RegionFeatures` whose maps cover the whole frame,
            `grid_size` times as fine as the backbone's.
        """
        if self.training:
            return super().extract_feat(inputs, stage)
        frame_size = tuple(self.grid_size * side for side in self.img_size)
        frames = inputs
        if inputs.shape[2:] != frame_size:
            frames = F.interpolate(inputs, frame_size, mode="bilinear", antialias=True)
        is_overview = inputs.shape[2:] == self.img_size
        overview = inputs if is_overview else F.avg_pool2d(frames, self.grid_size)
        if stage == "backbone":
            return super().extract_feat(overview, stage)

        coarse = super().extract_feat(overview)
        is_wide = self.head.compute_wide_logits(coarse).sigmoid() >= self.wide_threshold
        # Repeating each token leaves the pooled features unchanged.
        repeated = tuple(F.interpolate(item, scale_factor=self.grid_size) for item in coarse)
        features = RegionFeatures(self._refine_features(repeated, frames, is_wide))
        features.is_tiled = is_wide
        mean, std = (getattr(self.data_preprocessor, *pair) for pair in (("mean", 0), ("std", 1)))
        features.is_unfamiliar = detect_monochrome(overview.float() * std + mean)
        return self.head.pre_logits(features) if stage == "pre_logits" else features

    def _refine_features(self, features: Features, frames: Tensor, is_wide: Tensor) -> Features:
        """Replace the `features` of the wide `frames` by those of their tiles."""
        if torch.compiler.is_exporting():

            def select_tiles(images: Tensor, mask: Tensor, *maps: Tensor) -> Features:
                pairs = zip(self._extract_tiles(images), maps, strict=True)
                return tuple(fine.where(mask, coarse).contiguous() for fine, coarse in pairs)

            def copy_maps(images: Tensor, mask: Tensor, *maps: Tensor) -> Features:
                return tuple(item.clone() for item in maps)

            operands = (frames, is_wide[:, None, None, None], *features)
            operands = tuple(item.contiguous() for item in operands)
            return torch.cond(is_wide.any(), select_tiles, copy_maps, operands)
        for index in is_wide.nonzero()[:, 0].tolist():  # One frame at a time bounds the memory.
            for coarse, fine in zip(
                features, self._extract_tiles(frames[index, None]), strict=True
            ):
                coarse[index] = fine[0]
        return features

    def _extract_tiles(self, frames: Tensor) -> Features:
        """Run the backbone on each tile, and join the feature maps in the frame's layout."""
        count, (height, width), maps = self.grid_size, self.img_size, []
        tiles = frames.reshape(-1, 3, count, height, count, width).permute(0, 2, 4, 1, 3, 5)
        for item in ImageClassifier.extract_feat(self, tiles.reshape(-1, 3, height, width)):
            _, channels, rows, columns = item.shape
            grid = item.reshape(-1, count, count, channels, rows, columns).permute(0, 3, 1, 4, 2, 5)
            maps.append(grid.reshape(-1, channels, count * rows, count * columns))
        return tuple(maps)
