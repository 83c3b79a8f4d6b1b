"""The two branches of Mamba-CNN, side by side."""

from collections.abc import Sequence

import torch
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from .base import FreezableBackbone, resolve_out_indices, validate_pretrained_init
from .normalization import Renormalize
from .timm_features import to_feature_map


@MODELS.register_module()
class MambaCNN(FreezableBackbone):
    """Return the CNN's map (Eq. 6) and the Mamba branch's (Eq. 7), for `DynamicFusion`.

    Args:
        cnn: Config of any registered backbone. Pretrained EfficientNet-B0 by default.
        mamba: Config of the Mamba branch. The paper's by default.
        cnn_mean: With `cnn_std`, the RGB normalization that `cnn` expects, on a scale of 0 to 255,
            if it isn't ImageNet's. `TimmFeatures` reads it from timm's `pretrained_cfg`.
        cnn_std: See `cnn_mean`.
        init_cfg: As in mmengine.
        out_indices: The branches whose maps are returned: 0 is the CNN, and 1 the Mamba branch.
        frozen_stages: Freeze at least this many stages of both branches. -1 freezes none.
        norm_eval: Keep every batch norm in eval mode, so that its statistics don't change.
    """

    def __init__(
        self,
        cnn: dict | None = None,
        mamba: dict | None = None,
        cnn_mean: Sequence[float] = (123.675, 116.28, 103.53),
        cnn_std: Sequence[float] = (58.395, 57.12, 57.375),
        init_cfg: dict | list[dict] | None = None,
        out_indices: int | Sequence[int] = (0, 1),
        frozen_stages: int = -1,
        norm_eval: bool = False,
    ) -> None:
        super().__init__(norm_eval, init_cfg)
        self.out_indices = resolve_out_indices(out_indices, 2)
        self.frozen_stages = frozen_stages
        self.renormalize = Renormalize([v / 255 for v in cnn_mean], [v / 255 for v in cnn_std])
        self.cnn = self._build_branch(
            cnn or dict(type="TimmFeatures", model_name="efficientnet_b0.ra_in1k")
        )
        self.mamba = self._build_branch({"type": "VisionMamba", **(mamba or {})})

    def _build_branch(self, config: dict) -> nn.Module:
        if self.frozen_stages > config.get("frozen_stages", -1):
            config = dict(config, frozen_stages=self.frozen_stages)
        return MODELS.build(config)

    def init_weights(self) -> None:
        if not isinstance(self.cnn, FreezableBackbone):  # Those validate their own init_cfg.
            validate_pretrained_init(self.cnn)
        super().init_weights()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        images = images.contiguous(memory_format=torch.channels_last)
        features = self.cnn(self.renormalize(images))
        last = features if isinstance(features, Tensor) else features[-1]
        maps = to_feature_map(last, images), self.mamba(images)[-1]
        return tuple(maps[index] for index in self.out_indices)
