"""Patches for upstream bugs that no subclass can fix, each with its reason."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any

import cv2
import mmcv
import mmengine.device.utils
import numpy as np
import torch
from mmengine.config import Config
from mmengine.logging import HistoryBuffer
from mmengine.runner import Runner
from mmpretrain.registry import RUNNERS


def apply_patches() -> None:
    """Apply the patches, once, before any other import of mmpretrain's models."""
    _import_mmpretrain_models()
    _allow_mmengine_checkpoints()
    _patch_running_tool()
    _patch_runner_from_cfg()
    mmcv.adjust_hue = _adjust_hue


def set_mmengine_device(device_type: str) -> None:
    """Set the device type of autocast and collectives, for which mmengine has no setter."""
    mmengine.device.utils.DEVICE = device_type


def replace_function(original: Callable, replacement: Callable) -> None:
    """Rebind `original` in every loaded module, including a script that has imported it by name."""
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get(original.__name__) is original:
            setattr(module, original.__name__, replacement)


def _import_mmpretrain_models() -> None:
    dependency: Any = import_module("mmpretrain.utils.dependency")
    if dependency.WITH_MULTIMODAL and dependency.satisfy_requirement("transformers>=5"):
        # mmpretrain's multimodal models raise a TypeError at import under transformers 5.
        dependency.WITH_MULTIMODAL = False
    with warnings.catch_warnings():
        # mmcv-lite warns about compiled operators that no classifier uses.
        warnings.filterwarnings("ignore", "Fail to import ``MultiScaleDeformableAttention")
        import_module("mmpretrain.models")


def _patch_running_tool() -> None:
    """Adapt the calls in two of mmpretrain's tools, if one is running, to current libraries."""
    tool: Any = sys.modules["__main__"]
    name = Path(getattr(tool, "__file__", None) or "").name
    adjust_bbox = name == "browse_dataset.py" and getattr(tool, "adjust_bbox", None)
    if adjust_bbox and "renderer" in signature(adjust_bbox).parameters:
        tool.adjust_bbox = partial(adjust_bbox, renderer=None)
    tsne = name == "vis_tsne.py" and getattr(tool, "TSNE", None)
    if tsne and "n_iter" not in signature(tsne).parameters:
        tool.TSNE = lambda n_iter, **options: tsne(max_iter=n_iter, **options)


def _patch_runner_from_cfg() -> None:
    """Honor `runner_type` in `Runner.from_cfg`, which `confusion_matrix.py` calls directly."""
    from_cfg = Runner.from_cfg.__func__

    def build_runner(cls: type[Runner], cfg: Config) -> Runner:
        is_redirected = cls is Runner and cfg.get("runner_type") == "MambaRunner"
        return RUNNERS.build(cfg) if is_redirected else from_cfg(cls, cfg)

    Runner.from_cfg = classmethod(build_runner)


def _adjust_hue(img: np.ndarray, hue_factor: float, backend: str | None = None) -> np.ndarray:
    """Shift the hue. mmcv's version, which `ColorJitter` calls, overflows under numpy 2."""
    if img.ndim == 2:
        return img
    hsv = cv2.cvtColor(img.astype(np.uint8), cv2.COLOR_BGR2HSV_FULL)
    hsv[..., 0] += np.uint8(int(hue_factor * 255) % 256)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR_FULL).astype(img.dtype)


def _get_history_statistic(owner: object, name: str) -> Any:
    if owner is not HistoryBuffer or name not in ("min", "max", "current", "mean"):
        raise AttributeError(f"A checkpoint may not look up {name!r}")
    return getattr(HistoryBuffer, name)


def _allow_mmengine_checkpoints() -> None:
    """Allow the log buffers in mmengine's checkpoints under `weights_only`, and nothing else."""
    dtypes = {type(np.dtype(code)) for code in "?bhilqBHILQefd"}
    constructors: list[Any] = [np.empty(0).__reduce__()[0], np.float64(0).__reduce__()[0]]
    torch.serialization.add_safe_globals(
        [
            *(HistoryBuffer, np.ndarray, np.dtype, *dtypes),
            *(
                (function, f"numpy.{core}.multiarray.{function.__name__}")
                for function in constructors
                for core in ("core", "_core")
            ),
            (_get_history_statistic, "builtins.getattr"),
            bytes,  # An empty `bytes`, as in a training record, is pickled as a call of the type.
        ]
    )
