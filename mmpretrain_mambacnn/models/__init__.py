"""Backbones, neck, head, loss and batch augmentation, registered in mmpretrain."""

from .attention_head import AttentionPoolClsHead
from .average_views import AverageViews
from .backbones import MambaCNN, MambaMixer, TimmFeatures, VisionMamba
from .fusion import DynamicFusion
from .heads import CalibratedClsHead, FieldClsHead
from .losses import SoftmaxFocalLoss
from .mamba_mix import MambaMix
from .parallel_backbone import ParallelBackbone
from .pixel_classifier import PixelClassifier
from .region_classifier import RegionClassifier

__all__ = [
    "AttentionPoolClsHead",
    "AverageViews",
    "CalibratedClsHead",
    "DynamicFusion",
    "FieldClsHead",
    "MambaCNN",
    "MambaMix",
    "MambaMixer",
    "ParallelBackbone",
    "PixelClassifier",
    "RegionClassifier",
    "SoftmaxFocalLoss",
    "TimmFeatures",
    "VisionMamba",
]
