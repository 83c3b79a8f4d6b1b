"""The CPU kernels outside the scan, against torch's and timm's own layers."""

import copy

import pytest
import torch
import torch.nn.functional as F
from timm.layers import BatchNormAct2d
from timm.models._efficientnet_blocks import DepthwiseSeparableConv, InvertedResidual, SqueezeExcite

from mmpretrain_mambacnn.models.backbones.fused import fuse_modules
from mmpretrain_mambacnn.ops import layers
from mmpretrain_mambacnn.ops.cpu import block
from mmpretrain_mambacnn.ops.cpu.depthwise import depthwise_conv
from mmpretrain_mambacnn.ops.cpu.linear import apply_linear

BLOCK = dict(act_layer=torch.nn.SiLU, se_layer=SqueezeExcite)
LAYERS = {
    "3x3": lambda: InvertedResidual(16, 16, 3, exp_ratio=3, **BLOCK),
    "5x5 stride 2": lambda: InvertedResidual(16, 24, 5, 2, exp_ratio=2, **BLOCK),
    "same padding": lambda: InvertedResidual(16, 32, 3, 2, pad_type="same", exp_ratio=2, **BLOCK),
    "wide gate": lambda: InvertedResidual(24, 24, 3, exp_ratio=4, **BLOCK),
    "separable": lambda: DepthwiseSeparableConv(16, 32, **BLOCK),
    "norm and SiLU": lambda: BatchNormAct2d(16, act_layer=torch.nn.SiLU),
    "norm": lambda: torch.nn.BatchNorm2d(16),
}


@pytest.fixture(autouse=True)
def enable_matrix_kernel(monkeypatch):
    """Test the matrix kernel on every processor, not only where it is the default."""
    monkeypatch.setattr(layers, "_HAS_MATRIX_KERNEL", True)


def make_input(name):
    return torch.randn(3, 24 if name == "wide gate" else 16, 10, 19) + 2


def perturb_weights(layer):
    """Change weights and statistics through `.data`, which no version counter sees."""
    for tensor in layer.state_dict().values():
        if tensor.is_floating_point():
            tensor.data += 0.3 * torch.rand_like(tensor) - 0.1


def assert_close_in_norm(actual, expected, tolerance):
    for a, b in zip(actual, expected, strict=True):
        assert (a.double() - b).norm() <= tolerance * (b.double().norm() + 1e-2)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("bf16", [False, True])
def test_fused_modules_match_timm(name, training, bf16):
    torch.manual_seed(0)
    reference = LAYERS[name]().train(training)
    for parameter in reference.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    fused = copy.deepcopy(reference)
    fuse_modules(fused)
    assert type(fused) is not type(reference)

    x, results = make_input(name), []
    for layer, dtype in (
        (fused, torch.bfloat16 if bf16 else torch.float32),
        (reference.double(), torch.float64),
    ):
        layer_input = x.to(dtype, copy=True).requires_grad_()
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            y = layer(layer_input)
        grad = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y.dtype)
        results.append(
            [y, *layer.buffers(), *torch.autograd.grad(y, [layer_input, *layer.parameters()], grad)]
        )
    assert_close_in_norm(*results, tolerance=0.1 if bf16 else 1e-4)


@pytest.mark.parametrize("seed", range(30))
def test_depthwise_matches_conv2d_in_any_geometry(seed):
    torch.manual_seed(seed)
    kernel_height, kernel_width, stride = (int(torch.randint(1, top, ())) for top in (6, 6, 4))
    padding = tuple(
        int(torch.randint(size, ()))
        for size in (kernel_width, kernel_width, kernel_height, kernel_height)
    )
    height, width = (size + int(torch.randint(20, ())) for size in (kernel_height, kernel_width))
    shapes = [(2, height, width, 32), (32, 1, kernel_height, kernel_width), (32,)]
    x, weight, bias = tensors = [torch.randn(shape, requires_grad=True) for shape in shapes]
    channels_first = F.pad(x.permute(0, 3, 1, 2), padding)
    expected = F.conv2d(channels_first, weight, bias, stride, groups=32).permute(0, 2, 3, 1)
    actual, grad = depthwise_conv(x, weight, bias, stride, padding), torch.randn_like(expected)
    assert_close_in_norm(
        *([y, *torch.autograd.grad(y, tensors, grad)] for y in (actual, expected)), 1e-5
    )


def test_statistics_are_accurate_with_a_large_mean():
    norm = torch.nn.BatchNorm2d(16, momentum=1.0)
    fuse_modules(norm)
    x = 1000 + torch.randn(4, 16, 30, 30)
    norm(x)
    torch.testing.assert_close(norm.running_var, x.var((0, 2, 3)), rtol=1e-3, atol=0)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("has_matrix_kernel", [True, False])
@torch.no_grad()
def test_inference_follows_changes_of_the_weights(name, has_matrix_kernel, monkeypatch):
    monkeypatch.setattr(layers, "_HAS_MATRIX_KERNEL", has_matrix_kernel)
    monkeypatch.setattr(block, "_CACHED_ELEMENTS", 20_000)  # The batch is split into chunks.
    torch.manual_seed(0)
    reference, x = LAYERS[name]().eval(), make_input(name)
    fused = copy.deepcopy(reference)
    fuse_modules(fused)
    for _ in range(2):
        perturb_weights(fused)
        reference.load_state_dict(fused.state_dict())
        assert_close_in_norm([fused(x)], [reference(x)], 1e-5)


@torch.no_grad()
def test_forward_hooks_inside_a_block_are_called():
    layer, shapes = LAYERS["3x3"]().eval(), []
    fuse_modules(layer)
    layer.conv_dw.register_forward_hook(lambda module, inputs, output: shapes.append(output.shape))
    layer(make_input("3x3"))
    assert shapes == [(3, 48, 10, 19)]


def compute_linear_gradients(function, tensors, grad, thread_count):
    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        y = function(*tensors)
        return [y, *torch.autograd.grad(y, tensors, grad)]
    finally:
        torch.set_num_threads(original_thread_count)


@pytest.mark.parametrize(
    ("row_count", "in_channels", "out_channels"),
    [
        (1, 16, 16),
        (49, 1152, 200),
        (49, 200, 1152),
        (131, 24, 104),
        (9001, 40, 24),
        (700, 512, 264),
    ],
)
def test_linear_matches_torch_on_any_thread_count(row_count, in_channels, out_channels):
    torch.manual_seed(0)
    shapes = [(row_count, in_channels), (out_channels, in_channels), (out_channels,)]
    tensors = [torch.randn(shape, requires_grad=True) for shape in shapes]
    grad = torch.randn(row_count, out_channels)
    serial, parallel = (compute_linear_gradients(apply_linear, tensors, grad, n) for n in (1, 3))
    expected = compute_linear_gradients(F.linear, tensors, grad, 1)
    torch.testing.assert_close(serial, expected, rtol=1e-4, atol=1e-3)
    torch.testing.assert_close(parallel[:3], serial[:3], rtol=0, atol=0)
