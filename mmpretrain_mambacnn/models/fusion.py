"""The neck that weights the two branches for each image (Eq. 8–10 and Algorithm 1)."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from ..errors import UserError

_MODES = ("dynamic", "algorithm1", "concat")
BRANCH_NAMES = ("cnn", "mamba")


class FusedFeatures(tuple):
    """A neck's usual `(features,)` tuple, with the `branch_weights` α and β, (batch_size, 2)."""

    branch_weights: Tensor


def _build_mlp(in_features: int, hidden_features: int, out_features: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(in_features, hidden_features), nn.GELU(), nn.Linear(hidden_features, out_features)
    )


class SpatialChannelAttention(nn.Module):
    """Channel attention followed by spatial attention, from mean and max pooling (CBAM)."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        self.channel = _build_mlp(channels, max(channels // reduction, 4), channels)
        self.spatial = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, x: Tensor) -> Tensor:
        scores = self.channel(x.mean((2, 3))) + self.channel(x.flatten(2).max(2).values)
        x = x * scores.sigmoid()[..., None, None]
        return x * self.spatial(torch.stack([x.mean(1), x.max(1).values], 1)).sigmoid()


@MODELS.register_module()
class DynamicFusion(BaseModule):
    """Fuse the CNN's map and the Mamba branch's into one vector of `out_channels`.

    After a forward pass, `branch_weights` holds α and β, shape (batch_size, 2), both on this
    module and on the returned tuple.

    Args:
        in_channels: Channels of the CNN's map and of the Mamba branch's.
        out_channels: The common width that both are projected to.
        mode: `'dynamic'` is α·cnn + β·mamba + MLP([cnn; mamba]). `'algorithm1'` flattens the Mamba
            map, gates with an MLP and has no MLP term. `'concat'` projects the two side by side.
        attention: Apply spatial-channel attention to each map first.
        grid_size: The side that Algorithm 1 pools the Mamba map to before it flattens it.
        init_cfg: As in mmengine.
        scale_gate: Divide the gate's logits by the square root of its input width. Without this,
            Lion's sign updates saturate the softmax, and α stays near 1.
        branch_drop_rates: The fractions of training images whose CNN features, and whose Mamba
            features, are zeroed, so that each branch learns to classify alone.
        branch_swap_rates: The fractions of training images whose CNN features, and whose Mamba
            features, are replaced by another image's, so that neither branch is always trusted.
            An image gets at most one of the four changes.
        disabled_branch: `'cnn'` or `'mamba'` zeroes that branch's features, for ablation.
    """

    def __init__(
        self,
        in_channels: Sequence[int] = (1280, 256),
        out_channels: int = 256,
        mode: str = "dynamic",
        attention: bool = True,
        grid_size: int = 14,
        init_cfg: dict | list[dict] | None = None,
        scale_gate: bool = False,
        branch_drop_rates: Sequence[float] = (0.0, 0.0),
        branch_swap_rates: Sequence[float] = (0.0, 0.0),
        disabled_branch: str | None = None,
    ) -> None:
        super().__init__(init_cfg)
        if mode not in _MODES:
            raise UserError(f"The fusion mode must be one of {', '.join(_MODES)}, not {mode!r}.")
        if disabled_branch not in (None, *BRANCH_NAMES):
            raise UserError(f"disabled_branch must be 'cnn' or 'mamba', not {disabled_branch!r}.")
        rates = np.array([*np.ravel(branch_drop_rates), *np.ravel(branch_swap_rates)])
        if np.size(branch_drop_rates) != 2 or len(rates) != 4 or rates.min() < 0 or rates.sum() > 1:
            raise UserError(
                f"branch_drop_rates={branch_drop_rates} and branch_swap_rates={branch_swap_rates} "
                "must be (cnn, mamba) pairs of fractions whose sum is at most 1."
            )
        self.cumulative_rates: list[float] = rates.cumsum().tolist()
        self.in_channels, self.mode = tuple(in_channels), mode
        self.disabled_branch = disabled_branch
        self.grid_size = grid_size if mode == "algorithm1" else 1
        self.branch_weights: Tensor | None = None
        self.attention = nn.ModuleList(
            SpatialChannelAttention(width) if attention else nn.Identity() for width in in_channels
        )
        widths = (in_channels[0], in_channels[1] * self.grid_size**2)
        self.project = nn.ModuleList(nn.Linear(width, out_channels) for width in widths)
        self.gate_width = sum(widths)
        self.gate_scale = self.compute_gate_scale(scale_gate)
        self.gate: nn.Module
        if mode == "dynamic":
            self.gate = nn.Linear(sum(widths), 2)
            self.mlp = _build_mlp(sum(widths), out_channels, out_channels)
        elif mode == "algorithm1":
            self.gate = _build_mlp(sum(widths), max(out_channels // 4, 2), 2)

    def compute_gate_scale(self, scale_gate: bool) -> float:
        """Return the factor that `scale_gate` applies to this neck's gate logits."""
        return self.gate_width**-0.5 if scale_gate else 1.0

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Map two feature maps, (batch_size, channels, H, W), to (batch_size, out_channels)."""
        channels = tuple(int(x.shape[1]) for x in maps)
        if channels != self.in_channels:
            raise UserError(f"Set model.neck.in_channels to {channels}, the backbone's channels.")
        cnn, mamba = (attend(x) for attend, x in zip(self.attention, maps, strict=True))
        cnn, mamba = cnn.mean((2, 3)), F.adaptive_avg_pool2d(mamba, self.grid_size).flatten(1)
        if self.training and self.cumulative_rates[-1]:
            cnn, mamba = self._perturb_branches(cnn, mamba)
        if self.disabled_branch:
            cnn, mamba = (cnn * 0, mamba) if self.disabled_branch == "cnn" else (cnn, mamba * 0)
        projected = self.project[0](cnn), self.project[1](mamba)
        if self.mode == "concat":
            return (projected[0] + projected[1],)

        concatenated = torch.cat([cnn, mamba], 1)
        weights = (self.gate(concatenated) * self.gate_scale).softmax(1)
        fused = weights[:, :1] * projected[0] + weights[:, 1:] * projected[1]
        outputs = FusedFeatures(
            [fused + self.mlp(concatenated) if self.mode == "dynamic" else fused]
        )
        outputs.branch_weights = weights.detach().float()
        if not torch.compiler.is_compiling():
            self.branch_weights = outputs.branch_weights
        return outputs

    def _perturb_branches(self, *branches: Tensor) -> list[Tensor]:
        """Apply `branch_drop_rates` and `branch_swap_rates` to (batch_size, width) features."""
        sample = torch.rand(len(branches[0]), 1, device=branches[0].device)
        # 0 and 1 drop that branch, 2 and 3 swap it, and 4 changes nothing.
        case = torch.stack([sample >= rate for rate in self.cumulative_rates]).sum(0)
        return [
            torch.where(case == 2 + index, features.detach().roll(1, 0), features * (case != index))
            for index, features in enumerate(branches)
        ]
