"""The runner, its hooks and the optimizer wrapper."""

from .hooks.calibration import CalibrationHook
from .hooks.checkpoint import RunCheckpointHook
from .hooks.feature_cache import FeatureCacheHook
from .hooks.finite_check import FiniteCheckHook
from .hooks.history import HistoryHook
from .hooks.phase import PhaseSchedulerHook
from .hooks.runtime_info import DeferredRuntimeInfoHook
from .hooks.train_accuracy import TrainingAccuracyHook
from .optim_wrapper import AutocastOptimWrapper
from .runner import MambaRunner

__all__ = [
    "AutocastOptimWrapper",
    "CalibrationHook",
    "DeferredRuntimeInfoHook",
    "FeatureCacheHook",
    "FiniteCheckHook",
    "HistoryHook",
    "MambaRunner",
    "PhaseSchedulerHook",
    "RunCheckpointHook",
    "TrainingAccuracyHook",
]
