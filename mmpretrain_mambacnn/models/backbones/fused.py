"""Run timm's inverted residual blocks and batch norms on the fused CPU kernels.

Modules change class in place, so their parameters, names and state dicts stay timm's. Each keeps
its original class as a direct base, which is where mmengine's initializers look for `layer`.
"""

import torch
from timm.layers import BatchNormAct2d, Conv2dSame
from timm.layers.padding import get_same_padding
from timm.models._efficientnet_blocks import DepthwiseSeparableConv, InvertedResidual, SqueezeExcite
from torch import Tensor, nn

from ...ops.layers import can_fuse, can_multiply, can_use_matrix_kernel, has_matrix_shape, linear


def has_mobile_blocks(model: nn.Module) -> bool:
    """Return whether `model` has the narrow blocks that the kernels are tuned for."""
    return any(isinstance(m, InvertedResidual | DepthwiseSeparableConv) for m in model.modules())


def fuse_modules(model: nn.Module) -> None:
    """Change each supported submodule of `model` to its fused subclass, in place."""
    for module in model.modules():
        module_type = type(module)
        if module_type is InvertedResidual and _is_supported_block(module, "bn1", "bn2"):
            module.__class__ = FusedInvertedResidual
        elif module_type is DepthwiseSeparableConv and _is_supported_block(module, "bn1"):
            module.__class__ = FusedDepthwiseSeparableConv
        elif module_type is BatchNormAct2d and _is_supported_norm(module):
            module.__class__ = FusedBatchNormAct2d
        elif module_type is nn.BatchNorm2d and _is_supported_norm(module):
            module.__class__ = FusedBatchNorm2d
        elif type(module) is nn.Conv2d and _is_pointwise(module):
            module.__class__ = FusedPointwiseConv2d


def _has_silu(norm: nn.Module) -> bool:
    return isinstance(norm._modules.get("act"), nn.SiLU)


def _is_pointwise(conv: nn.Conv2d) -> bool:
    return conv.kernel_size == conv.stride == (1, 1) and conv.padding == (0, 0) and conv.groups == 1


def _is_supported_norm(norm: nn.Module) -> bool:
    return (
        isinstance(norm, nn.BatchNorm2d)
        and norm.affine
        and norm.track_running_stats
        and norm.momentum is not None
        and isinstance(getattr(norm, "drop", nn.Identity()), nn.Identity)
        and isinstance(getattr(norm, "act", nn.Identity()), nn.Identity | nn.SiLU)
    )


def _is_supported_block(block: InvertedResidual, *norm_names: str) -> bool:
    norms = map(block.get_submodule, norm_names)
    conv, gate = block.conv_dw, block.se
    return (
        all(_is_supported_norm(norm) and _has_silu(norm) for norm in norms)
        and type(conv) in (nn.Conv2d, Conv2dSame)
        and conv.groups == conv.in_channels == conv.out_channels
        and conv.dilation == (1, 1)
        and conv.stride[0] == conv.stride[1]
        and block.conv_s2d is None
        and isinstance(block.aa, nn.Identity)
        and type(gate) is SqueezeExcite
        and isinstance(gate.act1, nn.SiLU)
        and type(gate.gate).__name__ == "Sigmoid"
    )


def _can_fuse_norm(x: Tensor, norm: nn.Module, in_channels: int) -> bool:
    # A norm may have become synchronized, or changed dtype, since it was fused.
    return (
        isinstance(norm, nn.BatchNorm2d)
        and norm.weight.dtype == torch.float32
        and x.ndim == 4
        and can_fuse(x, norm.num_features)
        and x.shape[1] == in_channels
    )


def _has_hooks(block: nn.Module) -> bool:
    """Return whether a child has forward hooks, which a fused kernel would bypass."""
    return any(
        child._forward_hooks or child._forward_pre_hooks
        for child in block._modules.values()
        if child is not None
    )


def _is_inference(block: nn.Module, x: Tensor) -> bool:
    """Return whether all of `block` is in eval mode, with no gradient to record."""
    if block.training or any(
        child.training for child in block._modules.values() if child is not None
    ):
        return False
    return not torch.is_grad_enabled() or not any(t.requires_grad for t in (x, *block.parameters()))


def _to_channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).contiguous()


def _get_se_parameters(gate: SqueezeExcite) -> tuple[Tensor, ...]:
    reduction, expansion = gate.conv_reduce, gate.conv_expand
    return reduction.weight, reduction.bias, expansion.weight, expansion.bias


def _get_padding(conv: nn.Conv2d, x: Tensor) -> tuple[int, int, int, int]:
    """Return the left, right, top and bottom padding for (batch, channels, height, width)."""
    vertical, horizontal = (
        get_same_padding(x.shape[2 + axis], conv.kernel_size[axis], conv.stride[axis], 1)
        if isinstance(conv, Conv2dSame)
        else 2 * int(conv.padding[axis])
        for axis in (0, 1)
    )
    return horizontal // 2, (horizontal + 1) // 2, vertical // 2, (vertical + 1) // 2


def _run_norm_act(x: Tensor, norm: nn.BatchNorm2d, gate: SqueezeExcite | None = None) -> Tensor:
    from ...ops.cpu.norm import apply_norm_act

    se_parameters = () if gate is None else _get_se_parameters(gate)
    y = apply_norm_act(_to_channels_last(x), norm, _has_silu(norm), se_parameters)
    return y.permute(0, 3, 1, 2)


def _run_depthwise(x: Tensor, conv: nn.Conv2d, norm: nn.BatchNorm2d | None = None) -> Tensor:
    from ...ops.cpu.depthwise import depthwise_conv

    arguments = conv.weight, conv.bias, conv.stride[0], _get_padding(conv, x)
    return depthwise_conv(_to_channels_last(x), *arguments, norm).permute(0, 3, 1, 2)


def _is_fused_pair(conv: nn.Module, norm: nn.Module) -> bool:
    """Return whether a pointwise convolution and its norm can be one matrix kernel."""
    return (
        type(conv) is FusedPointwiseConv2d
        and type(norm) is FusedBatchNormAct2d
        and conv.bias is None
        and has_matrix_shape(conv.weight)
    )


def _infer_block(
    block: InvertedResidual,
    x: Tensor,
    expansion: tuple[nn.Conv2d, nn.BatchNorm2d] | None,
    depthwise_norm: nn.BatchNorm2d,
    projection: tuple[nn.Conv2d, nn.BatchNorm2d],
) -> Tensor | None:
    """Return the output from the inference kernels, or `None` if they don't apply."""
    conv = block.conv_dw
    if not (
        _is_inference(block, x)
        and can_use_matrix_kernel(x)
        and conv.bias is None
        and (expansion is None or _is_fused_pair(*expansion))
        and _is_fused_pair(*projection)
        and not _has_silu(projection[1])
    ):
        return None
    from ...ops.cpu.block import ConvNorm, infer_block

    return infer_block(
        _to_channels_last(x),
        ConvNorm(expansion[0].weight, expansion[1]) if expansion else None,
        ConvNorm(conv.weight, depthwise_norm),
        conv.stride[0],
        _get_padding(conv, x),
        _get_se_parameters(block.se),
        ConvNorm(projection[0].weight, projection[1]),
        block.has_skip,
    ).permute(0, 3, 1, 2)


class FusedPointwiseConv2d(nn.Conv2d):
    """A 1×1 `nn.Conv2d` on the CPU matrix kernel."""

    def forward(self, x: Tensor) -> Tensor:
        if can_use_matrix_kernel(x) and x.ndim == 4:
            rows = x.permute(0, 2, 3, 1)
            if can_multiply(rows, self.weight):
                return linear(rows, self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)
        return super().forward(x)


class _FusedNorm(nn.BatchNorm2d):
    def forward(self, x: Tensor) -> Tensor:
        if _can_fuse_norm(x, self, self.num_features):
            return _run_norm_act(x, self)
        return super().forward(x)


class FusedBatchNorm2d(_FusedNorm, nn.BatchNorm2d):
    """`nn.BatchNorm2d` on the fused CPU kernels."""


class FusedBatchNormAct2d(_FusedNorm, BatchNormAct2d):
    """timm's `BatchNormAct2d` on the fused CPU kernels."""


class FusedInvertedResidual(InvertedResidual):
    """timm's block, with everything between its two pointwise convolutions in two kernels."""

    def forward(self, x: Tensor) -> Tensor:
        if not _can_fuse_norm(x, self.bn1, self.conv_pw.in_channels) or _has_hooks(self):
            return super().forward(x)
        expansion, projection = (self.conv_pw, self.bn1), (self.conv_pwl, self.bn3)
        if (y := _infer_block(self, x, expansion, self.bn2, projection)) is not None:
            return y
        y = _run_depthwise(self.conv_pw(x), self.conv_dw, self.bn1)
        y = self.bn3(self.conv_pwl(_run_norm_act(y, self.bn2, self.se)))
        return self.drop_path(y) + x if self.has_skip else y


class FusedDepthwiseSeparableConv(DepthwiseSeparableConv):
    """timm's block without an expansion, on the fused CPU kernels."""

    def forward(self, x: Tensor) -> Tensor:
        if not _can_fuse_norm(x, self.bn1, self.conv_dw.in_channels) or _has_hooks(self):
            return super().forward(x)
        if (y := _infer_block(self, x, None, self.bn1, (self.conv_pw, self.bn2))) is not None:
            return y
        y = _run_norm_act(_run_depthwise(x, self.conv_dw), self.bn1, self.se)
        y = self.bn2(self.conv_pw(y))
        return self.drop_path(y) + x if self.has_skip else y
