"""Errors that name the config key, for settings that upstream ignores or fails on obscurely."""

import difflib
import inspect
import re
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from mmengine.config import Config
from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner
from mmpretrain.registry import OPTIMIZERS
from torch.nn.utils import clip_grad_norm_, clip_grad_value_

from ..errors import UserError
from .data_setup import get_classifier_config
from .stored_model import flatten_config

_TOP_LEVEL_KEYS = {
    *inspect.signature(Runner).parameters.keys() - {"cfg"},
    *("compile", "custom_imports", "find_unused_parameters", "model_wrapper_cfg", "sync_bn"),
    *("downloads", "runner_type", "runtime", "train_phases"),
}
# Conventional variables of config files, which no runner reads, and the keys that they stand for.
CONFIG_VARIABLES = dict(
    optimizer="optim_wrapper.optimizer",
    data_root="train_dataloader.dataset.data_root",
    train_pipeline="train_dataloader.dataset.pipeline",
    test_pipeline="test_dataloader.dataset.pipeline",
)
# Keys of MMClassification 0.x, which mmengine ignores.
_REPLACED_KEYS = dict(
    checkpoint_config="default_hooks.checkpoint",
    evaluation="val_evaluator and train_cfg.val_interval",
    log_config="default_hooks.logger",
    lr_config="param_scheduler",
    optimizer_config="optim_wrapper.clip_grad",
    resume_from="resume and load_from",
    runner="train_cfg",
)
# Sections whose readers skip an unknown key.
_SECTION_KEYS = {
    "runtime": {"device", "precision", "backend", "threads", "keep_freed_memory"},
    "auto_scale_lr": {"base_batch_size", "enable"},
    "env_cfg": {"cudnn_benchmark", "mp_cfg", "dist_cfg", "resource_limit"},
}
_PARAMWISE_KEYS = {
    *(f"{name}_decay_mult" for name in ("bias", "norm", "dwconv", "flat")),
    *("bias_lr_mult", "dcn_offset_lr_mult", "custom_keys", "bypass_duplicate"),
}
_CLIP_FUNCTIONS: dict[str, Callable] = dict(norm=clip_grad_norm_, value=clip_grad_value_)
# The exception types with which constructors reject their arguments.
BUILD_ERRORS = (AssertionError, AttributeError, KeyError, OSError, TypeError, ValueError)


def validate_config(cfg: Config) -> None:
    """Raise `UserError` for a setting of `cfg` that would be ignored, or fail during training."""
    for key in cfg.keys() - _TOP_LEVEL_KEYS:
        if key in _REPLACED_KEYS:
            raise UserError(f"mmengine does not read the key {key}. Set {_REPLACED_KEYS[key]}.")
        if matches := difflib.get_close_matches(key, _TOP_LEVEL_KEYS, 1, cutoff=0.9):
            raise UserError(f"Unknown config key {key}. Did you mean {matches[0]}?")
    for name, known_keys in _SECTION_KEYS.items():
        _validate_keys(cfg.get(name), known_keys, name)
    if cfg.filename and Path(cfg.filename).is_file():
        _validate_variables(Path(cfg.filename))
    _validate_hooks(cfg)
    if (cfg.get("val_cfg") or {}).get("fp16"):
        raise UserError("val_cfg.fp16 is not supported. Set runtime.precision, which covers it.")
    if cfg.get("optim_wrapper"):
        _validate_optim_wrapper(cfg)
    if cfg.get("train_cfg") and cfg.get("train_dataloader"):
        _validate_train_loop(cfg)


def validate_class_weights(cfg: Config) -> None:
    """Raise `UserError` unless `model.head.loss.class_weight` has one entry for each output."""
    head = get_classifier_config(cfg).head
    weights = (head.get("loss") or {}).get("class_weight")
    output_count = head.get("num_classes", 0) + head.get("unknown_output", False)
    if weights is not None and len(weights) != output_count:
        raise UserError(
            f"model.head.loss.class_weight has {len(weights)} entries, and the head has "
            f"{output_count} outputs. Give one for each class, then one for any unknown output."
        )


def validate_custom_keys(cfg: Config, parameter_names: Iterable[str]) -> None:
    """Raise `UserError` if a key of `paramwise_cfg.custom_keys` is in no parameter's name."""
    names = " ".join(f".{name}" for name in parameter_names)
    for key in (cfg.optim_wrapper.get("paramwise_cfg") or {}).get("custom_keys", {}):
        if key not in names:
            raise UserError(
                f"optim_wrapper.paramwise_cfg.custom_keys has {key!r}, which is in no parameter's "
                "name. Remove it, or use a part of a name, such as 'backbone' or 'head.fc'."
            )


def describe_build_error(cfg: Config, error: Exception) -> str:
    """Return a message that names the key of `cfg` whose component raised `error`."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    leaves = {
        key: value for name in cfg if name in _TOP_LEVEL_KEYS
        for key, value in flatten_config(cfg[name], name).items()
    }  # fmt: skip
    # The innermost config that a registry was building.
    built = [f.f_locals.get("cfg") for f in frames if f.f_code.co_name == "build_from_cfg"][-1:]
    types = [section.get("type") for section in built if isinstance(section, Mapping)]
    sections = [k[:-5] for k, value in leaves.items() if k.endswith(".type") and value in types]
    if match := re.search(r"unexpected keyword argument '(\w+)'", str(error)):
        keys = [m[0] for key in leaves if (m := re.match(rf".*\.{match[1]}(?=\.|$)", key))]
        keys = [key for key in keys if key.rpartition(".")[0] in sections] or keys
        if keys:
            return f"Unknown config key {' or '.join(dict.fromkeys(keys))}: {error}"
    location = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"Cannot build {' or '.join(sections) or 'the run from its config'}: "
        f"{type(error).__name__}: {str(error) or location.line} "
        f"({location.filename}, line {location.lineno}, in {location.name})"
    )


def _validate_keys(section: Mapping | None, known_keys: Collection[str], name: str) -> None:
    for key in section or ():
        if key not in known_keys:
            raise UserError(
                f"Unknown config key {name}.{key}. The known ones: {', '.join(sorted(known_keys))}."
            )


def _validate_variables(path: Path) -> None:
    """Raise `UserError` if the config file `path` assigns a variable that it never uses."""
    source = path.read_text("utf-8")
    for name, key in CONFIG_VARIABLES.items() if re.search("^_base_", source, re.M) else ():
        if re.search(rf"^{name} *=", source, re.M) and len(re.findall(rf"\b{name}\b", source)) == 1:
            raise UserError(
                f"{path} sets the variable {name}, which does not change the inherited settings. "
                f"Set {key} instead."
            )


def _validate_hooks(cfg: Config) -> None:
    if not isinstance(cfg.get("custom_hooks") or [], list | tuple):
        raise UserError("custom_hooks must be a list of hooks. The phases are in train_phases.")
    if cfg.default_hooks.history is None:
        raise UserError("default_hooks.history can't be None: checkpoints store its records.")
    hooks = {f"default_hooks.{name}": hook for name, hook in cfg.default_hooks.items()}
    hooks |= {f"custom_hooks.{i}": hook for i, hook in enumerate(cfg.get("custom_hooks") or ())}
    for name, hook in hooks.items():
        if isinstance(hook, dict) and "type" not in hook:
            raise UserError(f"{name} has no type. Add one, or correct the name of the hook.")
        if isinstance(hook, dict) and hook["type"] == "CheckpointHook":  # It takes any keyword.
            known_keys = {"type", "priority", *inspect.signature(CheckpointHook).parameters}
            _validate_keys(hook, known_keys - {"kwargs"}, name)


def _validate_optim_wrapper(cfg: Config) -> None:
    wrapper = cfg.optim_wrapper
    name = (wrapper.get("optimizer") or {}).get("type")
    if isinstance(name, str) and OPTIMIZERS.get(name) is None:
        raise UserError(f"optim_wrapper.optimizer.type={name!r} is not a registered optimizer.")
    if "constructor" not in wrapper:
        _validate_keys(wrapper.get("paramwise_cfg"), _PARAMWISE_KEYS, "optim_wrapper.paramwise_cfg")
    clip_grad = wrapper.get("clip_grad") or {}
    if clip_function := _CLIP_FUNCTIONS.get(clip_grad.get("type", "norm")):
        known_keys = {"type", *inspect.signature(clip_function).parameters} - {"parameters"}
        _validate_keys(clip_grad, known_keys, "optim_wrapper.clip_grad")
    if {"loss_scale", "dtype"} & {*wrapper} and wrapper.get("type") in (None, "OptimWrapper"):
        raise UserError("optim_wrapper.loss_scale and dtype need type='AmpOptimWrapper'.")


def _validate_train_loop(cfg: Config) -> None:
    loop = cfg.train_cfg
    for key in ("max_epochs", "max_iters", "val_interval"):
        if not isinstance(loop.get(key, 1), int) or loop.get(key, 1) < 1:
            raise UserError(f"train_cfg.{key} must be an integer of at least 1, got {loop[key]!r}.")
    sampler = cfg.train_dataloader.get("sampler") or {}
    if loop.get("by_epoch") and sampler.get("type") == "InfiniteSampler":
        raise UserError(
            "train_dataloader.sampler is an InfiniteSampler, whose epoch never ends. Use "
            "DefaultSampler, or train_cfg=dict(_delete_=True, by_epoch=False, max_iters=N)."
        )
    schedulers = cfg.get("param_scheduler") or []
    for scheduler in [schedulers] if isinstance(schedulers, dict) else schedulers:
        if loop.get("by_epoch") is False and scheduler.get("by_epoch", True):
            raise UserError(
                f"param_scheduler {scheduler.get('type')} steps by epoch, and train_cfg.by_epoch "
                "is False. Set by_epoch=False in the scheduler."
            )
