"""Layers that run a fused CPU kernel if it supports the input, and torch operators otherwise."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from .backends import get_backend

_CHANNEL_MULTIPLE = 16
_CPU_CAPABILITY = torch.backends.cpu.get_cpu_capability()
# The matrix kernel is tuned to AVX2's registers. Other processors use torch's libraries.
_HAS_MATRIX_KERNEL = _CPU_CAPABILITY == "AVX2"
# With more channels on both sides, torch's matrix product is as fast.
_MAX_MATRIX_CHANNELS = 512


def can_use_kernels(x: Tensor) -> bool:
    """Return whether the CPU kernels may process `x`. Tracers and counters need torch operators."""
    return (
        x.is_cpu
        and x.dtype in (torch.float32, torch.bfloat16)
        and get_backend() in ("auto", "numba")
        and not (torch.compiler.is_compiling() or torch.jit.is_tracing())
        and not is_in_torch_dispatch_mode()
    )


def can_fuse(x: Tensor, channels: int) -> bool:
    """Return whether the norm and depthwise kernels support `x` with this channel count."""
    return can_use_kernels(x) and channels % _CHANNEL_MULTIPLE == 0 and x.numel() > channels


def can_use_matrix_kernel(x: Tensor) -> bool:
    """Return whether the matrix kernel suits this processor, and the precision of `x`."""
    return (
        _HAS_MATRIX_KERNEL
        and can_use_kernels(x)
        and x.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    )


def has_matrix_shape(weight: Tensor) -> bool:
    """Return whether the matrix kernel supports (out_channels, in_channels, ...) of `weight`."""
    smaller, larger = sorted(weight.shape[:2])
    return smaller % 8 == larger % 8 == 0 and 16 <= smaller <= _MAX_MATRIX_CHANNELS


def can_multiply(x: Tensor, weight: Tensor) -> bool:
    """Return whether the matrix kernel supports `x`, with its channels last, and `weight`."""
    return (
        can_use_matrix_kernel(x)
        and weight.dtype == torch.float32
        and x.shape[-1] == (in_channels := weight.shape[1])
        and has_matrix_shape(weight)
        and x.numel() >= 16 * in_channels  # Fewer rows don't repay the packing of the weight.
    )


def needs_gradient(*tensors: Tensor | None) -> bool:
    """Return whether autograd would record an operation on `tensors`."""
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def depthwise_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: tuple[int, int, int, int],
    use_silu: bool = False,
) -> Tensor:
    """Convolve (batch, height, width, channels), padded left, right, top and bottom.

    With `use_silu`, apply SiLU to the result.
    """
    if can_fuse(x, x.shape[3]) and weight.dtype == torch.float32:
        from .cpu import depthwise

        if use_silu and bias is not None and not needs_gradient(x, weight, bias):
            return depthwise.infer_depthwise_silu(x.contiguous(), weight, bias, padding)
        y = depthwise.depthwise_conv(x.contiguous(), weight, bias, 1, padding)
    else:
        channels_first = F.pad(x.permute(0, 3, 1, 2), padding)
        y = F.conv2d(channels_first, weight, bias, groups=weight.shape[0]).permute(0, 2, 3, 1)
    return F.silu(y) if use_silu else y


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `F.linear(x, weight, bias)`, from the fastest CPU implementation for the shapes."""
    if can_multiply(x, weight):
        from .cpu.linear import apply_linear

        return apply_linear(x.contiguous(), weight.contiguous(), bias)
    is_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if _CPU_CAPABILITY != "AVX512" or not (is_float32 and x.ndim == 3 and can_fuse(x, x.shape[2])):
        return F.linear(x, weight, bias)
    # Convolutions run on oneDNN, which uses AVX-512 on AMD processors. torch's BLAS doesn't.
    channels_first = x[:, None].permute(0, 3, 1, 2)
    return F.conv2d(channels_first, weight[..., None, None], bias).permute(0, 2, 3, 1)[:, 0]


def embed_patches(images: Tensor, conv: nn.Conv2d) -> Tensor:
    """Return `conv(images)` in channels-last order, where the stride equals the kernel size.

    The height and width of `images` must be multiples of the stride.
    """
    images = images.contiguous(memory_format=torch.channels_last)
    if not can_use_matrix_kernel(images) or conv._forward_hooks or conv.bias is None:
        return conv(images)
    height, width = conv.kernel_size
    patches = images.permute(0, 2, 3, 1).unflatten(2, (-1, width)).unflatten(1, (-1, height))
    rows = patches.transpose(2, 3).flatten(3)
    return linear(rows, conv.weight.permute(0, 2, 3, 1).flatten(1), conv.bias).permute(0, 3, 1, 2)
