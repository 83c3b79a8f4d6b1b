"""Process settings that must be made before torch is imported. Only the command makes them."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# An idle OpenMP thread spins for about 20 µs, and then sleeps. That covers many gaps between two
# kernels. GNU OpenMP's default is 300 times as long, for which a spinning thread keeps a core from
# the thread that it waits for whenever another process is busy. LLVM's and Intel's take
# milliseconds.
_OPENMP_DEFAULTS = {"GOMP_SPINCOUNT": "1000", "KMP_BLOCKTIME": "1"}


def is_command_process() -> bool:
    """Return whether this process is `mambacnn` or `python -m mmpretrain_mambacnn`."""
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # Python is importing the parent package of the module that it will run.
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m") == __package__
    return Path(program).name in ("mambacnn", "mambacnn.exe")


def set_openmp_defaults() -> None:
    """Limit how long idle OpenMP threads spin, unless the user has chosen a wait policy."""
    if not any(name in os.environ for name in ("OMP_WAIT_POLICY", *_OPENMP_DEFAULTS)):
        os.environ.update(_OPENMP_DEFAULTS)


def enable_huge_pages() -> None:
    """Make torch request transparent huge pages. It reads this at its first allocation only."""
    if os.path.exists("/sys/kernel/mm/transparent_hugepage"):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


@contextmanager
def prepare_imports() -> Iterator[None]:
    """Wrap the package's imports. In a program that uses it as a library, do nothing."""
    if not is_command_process():
        yield
        return
    set_openmp_defaults()
    enable_huge_pages()  # Reading a checkpoint allocates tensors before the runner is configured.
    # The imports create a million objects that live until exit. Collecting them finds no garbage.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
