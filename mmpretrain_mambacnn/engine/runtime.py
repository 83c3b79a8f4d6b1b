"""Device, precision and the process-wide settings that tools and configs opt in to."""

import ctypes
import os
import platform

import torch

from ..errors import UserError
from ..startup import enable_huge_pages

PRECISIONS = ("auto", "amp", "fp32", "bf16", "fp16")
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Stop glibc from returning large tensors to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    enable_huge_pages()


def choose_device(name: str | None = None) -> torch.device:
    """Return the device `name`. For `None` or `'auto'`, prefer CUDA, then MPS, then the CPU."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if name in (None, "auto"):
        name = next(device_type for device_type, is_available in available.items() if is_available)
    device_type, _, index = str(name).partition(":")
    if not available.get(device_type) or not (index == "" or index.isdigit()):
        choices = ", ".join(
            device_type for device_type, is_available in available.items() if is_available
        )
        raise UserError(f"device={name!r} is not available. Available devices: {choices}.")
    if device_type != "cuda":
        return torch.device(device_type)
    device = torch.device(device_type, int(index or os.environ.get("LOCAL_RANK", "0")))
    if device.index >= torch.cuda.device_count():
        raise UserError(
            f"device={name!r} is not available: {torch.cuda.device_count()} GPUs are visible."
        )
    return device


def has_fast_bf16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 instructions. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return (
        device.type == "cpu"
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.cpu._is_avx512_bf16_supported()
    )


def choose_precision(name: str, device: torch.device) -> str:
    """Resolve `auto` and `amp` to `fp32`, `bf16` or `fp16`."""
    if name not in PRECISIONS:
        raise UserError(f"precision must be one of {', '.join(PRECISIONS)}, not {name!r}.")
    if name == "auto":
        return "bf16" if has_fast_bf16(device) else "fp32"
    if name == "amp":
        name = "fp16" if device.type == "cuda" and not has_fast_bf16(device) else "bf16"
    if name == "fp16" and device.type != "cuda":
        raise UserError("fp16 needs a CUDA device. Use bf16 or fp32.")
    return name


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Return the autocast context for `precision`: `fp32`, `bf16` or `fp16`."""
    dtype = torch.float16 if precision == "fp16" else torch.bfloat16
    return torch.autocast(device.type, dtype, enabled=precision != "fp32")


def choose_worker_count(device: torch.device) -> int:
    """Return the dataloader worker count. It is 0 on a CPU with fewer than 8 threads."""
    threads = torch.get_num_threads()
    return min(threads // 8 if device.type == "cpu" else max(threads // 2, 2), 8)
