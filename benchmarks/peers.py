"""What users would run without this package. Nothing here imports it."""

import timm
import torch
from mambapy.mamba import Mamba, MambaBlock, MambaConfig
from torch import Tensor, nn


class StockHybrid(nn.Module):
    """timm's EfficientNet-B0 beside three one-way mambapy blocks."""

    def __init__(self) -> None:
        super().__init__()
        self.cnn = timm.create_model("efficientnet_b0", num_classes=0)
        self.patches = nn.Conv2d(3, 256, 16, 16)
        self.mamba = Mamba(MambaConfig(d_model=256, n_layers=3))
        self.head = nn.Linear(1280 + 256, 5)

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.mamba(self.patches(images).flatten(2).transpose(1, 2))
        return self.head(torch.cat([self.cnn(images), tokens.mean(1)], 1))


def keep_depthwise_in_fp32(model: nn.Module) -> None:
    """Under bf16, torch's depthwise backward pass is several times slower than in fp32."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv1d | nn.Conv2d) and layer.groups > 1:
            forward = torch.autocast("cpu", enabled=False)(layer.forward)
            layer.forward = lambda x, forward=forward: forward(x.float())


def run_mambapy_scan(*tensors: Tensor) -> Tensor:
    return MambaBlock.selective_scan(None, *tensors)


def run_loop_scan(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor) -> Tensor:
    """Run the Euler scan in a Python loop over the steps."""
    state, outputs = u.new_zeros(len(u), *A.shape), []
    for dt, input_term, b, c in zip(*(x.unbind(1) for x in (delta, delta * u, B, C)), strict=True):
        state = (dt[..., None] * A).exp() * state + input_term[..., None] * b[:, None]
        outputs.append(torch.bmm(state, c[..., None])[..., 0])
    return torch.stack(outputs, 1) + D * u
