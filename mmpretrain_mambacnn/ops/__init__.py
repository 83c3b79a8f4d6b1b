"""The selective scan and the fused layers around it. Nothing here imports OpenMMLab."""

from .backends import BACKENDS, get_backend, resolve_backend, set_backend, use_backend
from .reference import selective_scan_reference
from .scan import selective_scan

__all__ = [
    "BACKENDS",
    "get_backend",
    "resolve_backend",
    "selective_scan",
    "selective_scan_reference",
    "set_backend",
    "use_backend",
]
