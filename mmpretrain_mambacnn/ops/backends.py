"""The table of scan backends, and the setting that selects one."""

import os
import shutil
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch

from ..errors import UserError

DISCRETIZATIONS = ("zoh", "euler")


class Backend(NamedTuple):
    """One implementation of the selective scan.

    Attributes:
        module: Its module, relative to this package. It is imported at first use.
        function: The module's differentiable scan function. With `None`, the module has `forward`
            and `backward` kernels instead, which run behind the custom operator.
        package: The package that it needs. Such a backend computes in float32.
        device_type: The device type that it needs, or `None` for any.
        discretizations: The discretizations that it implements.
        is_automatic: Whether `auto` may select it.
        find_platform_problem: Returns why it can't run on a device of its type, or `None`.
    """

    module: str
    function: str | None = None
    package: str | None = None
    device_type: str | None = None
    discretizations: tuple[str, ...] = DISCRETIZATIONS
    is_automatic: bool = True
    find_platform_problem: Callable[[torch.device], str | None] | None = None


@cache
def _find_triton_problem(device: torch.device) -> str | None:
    """Check the GPU's age, and the C toolchain with which Triton builds its launcher."""
    if (capability := torch.cuda.get_device_capability(device)) < (7, 0):
        return f"it needs compute capability 7.0, and {device} has {capability[0]}.{capability[1]}"
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    # The Windows build of Triton bundles a compiler.
    if os.name != "nt" and not any(map(shutil.which, compilers)):
        return f"it needs a C compiler, and {' or '.join(compilers)} was not found"
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")  # As in Triton.
    if not (header := Path(sysconfig.get_path("include", scheme), "Python.h")).is_file():
        return f"it needs Python's development headers, and {header} does not exist"
    return None


# `auto` selects the first automatic backend that supports the input.
BACKEND_TABLE = {
    "numba": Backend(".cpu.scan", package="numba", device_type="cpu"),
    "triton": Backend(
        ".triton.scan",
        package="triton",
        device_type="cuda",
        find_platform_problem=_find_triton_problem,
    ),
    "mamba_ssm": Backend(
        ".mamba_ssm_scan",
        "selective_scan_mamba_ssm",
        package="mamba_ssm",
        device_type="cuda",
        discretizations=("euler",),
        is_automatic=False,
    ),
    "torch": Backend(".reference", "selective_scan_chunked"),
    "reference": Backend(".reference", "selective_scan_reference", is_automatic=False),
}
BACKENDS = ("auto", *BACKEND_TABLE)

_process_backend = "auto"
_context_backend: ContextVar[str | None] = ContextVar("backend", default=None)
_find_package = cache(find_spec)


def get_backend() -> str:
    """Return the name from the innermost `use_backend` block, or else from `set_backend`."""
    return _context_backend.get() or _process_backend


def set_backend(name: str) -> None:
    """Select the backend for the whole process.

    Args:
        name: One of `BACKENDS`. `'auto'` selects by device and dtype.
    """
    global _process_backend
    _process_backend = _validate_name(name)


@contextmanager
def use_backend(name: str | None) -> Iterator[None]:
    """Select the backend inside a `with` block, for the current thread or task only.

    Args:
        name: One of `BACKENDS`, or `None` to keep the current setting.
    """
    token = _context_backend.set(_context_backend.get() if name is None else _validate_name(name))
    try:
        yield
    finally:
        _context_backend.reset(token)


def resolve_backend(
    device: torch.device, dtype: torch.dtype = torch.float32, discretization: str = "zoh"
) -> str:
    """Resolve the current setting to the backend that runs a scan.

    Args:
        device: The device of the scan's input.
        dtype: The dtype of the scan's input.
        discretization: `'zoh'` or `'euler'`.

    Returns:
        A key of `BACKEND_TABLE`.

    Raises:
        UserError: If an explicitly selected backend does not support these arguments.
    """
    if (selected := get_backend()) == "auto":
        return next(
            name
            for name, backend in BACKEND_TABLE.items()
            if backend.is_automatic
            and backend.device_type in (None, device.type)
            and not _get_unsupported_reason(backend, device, dtype, discretization)
        )
    if reason := _get_unsupported_reason(BACKEND_TABLE[selected], device, dtype, discretization):
        raise UserError(f"The {selected} backend can't run: {reason}. Use backend='auto'.")
    return selected


def _validate_name(name: str) -> str:
    if name not in BACKENDS:
        raise UserError(f"backend must be one of {', '.join(BACKENDS)}, not {name!r}.")
    return name


def _get_unsupported_reason(
    backend: Backend, device: torch.device, dtype: torch.dtype, discretization: str
) -> str | None:
    if backend.package and dtype == torch.float64:
        return "it computes in float32, and the input is float64"
    if backend.package and not _find_package(backend.package):
        return f"the package {backend.package} is not installed"
    if discretization not in backend.discretizations:
        return f"it implements only discretization={backend.discretizations[0]!r}"
    if backend.package == "triton" and os.environ.get("TRITON_INTERPRET") == "1":
        return None
    if backend.device_type not in (None, device.type):
        return f"it needs a {backend.device_type} device, and the model is on {device.type}"
    return backend.find_platform_problem(device) if backend.find_platform_problem else None
