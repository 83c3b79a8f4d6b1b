"""Metrics, calibration, corruptions and statistics."""

from .corruptions import Corrupt
from .metric import LeafMetric

__all__ = ["Corrupt", "LeafMetric"]
