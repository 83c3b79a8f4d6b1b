"""Set every config key that depends on the input size."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import timm
from mmengine.config import Config, ConfigDict
from mmengine.registry import Registry
from mmpretrain.registry import MODELS, TRANSFORMS

from ..errors import UserError
from .config import list_phases
from .data_setup import DATALOADER_KEYS, find_datasets

Size = tuple[int, int]

# The argument that sets the output size of upstream's transforms, and whether it is (w, h).
_STOCK_SIZE_KEYS = dict(
    RandomResizedCrop=("scale", False),
    EfficientNetRandomCrop=("scale", False),
    RandomCrop=("crop_size", False),
    EfficientNetCenterCrop=("crop_size", False),
    CenterCrop=("crop_size", True),
    Resize=("scale", True),
)
_DEFAULT_MIN_SIDE = 448


def set_image_size(cfg: Config, img_size: int | Sequence[int]) -> None:
    """Set the pipelines and the model of `cfg` to `img_size`, a side or (height, width)."""
    sides = [img_size] if isinstance(img_size, int) else list(img_size)
    if len(sides) not in (1, 2) or min(sides) < 1:
        raise UserError(f"img_size must be a positive side or (height, width), got {img_size}.")
    size = sides[0], sides[-1]
    for phase in list_phases(cfg):
        if phase.get("pipeline"):
            phase.pipeline = _resize_pipeline(phase.pipeline, size)
    for name in filter(cfg.get, DATALOADER_KEYS):
        # A tiled model is evaluated on frames of `grid_size` tiles along each side.
        scale = 1 if name == "train_dataloader" else cfg.model.get("grid_size", 1)
        for dataset in find_datasets(cfg[name].dataset):
            sections = [(view, "transforms") for view in dataset.get("views", ())]
            for section, key in sections or [(dataset, "pipeline")]:
                section[key] = _resize_pipeline(
                    section.get(key) or [], (size[0] * scale, size[1] * scale)
                )
    for module in _find_typed_sections(cfg.model):
        has_fixed_size = module.type == "TimmFeatures" and getattr(
            timm.get_pretrained_cfg(module.model_name), "fixed_input_size", False
        )
        if has_fixed_size or "img_size" in (*module, *_get_parameters(MODELS, module.type)):
            module.img_size = _simplify_size(size)


def _resize_pipeline(pipeline: list[ConfigDict], size: Size) -> list[ConfigDict]:
    steps, ratio = [ConfigDict(step) for step in pipeline], None
    for step in reversed(steps):
        parameters = _get_parameters(TRANSFORMS, step.type)
        key, is_transposed = _STOCK_SIZE_KEYS.get(step.type, ("size", False))
        if ratio is None and (key in parameters or key in step):
            previous = step.get(key) or parameters[key].default
            ratio = max(size) / (previous if isinstance(previous, int) else min(previous))
            step[key] = _simplify_size(size[::-1] if is_transposed else size)
        elif ratio and step.type in ("Resize", "ResizeEdge"):  # Keep the fraction that is cropped.
            is_scalar = isinstance(step.scale, int)
            step.scale = (
                round(step.scale * ratio)
                if is_scalar
                else tuple(round(s * ratio) for s in step.scale)
            )
        elif step.type == "LoadPhoto" and 0 < (step.get("min_side", _DEFAULT_MIN_SIDE) or 0) < max(
            size
        ):
            step.min_side = max(size)
    if ratio is None:
        names = ", ".join(str(step.type) for step in steps)
        raise UserError(f"img_size finds no transform with a size in the pipeline [{names}].")
    return steps


def _simplify_size(size: Size) -> int | Size:
    return size[0] if size[0] == size[1] else size


def _get_parameters(registry: Registry, name: str | type) -> dict[str, inspect.Parameter]:
    component = registry.get(name) if isinstance(name, str) else name
    return dict(inspect.signature(component).parameters) if component else {}


def _find_typed_sections(section: Any) -> Iterator[ConfigDict]:
    if isinstance(section, ConfigDict):
        if "type" in section:
            yield section
        for child in section.values():
            yield from _find_typed_sections(child)
