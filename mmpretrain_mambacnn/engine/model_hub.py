"""The replacement of `mmpretrain.get_model`, which `inference_model` calls too.

Upstream's builds the config's model, loads the weights that fit, and leaves the others random. For
this package's configs, the replacement builds the checkpoint's model and requires all its weights.
"""

import functools
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmpretrain.apis import ModelHub
from mmpretrain.apis import get_model as upstream_get_model
from torch import nn

from ..errors import UserError
from ..io.checkpoint import is_url, read_checkpoint
from ..zoo import find_checkpoint, list_weights
from .stored_model import validate_model_config
from .testing import apply_stored_model
from .weights import load_weights


@functools.wraps(upstream_get_model)
def get_checked_model(
    model: str | Path | Config, pretrained: str | bool | None = False, *args: Any, **kwargs: Any
) -> nn.Module:
    is_name = isinstance(model, str) and not model.endswith(".py")
    metainfo = ModelHub.get(model) if is_name and pretrained else None
    cfg = metainfo.config if metainfo else model
    if pretrained and isinstance(cfg, str | Path):
        cfg = Config.fromfile(cfg)
    if not pretrained or not isinstance(cfg, Config) or cfg.get("runner_type") != "MambaRunner":
        return upstream_get_model(model, pretrained, *args, **kwargs)

    source: object = pretrained
    if pretrained is True:
        source = list_weights().get(metainfo.name) if metainfo else cfg.get("load_from")
    if not source:
        raise UserError(
            f"{cfg.filename if metainfo is None else model} has no published weights. Set "
            f"pretrained to a checkpoint, or choose one of: {', '.join(list_weights())}."
        )
    path = str(source if is_url(str(source)) else find_checkpoint(str(source)))
    checkpoint = read_checkpoint(path)
    cfg = apply_stored_model(cfg, checkpoint)
    validate_model_config(cfg, checkpoint, path)
    classifier = upstream_get_model(cfg, False, *args, **kwargs)
    load_weights(classifier, checkpoint, path, allow_unused=True)
    classifier._metainfo = metainfo
    classifier._dataset_meta = checkpoint["meta"].get("dataset_meta") or classifier._dataset_meta
    return classifier
