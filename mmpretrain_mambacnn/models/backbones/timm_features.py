"""Any timm model as a backbone that returns feature maps."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
from mmpretrain.registry import MODELS
from torch import Tensor

from ...errors import UserError
from .base import FreezableBackbone, resolve_out_indices
from .fused import fuse_modules, has_mobile_blocks
from .normalization import Renormalize
from .stages import get_stages


def to_feature_map(features: Tensor, images: Tensor, prefix_tokens: int = 0) -> Tensor:
    """Return (batch, channels, rows, columns) from a feature map, tokens or one vector."""
    if features.ndim == 2:
        return features[..., None, None]
    if features.ndim == 4:
        return features
    tokens = features[:, prefix_tokens:].transpose(1, 2)
    token_count = tokens.shape[2]
    estimate = (token_count * images.shape[2] / images.shape[3]) ** 0.5
    divisors = (count for count in range(1, token_count + 1) if token_count % count == 0)
    rows = min(divisors, key=lambda count: abs(count - estimate))
    return tokens.unflatten(2, (rows, -1))


@MODELS.register_module()
class TimmFeatures(FreezableBackbone):
    """A timm model without its classifier, in channels-last order and on the fused CPU layers.

    It converts ImageNet-normalized images to the mean and std of timm's `pretrained_cfg`.

    Args:
        model_name: A name from `timm.list_models`, with or without a tag.
        pretrained: `True` for timm's weights, a local weights file, or `False`. They are loaded by
            `init_weights`, so building the model needs no network.
        frozen_stages: 0 freezes the stem and the embeddings, and n the first n stages too.
        init_cfg: As in mmengine. It replaces `pretrained`.
        out_indices: The entries of the model's `feature_info` whose maps are returned, each as
            (batch, channels, rows, columns). The last entry gives the output of `forward_features`.
        norm_eval: Keep every batch norm in eval mode, so that its statistics don't change.
        **model_options: Passed to `timm.create_model`, such as `img_size` for a transformer.
    """

    def __init__(
        self,
        model_name: str,
        pretrained: bool | str = True,
        frozen_stages: int = -1,
        init_cfg: dict | list[dict] | None = None,
        out_indices: int | Sequence[int] = -1,
        norm_eval: bool = False,
        **model_options: Any,
    ) -> None:
        super().__init__(norm_eval, init_cfg)
        if not timm.is_model(model_name):
            raise UserError(f"timm has no model {model_name!r}. See timm.list_models().")
        self.model_name, self.pretrained = model_name, pretrained
        try:
            self.model_options = dict(num_classes=0, **model_options)
            self.model: Any = timm.create_model(model_name, **self.model_options)
        except TypeError as error:
            raise UserError(
                f"TimmFeatures can't build {model_name} with {model_options}: {error}."
            ) from error
        feature_info = getattr(self.model, "feature_info", None)
        has_intermediates = hasattr(self.model, "forward_intermediates")
        self.last_index = len(feature_info) - 1 if has_intermediates and feature_info else 0
        self.out_indices = resolve_out_indices(out_indices, self.last_index + 1)
        pretrained_cfg = self.model.pretrained_cfg
        self.renormalize = Renormalize(pretrained_cfg["mean"], pretrained_cfg["std"])
        self.model.to(memory_format=torch.channels_last)
        if has_mobile_blocks(self.model):  # A ResNet trains faster on torch's own operators.
            fuse_modules(self.model)
        self.frozen_stages = frozen_stages
        if frozen_stages >= 0:
            stages = get_stages(self.model, flatten_all=False)[: frozen_stages + 1]
            self.freeze_layers([layer for stage in stages for layer in stage])
            for embedding in self.model.parameters(recurse=False):
                embedding.requires_grad_(False)

    def init_weights(self) -> None:
        if self.init_cfg:
            super().init_weights()
        elif self.pretrained:
            self.model.load_state_dict(self._load_pretrained_weights())
        self._is_init = True

    def _load_pretrained_weights(self) -> dict[str, Tensor]:
        overlay = dict(file=self.pretrained) if isinstance(self.pretrained, str) else None
        try:
            pretrained_model = timm.create_model(
                self.model_name, True, pretrained_cfg_overlay=overlay, **self.model_options
            )
        except Exception as error:  # The hub, the disk and each file format raise their own kinds.
            raise UserError(
                f"The pretrained weights of {self.model_name} can't be loaded: "
                f"{str(error).splitlines()[0] if str(error) else type(error).__name__}\n"
                "Connect to huggingface.co, or set the backbone's `pretrained` to a local weights "
                "file, or to False to train from scratch."
            ) from error
        return pretrained_model.state_dict()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        images = self.renormalize(images.contiguous(memory_format=torch.channels_last))
        if indices := sorted(set(self.out_indices) - {self.last_index}):
            features, intermediates = self.model.forward_intermediates(images, indices=indices)
        else:
            features, intermediates = self.model.forward_features(images), []
        if getattr(self.model, "output_fmt", None) == "NHWC":
            features = features.permute(0, 3, 1, 2)
        maps = dict(zip(indices, intermediates, strict=True))
        prefix_tokens = getattr(self.model, "num_prefix_tokens", 0)
        maps[self.last_index] = to_feature_map(features, images, prefix_tokens)
        return tuple(maps[index] for index in self.out_indices)
