"""Test the scan against independent implementations, and as a torch operator."""

import os
import shutil

import numpy as np
import pytest
import torch
from mambapy.mamba import MambaBlock
from scanning_dataset import ScanningDataset
from scipy.signal import cont2discrete
from tiny import REPOSITORY_ROOT, run_python
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

from mmpretrain_mambacnn.ops import selective_scan, selective_scan_reference
from mmpretrain_mambacnn.ops.scan import scan_op


def make_inputs(batch=2, length=9, channels=5, state=3, dtype=torch.float32):
    torch.manual_seed(0)
    u, delta = torch.randn(batch, length, channels), torch.rand(batch, length, channels) + 0.01
    A, (B, C) = -torch.rand(channels, state) * 3 - 0.1, torch.randn(2, batch, length, state)
    return [
        x.to(dtype).clone().requires_grad_() for x in (u, delta, A, B, C, torch.randn(channels))
    ]


@pytest.mark.parametrize("scale", [1e-8, 1e-3, 1, 1e4])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-5)])
@torch.no_grad()
def test_zoh_matches_scipy(scale, dtype, tolerance):
    u, delta, A, B, C, _ = make_inputs(batch=1, dtype=dtype)
    delta = delta * scale
    expected = np.zeros(u.shape[1:])
    for channel in range(u.shape[2]):
        state = np.zeros((3, 1))
        for t in range(u.shape[1]):
            matrices = (A[channel].diag(), B[0, t, :, None], C[0, t, None], torch.zeros(1, 1))
            system = tuple(matrix.double().numpy() for matrix in matrices)
            a, b, c, *_ = cont2discrete(system, float(delta[0, t, channel]), method="zoh")
            state = a @ state + b * float(u[0, t, channel])
            expected[t, channel] = (c @ state).item()
    error = np.abs(selective_scan(u, delta, A, B, C)[0].numpy() - expected).max()
    assert error <= tolerance * np.abs(expected).max()


def test_euler_matches_mambapy():
    tensors = make_inputs(length=37)
    expected = MambaBlock.selective_scan(None, *tensors)
    torch.testing.assert_close(selective_scan(*tensors, discretization="euler"), expected)


@pytest.mark.parametrize("discretization", ["zoh", "euler"])
@pytest.mark.parametrize("scale", [1e-3, 1])
def test_the_reference_passes_gradcheck(discretization, scale):
    def run_scan(u, delta, *rest):
        return selective_scan_reference(u, delta * scale, *rest, discretization=discretization)

    assert torch.autograd.gradcheck(run_scan, make_inputs(1, 4, 2, 2, torch.float64))


@pytest.mark.parametrize("gated", [False, True])
def test_opcheck(gated):
    u, *rest = make_inputs(length=40)
    bias, z = (torch.randn(shape, requires_grad=True) for shape in (5, u.shape))
    arguments = (u, *rest, bias, z if gated else None, True, gated, gated, "numba", True)
    assert set(torch.library.opcheck(scan_op, arguments).values()) == {"SUCCESS"}


def test_flops_are_counted():
    with FlopCounterMode(display=False) as counter:
        selective_scan(*make_inputs()).sum().backward()
    assert counter.get_total_flops() == 4 * 2 * (2 * 9 * 5) * (4 * 3 + 1)


def test_no_state_is_kept_for_each_step():
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()), lambda x: x):
        selective_scan(*make_inputs(2, 128, 32, 16))
    assert max(saved) == 2 * 128 * 32


def test_invalid_shapes_are_rejected():
    u, delta, A, B, C, D = make_inputs()
    with pytest.raises(ValueError, match=r"B must have shape \(2, 9, 3\)"):
        selective_scan(u, delta, A, B[:, :4], C, D)
    with pytest.raises(ValueError, match="discretization"):
        selective_scan(u, delta, A, B, C, D, discretization="tustin")


def compute_gradients(threads):
    original_thread_count = torch.get_num_threads()
    tensors = make_inputs(4, 20, 160, 16)
    torch.set_num_threads(threads)
    try:
        y = selective_scan(*tensors)
        return [y.detach(), *torch.autograd.grad(y, tensors, y)], torch.get_num_threads()
    finally:
        torch.set_num_threads(original_thread_count)


def test_threads_change_neither_results_nor_the_torch_thread_count():
    (serial, _), (parallel, threads) = compute_gradients(1), compute_gradients(3)
    torch.testing.assert_close(serial, parallel, rtol=0, atol=0)
    assert threads == 3


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_loader_workers_can_scan(method):
    dataset = ScanningDataset()
    compute_gradients(2)  # The parent has started its threads.
    loader = DataLoader(dataset, None, num_workers=1, multiprocessing_context=method, timeout=200)
    torch.testing.assert_close(next(iter(loader)), dataset[0])


def test_kernels_are_cached_when_the_install_directory_is_not_writable(tmp_path):
    package = tmp_path / "mmpretrain_mambacnn"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(
        REPOSITORY_ROOT / "mmpretrain_mambacnn" / "ops", package / "ops", ignore=ignored
    )
    shutil.copy(REPOSITORY_ROOT / "mmpretrain_mambacnn" / "errors.py", package)
    (package / "__init__.py").touch()
    (package / "ops" / "cpu" / "__pycache__").touch()  # Blocks even root, as permissions wouldn't.
    script = (
        "import sys, torch; from mmpretrain_mambacnn.ops.cpu.norm import compute_norm_table;"
        "compute_norm_table(torch.ones(1, 2, 2, 16), torch.nn.BatchNorm2d(16));"
        "assert 'mmengine' not in sys.modules"
    )
    home = str(tmp_path / "home")
    run_python("-c", script, cwd=tmp_path, env={**os.environ, "HOME": home, "XDG_CACHE_HOME": home})
    assert list((tmp_path / "home").rglob("norm._sum_moments*.nbc"))
