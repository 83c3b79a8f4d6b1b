"""The Vision Mamba branch (Eq. 7): mixer, block, backbone."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmpretrain.registry import MODELS
from timm.layers import DropPath, to_2tuple
from torch import Tensor, nn

from ...errors import UserError
from ...ops import selective_scan
from ...ops.backends import DISCRETIZATIONS
from ...ops.layers import depthwise_conv, embed_patches, linear
from .base import FreezableBackbone, get_pretrained_entries, resolve_out_indices

_DT_MIN, _DT_MAX = 1e-3, 1e-1


class MambaMixer(nn.Module):
    """Mix a sequence of (batch, length, embed_dims) with a selective scan in each direction.

    Parameters are named and initialized as in `mamba_ssm.Mamba`. Those of the backward direction
    have Vision Mamba's names: `conv1d_b`, `x_proj_b`, `dt_proj_b`, `A_b_log` and `D_b`.

    Args:
        embed_dims: Width of the tokens.
        d_state: Size of each channel's state.
        d_conv: Length of the causal convolution.
        expand: Inner width over `embed_dims`.
        bidirectional: Scan both ways and average, sharing only `in_proj` and `out_proj`.
        discretization: `'zoh'` (Eq. 11) or `'euler'` (mamba-ssm's).
    """

    def __init__(
        self,
        embed_dims: int,
        d_state: int = 16,
        d_conv: int = 4,
        expand: int = 2,
        bidirectional: bool = True,
        discretization: str = "zoh",
    ) -> None:
        super().__init__()
        if discretization not in DISCRETIZATIONS:
            raise UserError(
                f"discretization must be one of {DISCRETIZATIONS}, not {discretization!r}."
            )
        inner_dims, rank = expand * embed_dims, math.ceil(embed_dims / 16)
        self.widths = [rank, d_state, d_state]
        self.discretization = discretization
        self.suffixes = ("", "_b") if bidirectional else ("",)
        self.in_proj = nn.Linear(embed_dims, 2 * inner_dims, bias=False)
        for suffix in self.suffixes:
            dt_proj = nn.Linear(rank, inner_dims)
            dt = torch.empty(inner_dims).uniform_(math.log(_DT_MIN), math.log(_DT_MAX)).exp()
            dt_proj.bias = nn.Parameter(dt.expm1().log())  # The inverse of softplus.
            rates = torch.arange(1.0, d_state + 1).repeat(inner_dims, 1)
            self.add_module(
                f"conv1d{suffix}", nn.Conv1d(inner_dims, inner_dims, d_conv, groups=inner_dims)
            )
            self.add_module(f"x_proj{suffix}", nn.Linear(inner_dims, sum(self.widths), bias=False))
            self.add_module(f"dt_proj{suffix}", dt_proj)
            self.register_parameter(f"A{suffix}_log", nn.Parameter(rates.log()))
            self.register_parameter(f"D{suffix}", nn.Parameter(torch.ones(inner_dims)))
        self.out_proj = nn.Linear(inner_dims, embed_dims, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        # Two products, so that each half is contiguous without a copy.
        weight, inner_dims = self.in_proj.weight, self.out_proj.in_features
        x, z = linear(tokens, weight[:inner_dims]), linear(tokens, weight[inner_dims:])
        y = self._scan_direction(x, z, "")
        if len(self.suffixes) == 1:
            return linear(y, self.out_proj.weight)
        return linear(y + self._scan_direction(x, z, "_b"), self.out_proj.weight / 2)

    def _scan_direction(self, x: Tensor, z: Tensor, suffix: str) -> Tensor:
        reverse = bool(suffix)
        conv, x_proj, dt_proj = (getattr(self, n + suffix) for n in ("conv1d", "x_proj", "dt_proj"))
        # Going backwards mirrors the kernel instead of the tokens.
        padding_size = conv.kernel_size[0] - 1
        taps = conv.weight.flip(2) if reverse else conv.weight
        padding = (0, padding_size, 0, 0) if reverse else (padding_size, 0, 0, 0)
        u = depthwise_conv(x[:, None], taps[:, :, None], conv.bias, padding, True).squeeze(1)
        dt, B, C = linear(u, x_proj.weight).split(self.widths, dim=-1)
        return selective_scan(
            u,
            linear(dt, dt_proj.weight),
            -getattr(self, f"A{suffix}_log").float().exp(),
            B,
            C,
            getattr(self, f"D{suffix}"),
            discretization=self.discretization,
            z=z,
            delta_bias=dt_proj.bias,
            delta_softplus=True,
            reverse=reverse,
        )


class MambaBlock(nn.Module):
    """A residual mixer over the tokens in row-major order, then a depthwise 3×3 on their grid."""

    def __init__(self, embed_dims: int, drop_path_rate: float, **mixer_options: Any) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(embed_dims)
        self.mixer = MambaMixer(embed_dims, **mixer_options)
        self.grid_conv = nn.Conv2d(embed_dims, embed_dims, 3, padding=1, groups=embed_dims)
        self.drop_path = DropPath(drop_path_rate)

    def forward(self, grid: Tensor) -> Tensor:
        """Map (batch, height, width, channels) to the same."""
        grid = grid + self.drop_path(self.mixer(self.norm(grid).flatten(1, 2))).reshape(grid.shape)
        return grid + depthwise_conv(grid, self.grid_conv.weight, self.grid_conv.bias, (1, 1, 1, 1))


def _resize_positions(positions: Tensor, grid_size: torch.Size) -> Tensor:
    if positions.shape[2:] == grid_size:
        return positions
    return F.interpolate(positions, grid_size, mode="bicubic")


@MODELS.register_module()
class VisionMamba(FreezableBackbone):
    """A patch embedding and Mamba blocks. Returns maps of (batch, embed_dims, rows, columns).

    Args:
        arch: A key of `arch_zoo`, or a dict with `embed_dims` and `num_layers`.
        img_size: The side, or (height, width), that the position embedding is stored for. It is
            interpolated for other inputs, and when weights of another size are loaded.
        patch_size: Side of a patch. Images are padded to a whole number of patches.
        out_indices: The blocks whose outputs are returned. The last block's is normalized.
        frozen_stages: 0 freezes the embeddings, and n the first n blocks too.
        drop_path_rate: Stochastic depth of the last block.
        init_cfg: As in mmengine. Without it, the layers keep Mamba's own initialization.
        norm_eval: Accepted as by every backbone. This one has no batch norm.
        **mixer_options: `d_state`, `d_conv`, `expand`, `bidirectional` and `discretization`.
    """

    arch_zoo = {
        "tiny": dict(embed_dims=32, num_layers=1),
        "branch": dict(embed_dims=256, num_layers=3),
        "18m": dict(embed_dims=640, num_layers=6),
    }

    def __init__(
        self,
        arch: str | dict[str, int] = "branch",
        img_size: int | Sequence[int] = 224,
        patch_size: int = 16,
        out_indices: int | Sequence[int] = -1,
        frozen_stages: int = -1,
        drop_path_rate: float = 0.0,
        init_cfg: dict | list[dict] | None = None,
        norm_eval: bool = False,
        **mixer_options: Any,
    ) -> None:
        super().__init__(norm_eval, init_cfg)
        mixer_arguments = list(inspect.signature(MambaMixer).parameters)[1:]
        if unknown_names := sorted(mixer_options.keys() - mixer_arguments):
            names = [*inspect.signature(VisionMamba).parameters][:-1] + mixer_arguments
            raise UserError(
                f"VisionMamba has no argument {unknown_names[0]!r}. It has: {', '.join(names)}."
            )
        sizes = self.arch_zoo.get(arch, {}) if isinstance(arch, str) else arch
        if set(sizes) != {"embed_dims", "num_layers"}:
            raise UserError(
                f"arch must be one of {', '.join(self.arch_zoo)}, or a dict of embed_dims and "
                f"num_layers, not {arch!r}."
            )
        width, depth = sizes["embed_dims"], sizes["num_layers"]
        self.out_indices = resolve_out_indices(out_indices, depth)
        self.patch_size, self.frozen_stages = patch_size, frozen_stages

        rows, columns = (math.ceil(side / patch_size) for side in to_2tuple(img_size))
        self.pos_embed = nn.Parameter(
            nn.init.trunc_normal_(torch.empty(1, width, rows, columns), std=0.02)
        )
        self.patch_embed = nn.Conv2d(3, width, patch_size, patch_size)
        self.layers = nn.ModuleList(
            MambaBlock(width, drop_path_rate * index / max(depth - 1, 1), **mixer_options)
            for index in range(depth)
        )
        self.norm = nn.LayerNorm(width)
        if frozen_stages >= 0:
            self.pos_embed.requires_grad_(False)
            self.freeze_layers([self.patch_embed, *self.layers[:frozen_stages]])
        if frozen_stages >= depth:
            self.freeze_layers([self.norm])

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        stored = state_dict.get(key := f"{prefix}pos_embed")
        if stored is not None and stored.ndim == 4:
            state_dict[key] = _resize_positions(stored, self.pos_embed.shape[2:])
        super()._load_from_state_dict(state_dict, prefix, *args)

    def init_weights(self) -> None:
        # A generic initializer would wipe the Δ bias, and with it the range of time scales.
        dt_parameters = {
            name: p.detach().clone() for name, p in self.named_parameters() if "dt_proj" in name
        }
        super().init_weights()
        if not get_pretrained_entries(self):
            self.load_state_dict(dt_parameters, strict=False)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        right, bottom = (-images.shape[axis] % self.patch_size for axis in (3, 2))
        if right or bottom:
            images = F.pad(images, (0, right, 0, bottom))
        patches = embed_patches(images, self.patch_embed)
        positions = _resize_positions(self.pos_embed, patches.shape[2:])
        grid = (patches + positions).permute(0, 2, 3, 1).contiguous()

        maps = []
        for layer in self.layers:
            grid = layer(grid)
            maps.append(grid)
        maps[-1] = self.norm(grid)
        return tuple(maps[index].permute(0, 3, 1, 2) for index in self.out_indices)
