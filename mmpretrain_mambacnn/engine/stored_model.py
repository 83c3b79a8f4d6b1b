"""Reuse the settings that a run stored, building registered types only."""

import ast
import copy
import hashlib
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mmengine
from mmengine.config import Config
from mmengine.registry import DefaultScope, Registry
from mmpretrain import registry
from mmpretrain.models import ImageClassifier
from mmpretrain.utils import register_all_modules

from ..errors import UserError
from ..io.checkpoint import Checkpoint
from ..zoo import DEFAULT_CONFIG, ROOT, list_packaged_configs
from .data_setup import get_classifier_config
from .weights import load_weights
from .work_dir import CONFIG_FILE

# These select the initial weights, and may hold paths on the training machine.
INITIAL_KEYS = {"init_cfg", "pretrained"}
# A trained model's predictions do not depend on these.
_TRAINING_ONLY_KEYS = {
    *INITIAL_KEYS,
    "bag_size",
    "batch_augments",
    "branch_drop_rates",
    "branch_swap_rates",
    "cal_acc",
    "channel_drop_rate",
    "drop_path_rate",
    "drop_rate",
    "frozen_stages",
    "loss",
    "norm_eval",
    "rehearse",
    "token_drop_rate",
    "topk",
    "train_cfg",
    "with_cp",
}
# A test may change these. Its result records them as `overrides`.
_OVERRIDABLE_KEYS = {"disabled_branch", "img_size"}

_MODEL_REGISTRIES = [registry.MODELS, mmengine.MODELS, registry.BATCH_AUGMENTS]
_TRANSFORM_REGISTRIES = [registry.TRANSFORMS, mmengine.TRANSFORMS]
_ALL_REGISTRIES = [
    value
    for module in (registry, mmengine.registry)
    for value in vars(module).values()
    if isinstance(value, Registry)
]
# Upstream types that can evaluate a string, fetch code or open a file that the config names.
_UNSAFE_MODULES = re.compile(
    r"mmpretrain\.models\.(multimodal|retrievers|selfsup|classifiers\.(hugging_face|timm))"
    r"|mmpretrain\.models\.backbones\.timm_backbone|mmcv\.cnn\.rfsearch"
)
_UNSAFE_TYPES = {"Albu", "Albumentations"}
_UNSAFE_KEYS = {"_scope_", "checkpoint_path", "pretrained_cfg", "pretrained_cfg_overlay"}
_ABSENT = object()
_CONTAINERS = (Mapping, list, tuple)


def to_builtin_types(value: Any) -> Any:
    """Return a config as dicts, sequences, strings and numbers, without its `INITIAL_KEYS`."""
    if isinstance(value, Mapping):
        return {
            key: to_builtin_types(item) for key, item in value.items() if key not in INITIAL_KEYS
        }
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(
            to_builtin_types(item) for item in value
        )
    if value is None or type(value) in (bool, int, float, str):
        return value
    return value.__name__ if isinstance(value, type) else str(value)


def flatten_config(config: Any, prefix: str) -> dict[str, Any]:
    """Return the leaves of `config` by dotted key. A sequence of scalars is one list leaf."""
    if isinstance(config, Mapping):
        children = config.items()
    elif isinstance(config, list | tuple) and any(isinstance(item, _CONTAINERS) for item in config):
        children = dict(enumerate(config)).items()
    else:
        return {prefix: list(config) if isinstance(config, tuple) else config}
    leaves = (flatten_config(child, f"{prefix}.{key}") for key, child in children)
    return {key: value for child_leaves in leaves for key, value in child_leaves.items()}


def find_differences(actual: Any, expected: Any, prefix: str) -> dict[str, Any]:
    """Return the leaves of `actual` that differ from `expected`. An absent one is `None`."""
    actual, expected = flatten_config(actual, prefix), flatten_config(expected, prefix)
    keys = sorted(actual.keys() | expected.keys())
    return {key: actual.get(key) for key in keys if actual.get(key) != expected.get(key)}


def get_model_config(cfg: Config) -> dict[str, Any]:
    """Return the model config as a checkpoint stores it, with its `data_preprocessor`."""
    model = get_classifier_config(cfg)
    return to_builtin_types({"data_preprocessor": cfg.get("data_preprocessor"), **model})


def validate_model_config(
    cfg: Config, checkpoint: Checkpoint, source: str | Path
) -> dict[str, Any]:
    """Raise `UserError` if `cfg` describes another function than the one that was trained.

    Equal weight shapes are not enough: `discretization`, for one, changes no shape.

    Returns:
        The settings that differ and are allowed to, such as `model.neck.disabled_branch`.
    """
    if "model" not in checkpoint["meta"]:  # mmengine's checkpoints have no model config.
        return {}
    stored = checkpoint["meta"]["model"]
    differences = {
        key: value
        for key, value in find_differences(get_model_config(cfg), stored, "model").items()
        # The class count is derived from the classes, which the runner compares.
        if _TRAINING_ONLY_KEYS.isdisjoint(key.split(".")) and not key.endswith(".num_classes")
    }
    for key, value in differences.items():
        if key.rpartition(".")[2] not in _OVERRIDABLE_KEYS:
            stored_value = flatten_config(stored, "model").get(key, "its default")
            raise UserError(
                f"{source} was trained with {key} = {stored_value}, and the config has "
                f"{'the default' if value is None else value}. Use the config that it was trained "
                f"with, such as its run's {CONFIG_FILE}."
            )
    return differences


def build_stored_model(checkpoint: Checkpoint, source: str | Path) -> ImageClassifier:
    """Return the checkpoint's model with its weights, in evaluation mode."""
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        model = registry.MODELS.build(get_stored_config(checkpoint, "model", source))
    load_weights(model, checkpoint, source)
    return model.eval()


def get_stored_config(checkpoint: Checkpoint, key: str, source: str | Path) -> Any:
    """Return the stored `model` or `test_pipeline` config, validated to name only safe types."""
    if key not in checkpoint["meta"]:
        raise UserError(f"{source} does not describe its model: mambacnn train did not write it.")
    config = to_builtin_types(checkpoint["meta"][key])
    registries = _MODEL_REGISTRIES if key == "model" else _TRANSFORM_REGISTRIES
    _validate_types(flatten_config(config, key), registries, source)
    return config


def read_run_config(path: Path) -> dict[str, Any]:
    """Parse the config that a run wrote, without executing it.

    Returns:
        The top-level assignments whose values consist of literals and `dict()` calls.
    """
    try:
        statements = ast.parse(path.read_bytes()).body
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"Cannot read the run's config {path}: {error}") from error
    config = {}
    for statement in statements:
        try:
            config[statement.targets[0].id] = _evaluate_literal(statement.value)  # type: ignore[attr-defined]
        except (AttributeError, TypeError, ValueError):
            message = f"Skipped line {statement.lineno} of {path}: it does not assign a literal."
            warnings.warn(message, stacklevel=2)
    return config


def compute_config_hash(cfg: Config) -> str:
    """Return a hash of the source text of the config's file and its bases, without overrides."""
    return hashlib.sha256(cfg.text.encode(errors="replace")).hexdigest()[:16]


def load_reference_config(
    cfg: Config, run_name: str | None, config_hash: str | None = None
) -> dict[str, Any]:
    """Return the settings against which a user's changes to `cfg` are detected.

    They come from the first of these: the file of `cfg`, if it still has the run's `config_hash`;
    the packaged config `run_name`; the packaged bases of `cfg`; `DEFAULT_CONFIG`.
    """
    packaged = list_packaged_configs()
    if cfg.filename and Path(cfg.filename).is_file() and compute_config_hash(cfg) == config_hash:
        paths = [Path(cfg.filename)]
    elif run_name in packaged:
        paths = [packaged[run_name]]
    else:
        paths = _find_packaged_bases(cfg.filename)
    configs = (Config.fromfile(path).to_dict() for path in paths or [packaged[DEFAULT_CONFIG]])
    return {key: value for config in configs for key, value in config.items()}


def apply_stored_config(cfg: Config, stored: Mapping[str, Any], run_name: str | None) -> Config:
    """Return `cfg` with a run's stored settings in place of those that the user did not change.

    Apply command-line options afterwards, so that they count as changed whatever their value.

    Args:
        cfg: The content of a config file.
        stored: The run's value for each top-level key to follow.
        run_name: The name of the config that the run was trained from.
    """
    cfg, reference = copy.deepcopy(cfg), load_reference_config(cfg, run_name)
    for key, value in stored.items():
        cfg[key] = merge_settings(cfg.get(key), reference.get(key), value, key)
    return cfg


def merge_settings(current: Any, reference: Any, stored: Any, name: str) -> Any:
    """Merge three ways: where `current` equals `reference`, take `stored`, and print what changes.

    Args:
        current: A section of the user's config.
        reference: The same section of `load_reference_config`.
        stored: The same section of the run.
        name: The section's dotted key, for messages.
    """
    merged = _merge_values(current, reference, stored)
    changes = find_differences(merged, current, name)
    register_all_modules(init_default_scope=False)
    _validate_types(changes, _ALL_REGISTRIES, "The run")
    descriptions = [
        f"{key}={value}" if value is not None else f"no {key}"
        for key, value in changes.items()
        if INITIAL_KEYS.isdisjoint(key.split("."))
    ]
    if descriptions:
        message = "Following the run's stored settings, which differ from the config's"
        # No runner exists yet, so the current logger would be that of an earlier run.
        print(f"{message}: {', '.join(descriptions)}")
    return merged


def _merge_values(current: Any, reference: Any, stored: Any) -> Any:
    values = (current, reference, stored)
    if flatten_config(current, "") == flatten_config(reference, ""):
        return stored
    if all(
        isinstance(value, dict) and value.get("type") == current.get("type") for value in values
    ):
        merged = {
            key: _merge_values(*(value.get(key, _ABSENT) for value in values))
            for key in {**current, **stored}
        }
        return {key: value for key, value in merged.items() if value is not _ABSENT}
    is_aligned = all(isinstance(value, list) and len(value) == len(current) for value in values)
    if is_aligned and all(isinstance(item, dict) for item in current):
        return list(map(_merge_values, *values))
    return current


def _find_packaged_bases(filename: str | Path | None) -> list[Path]:
    if not filename or not (path := Path(filename).resolve()).is_file():
        return []
    if path in list_packaged_configs().values() or path.is_relative_to(ROOT / "configs" / "_base_"):
        return [path]
    base_names = Config._get_base_files(str(path))
    return [base for name in base_names for base in _find_packaged_bases(path.parent / name)]


def _evaluate_literal(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=arguments, keywords=keywords):
            items: Any = {keyword.arg: _evaluate_literal(keyword.value) for keyword in keywords}
            return dict(*map(_evaluate_literal, arguments), **items)
        case ast.Dict(keys=keys, values=values):
            return {
                ast.literal_eval(key or node): _evaluate_literal(value)
                for key, value in zip(keys, values, strict=True)
            }
        case ast.List(elts=elements):
            return list(map(_evaluate_literal, elements))
        case ast.Tuple(elts=elements):
            return tuple(map(_evaluate_literal, elements))
    return ast.literal_eval(node)


def _validate_types(leaves: dict[str, Any], registries: list[Registry], source: str | Path) -> None:
    for key, value in leaves.items():
        if value is not None and not _is_safe_setting(key.split("."), value, registries):
            raise UserError(
                f"{source} has {key} = {value!r}, which is not built from a checkpoint. If it is "
                "your own module, import it first, or pass the config that names it."
            )


def _is_safe_setting(key_parts: list[str], value: Any, registries: list[Registry]) -> bool:
    if not _UNSAFE_KEYS.isdisjoint(key_parts):
        return False
    if key_parts[-1] == "model_name":  # timm reads `hf-hub:` and `local-dir:` sources.
        return not re.search(r"[:/\\]", str(value))
    return "type" not in key_parts or (key_parts[-1] == "type" and _is_safe_type(value, registries))


def _is_safe_type(name: Any, registries: list[Registry]) -> bool:
    # `Registry.get` would import any dotted name, and torchvision's wrappers call `eval`.
    if not isinstance(name, str) or not name.isidentifier() or name in _UNSAFE_TYPES:
        return False
    classes = [each.module_dict[name] for each in registries if name in each.module_dict]
    return bool(classes) and not any(_UNSAFE_MODULES.match(cls.__module__) for cls in classes)
