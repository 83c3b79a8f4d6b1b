from .mamba_cnn import MambaCNN
from .timm_features import TimmFeatures
from .vision_mamba import MambaMixer, VisionMamba

__all__ = ["MambaCNN", "MambaMixer", "TimmFeatures", "VisionMamba"]
