"""Compile serial kernels, and run them on as many threads as torch uses."""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

# Waking a thread costs more than this many elements of work.
_MIN_PARALLEL_ELEMENTS = 50_000
# About a millisecond of work, beside which starting a partition costs little.
_MIN_PARTITION_ELEMENTS = 3_000_000
_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_is_forked = False
# Passed for an optional argument that is absent, so that a kernel is compiled only once.
EMPTY_MATRIX = np.empty((0, 0), np.float32)

inline: Callable[[Callable[..., Any]], Any] = numba.njit(forceinline=True, error_model="numpy")


def compile_kernel(function: Callable[..., None]) -> Any:
    """Compile `function(first, last, *arguments)`, which runs the jobs in that range."""
    options = dict(nogil=True, error_model="numpy")
    try:
        # numba caches beside the source or, if that is read-only, in the user's cache directory.
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Neither can be written.
        return numba.njit(**options)(function)


@inline
def allocate_scratch(rows: int, columns: int, lanes: int) -> np.ndarray:
    """Return a zeroed float32 buffer, aligned to a cache line."""
    size = rows * columns * lanes
    memory = np.zeros(size + 16, np.float32)
    start = (-np.intp(memory.ctypes.data) % 64) // 4
    return memory[start : start + size].reshape(rows, columns, lanes)


@inline
def get_inner_range(first: int, last: int, outer: int, inner_count: int) -> tuple[int, int]:
    """Return the range of inner indices for `outer`, where job = outer * inner_count + inner."""
    return max(first - outer * inner_count, 0), min(last - outer * inner_count, inner_count)


def launch_kernel(
    function: Callable[..., None],
    job_count: int,
    element_count: int,
    *arguments: Any,
    max_partitions_per_thread: int = 8,
) -> None:
    """Partition jobs over threads. Each job owns its output, so any thread count gives one result.

    Tensors must be contiguous, and arrive as arrays over the same memory. `element_count` estimates
    the work. A large launch has several partitions for each thread, which the threads take from a
    queue, so that a thread that shares its core with another process takes fewer.
    """
    arrays = [to_array(value) if isinstance(value, Tensor) else value for value in arguments]
    thread_count = min(torch.get_num_threads(), job_count)
    if thread_count <= 1 or element_count < _MIN_PARALLEL_ELEMENTS:
        function(0, job_count, *arrays)
        return

    partitions_per_thread = min(
        element_count // (thread_count * _MIN_PARTITION_ELEMENTS),
        job_count // thread_count,
        max_partitions_per_thread,
    )
    partition_count = thread_count * max(partitions_per_thread, 1)
    partitions = iter(range(partition_count))
    errors: list[BaseException] = []

    def run_partitions(_: object = None) -> None:
        try:
            for index in partitions:
                last = job_count * (index + 1) // partition_count
                function(job_count * index // partition_count, last, *arrays)
        except BaseException as error:  # A C callback would swallow it, Ctrl-C included.
            errors.append(error)

    if not _is_forked and (run_parallel := _get_openmp_launcher()):
        run_parallel(_Task(run_partitions), None, torch.get_num_threads(), 0)
    else:
        list(_get_thread_pool(thread_count).map(run_partitions, range(thread_count)))
    if errors:
        raise errors[0]


def to_array(tensor: Tensor) -> np.ndarray:
    """Return a view of `tensor`, with bfloat16 as int16. Autograd must not be recording it."""
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def to_tensor(array: np.ndarray) -> Tensor:
    """Return a view of `array`, with int16 as bfloat16."""
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if array.dtype == np.int16 else tensor


def allocate_array(shape: tuple[int, ...], is_bfloat16: bool = False) -> np.ndarray:
    """Return an uninitialized array from torch's allocator, which aligns it to a cache line."""
    return torch.empty(
        shape, dtype=torch.int16 if is_bfloat16 else torch.float32, device="cpu"
    ).numpy()


@cache
def _get_openmp_launcher() -> Any:
    """Return torch's `GOMP_parallel`. Its idle threads spin, and would starve a second pool."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


@cache
def _get_thread_pool(thread_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count, thread_name_prefix="mambacnn")


def _reset_after_fork() -> None:
    # A child has none of its parent's threads, and OpenMP would wait for them for ever.
    global _is_forked
    _is_forked = True
    _get_thread_pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
