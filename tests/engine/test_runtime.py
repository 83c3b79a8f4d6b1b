import pytest
import torch

from mmpretrain_mambacnn.engine import runtime
from mmpretrain_mambacnn.errors import UserError

CPU, GPU = torch.device("cpu"), torch.device("cuda")


@pytest.mark.parametrize(
    ("name", "device", "fast_bf16", "expected"),
    [
        ("auto", CPU, True, "bf16"),
        ("auto", CPU, False, "fp32"),
        ("amp", CPU, False, "bf16"),
        ("amp", GPU, False, "fp16"),
        ("amp", GPU, True, "bf16"),
        ("fp32", GPU, True, "fp32"),
    ],
)
def test_precision_follows_the_processor(monkeypatch, name, device, fast_bf16, expected):
    monkeypatch.setattr(runtime, "has_fast_bf16", lambda device: fast_bf16)
    assert runtime.choose_precision(name, device) == expected


@pytest.mark.parametrize("name", ["tpu", "cuda:99", "cpu:x"])
def test_unavailable_device_raises_an_error(name):
    with pytest.raises(UserError, match="is not available"):
        runtime.choose_device(name)


def test_allocator_is_unchanged_without_glibc(monkeypatch):
    calls = []
    monkeypatch.setattr(runtime.platform, "libc_ver", lambda: ("musl", "1.2"))
    monkeypatch.setattr(runtime.ctypes, "CDLL", calls.append)
    runtime.keep_freed_memory()
    assert calls == []
