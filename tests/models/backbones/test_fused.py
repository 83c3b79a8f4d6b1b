"""Whole backbones on the CPU kernels, against the same weights on torch's operators."""

import pytest
import torch

from mmpretrain_mambacnn.models import TimmFeatures, VisionMamba
from mmpretrain_mambacnn.ops import use_backend

BUILDERS = {
    "efficientnet": lambda: TimmFeatures("tf_efficientnet_b0", False),
    "mamba": lambda: VisionMamba("tiny", patch_size=8),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_outputs_and_gradients_match_the_reference_backend(name):
    torch.manual_seed(0)
    backbone, images, results = BUILDERS[name](), torch.randn(3, 3, 64, 96), []
    with torch.no_grad():
        for _ in range(3):  # Move the running statistics away from their initial values.
            backbone(images)
    backbone.eval()
    for backend in ("auto", "reference"):
        with use_backend(backend):
            (output,) = backbone(images)
            loss = (output * torch.linspace(-1, 1, output.shape[1])[:, None, None]).sum()
            gradients = torch.autograd.grad(loss, list(backbone.parameters()))
            with torch.inference_mode():
                (inference_output,) = backbone(images)
        results.append([output, inference_output, torch.cat([g.flatten() for g in gradients])])
    for actual, expected in zip(*results, strict=True):
        assert (actual - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize(
    ("model_name", "expected"), [("test_efficientnet", True), ("test_resnet", False)]
)
def test_only_models_with_mobile_blocks_are_fused(model_name, expected):
    modules = TimmFeatures(model_name, False).modules()
    assert any(type(module).__name__.startswith("Fused") for module in modules) == expected
