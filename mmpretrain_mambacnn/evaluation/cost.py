"""The parameter count and computational cost of a model."""

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from ..ops import use_backend


def count_cost(model: nn.Module, size: int | tuple[int, int] = 224) -> dict[str, int]:
    """Count parameters and multiply-adds, including the scan, which mmengine's counter omits.

    Args:
        model: A module that takes images of shape (batch_size, 3, height, width).
        size: The input's side length, or its (height, width).

    Returns:
        `parameters`, and `macs` for one image.
    """
    shape = (size, size) if isinstance(size, int) else size
    images = torch.zeros(1, 3, *shape, device=next(model.parameters()).device)
    counter, was_training = FlopCounterMode(display=False), model.training
    # Only the fused scan has a FLOP formula, and on a CPU only attention's math backend does.
    with torch.no_grad(), use_backend("auto"), sdpa_kernel(SDPBackend.MATH), counter:
        model.eval()(images)
    model.train(was_training)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return dict(parameters=parameters, macs=counter.get_total_flops() // 2)
