"""Audit a data set before training."""

from typing import Any

from ..data.audit import Audit, audit_manifest
from ..data.manifest import build_manifest
from ..io.files import Paths


def check_data(data_root: Paths, **options: Any) -> Audit:
    """Audit the images with the labels and the split that training would use.

    Args:
        data_root: One or more directories of images.
        **options: Keyword arguments of `build_manifest`, such as `classes` and `labels`.

    Returns:
        The findings. `Audit.faults` is 0 if nothing needs correcting.
    """
    return audit_manifest(build_manifest(data_root, allow_unreadable=True, **options))
