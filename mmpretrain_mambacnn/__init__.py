"""Mamba-CNN for MMPretrain. Importing this registers its components in mmpretrain's registries."""

from . import startup

with startup.prepare_imports():
    from . import compat

    compat.apply_patches()

    from . import datasets, engine, evaluation, models, zoo
    from .engine.model_hub import get_checked_model, upstream_get_model

    zoo.register_models()
    compat.replace_function(upstream_get_model, get_checked_model)

__all__ = ["datasets", "engine", "evaluation", "models", "zoo"]
