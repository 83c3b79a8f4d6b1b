"""The call into mamba-ssm, against a mock with its extension's input validation.

The rules are those of csrc/selective_scan/selective_scan.cpp in state-spaces/mamba.
"""

import sys
from types import SimpleNamespace

import pytest
import torch

from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.ops import selective_scan_reference
from mmpretrain_mambacnn.ops.mamba_ssm_scan import selective_scan_mamba_ssm

INTERFACE = "mamba_ssm.ops.selective_scan_interface"
DEFAULT_OPTIONS = dict(D=None, z=None, delta_bias=None, delta_softplus=False, reverse=False)


def run_strict_scan(u, delta, A, B, C, D=None, z=None, delta_bias=None, delta_softplus=False):
    batch, channels, length = u.shape
    size = A.shape[1]
    assert u.dtype in (torch.float32, torch.float16, torch.bfloat16)
    assert A.dtype == torch.float32
    assert A.shape == (channels, size)
    assert size <= 256
    for tensors, shape, dtype in (
        ((u, delta, z), u.shape, u.dtype),
        ((B, C), (batch, size, length), u.dtype),
        ((D, delta_bias), (channels,), torch.float32),
    ):
        for tensor in (tensor for tensor in tensors if tensor is not None):
            assert (tensor.shape, tensor.dtype) == (shape, dtype)
            assert tensor.stride(-1) == 1 or tensor.shape[-1] == 1
    options = dict(z=None if z is None else z.mT, delta_bias=delta_bias)
    options |= dict(discretization="euler", delta_softplus=delta_softplus)
    return selective_scan_reference(u.mT, delta.mT, A, B.mT, C.mT, D, **options).mT


@pytest.fixture(autouse=True)
def mock_mamba_ssm(monkeypatch):
    monkeypatch.setitem(sys.modules, INTERFACE, SimpleNamespace(selective_scan_fn=run_strict_scan))


def make_inputs(dtype=torch.float32, other_dtype=torch.float32, size=3):
    generator = torch.Generator().manual_seed(0)

    def make_strided(*shape, dtype=other_dtype):
        return torch.rand(*shape, 2, generator=generator).to(dtype)[..., 0]

    return dict(
        u=make_strided(2, 7, 5, dtype=dtype),
        delta=make_strided(2, 7, 5),
        A=-make_strided(5, size),
        B=make_strided(2, 7, size),
        C=make_strided(2, 7, size),
        D=make_strided(5),
        z=make_strided(2, 7, 5),
        delta_bias=make_strided(5),
    )


@pytest.mark.parametrize("options", [DEFAULT_OPTIONS, dict(delta_softplus=True, reverse=True)])
@pytest.mark.parametrize(
    "dtypes",
    [(torch.float32,) * 2, (torch.bfloat16,) * 2, (torch.float16, torch.float32)],
)
def test_the_call_is_accepted_and_means_the_same(dtypes, options):
    arguments = make_inputs(*dtypes) | options
    leaves = [value.requires_grad_() for value in arguments.values() if torch.is_tensor(value)]
    actual = selective_scan_mamba_ssm(**arguments)
    expected = selective_scan_reference(**arguments, discretization="euler")
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), leaves) for y in (actual, expected)))


def test_too_large_a_state_is_a_clear_error():
    assert selective_scan_mamba_ssm(**make_inputs(size=256) | DEFAULT_OPTIONS).shape == (2, 7, 5)
    with pytest.raises(UserError, match="largest state size is 256"):
        selective_scan_mamba_ssm(**make_inputs(size=257) | DEFAULT_OPTIONS)


def test_a_broken_install_is_a_clear_error(monkeypatch):
    monkeypatch.setitem(sys.modules, INTERFACE, None)
    with pytest.raises(UserError, match="Reinstall mamba-ssm"):
        selective_scan_mamba_ssm(**make_inputs() | DEFAULT_OPTIONS)
