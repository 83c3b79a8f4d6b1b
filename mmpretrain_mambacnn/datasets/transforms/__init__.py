"""Transforms on `results['img']`, a BGR uint8 array, as everywhere in mmpretrain."""

from .basic import LoadPhoto, RandomRotateScale, ResizeFrame
from .field import (
    ComposeScene,
    RandomCompression,
    RandomFocus,
    RandomLight,
    RandomOcclusion,
    RandomShadow,
    RepeatInGrid,
)

__all__ = [
    "ComposeScene",
    "LoadPhoto",
    "RandomCompression",
    "RandomFocus",
    "RandomLight",
    "RandomOcclusion",
    "RandomRotateScale",
    "RandomShadow",
    "RepeatInGrid",
    "ResizeFrame",
]
