"""Resolve every derived value of a config, before the runner builds anything from it."""

import copy

from mmengine.config import Config, ConfigDict
from mmengine.logging import print_log

from ..errors import UserError
from ..io.checkpoint import is_url
from ..zoo import find_checkpoint
from . import runtime
from .config_validation import validate_class_weights, validate_config
from .data_setup import DATALOADER_KEYS, DataResolver, get_classifier_config, is_leaf_dataset
from .hooks.phase import PhaseSchedulerHook

# The `default_hooks` of every run, unless the config replaces one or sets it to `None`.
_RUN_HOOKS = dict(
    runtime_info="DeferredRuntimeInfoHook",
    phase="PhaseSchedulerHook",
    finite_check="FiniteCheckHook",
    history="HistoryHook",
    train_accuracy="TrainingAccuracyHook",
    run_checkpoint="RunCheckpointHook",
)
_LOOP_TYPES = dict(EpochBasedTrainLoop=True, IterBasedTrainLoop=False)
_AMP_PRECISIONS = dict(bfloat16="bf16", float16="fp16")
# What the packaged configs set for the paper's schedule and for the field schedule.
_PACKAGED_LOSSES = (
    dict(type="SoftmaxFocalLoss"),
    dict(type="LabelSmoothLoss", label_smooth_val=0.05),
)
_PAPER_MIXING = dict(augments=dict(type="MambaMix", alpha=0.8))


def resolve_config(cfg: Config, data: DataResolver) -> Config:
    """Return a validated copy of `cfg` with its derived values. Resolving twice changes nothing.

    Args:
        cfg: The config, with all overrides applied.
        data: Provides the class names, if they depend on the data.
    """
    cfg = copy.deepcopy(cfg)
    _remove_delete_markers(list(cfg.values()))
    cfg.setdefault("runtime", ConfigDict())
    if cfg.get("load_from") and not cfg.get("resume") and not is_url(cfg.load_from):
        cfg.load_from = str(find_checkpoint(cfg.load_from))
    _resolve_precision(cfg)
    _resolve_dataloaders(cfg)
    resolve_default_hooks(cfg.setdefault("default_hooks", ConfigDict()))
    _resolve_loop_unit(cfg)
    _remove_inherited_settings(cfg)
    _resolve_phases(cfg)
    validate_config(cfg)
    data.resolve_classes(cfg)
    validate_class_weights(cfg)
    return cfg


def resolve_default_hooks(hooks: ConfigDict) -> None:
    """Add the hooks of every run to the `default_hooks` section `hooks`, in place."""
    # Run configs of release 0.1.0 have one `RunHistoryHook` in place of the run hooks.
    checkpoint = hooks.get("checkpoint") or {}
    if checkpoint.get("type") == "RunHistoryHook" or {"select_by", "train_photos"} & {*checkpoint}:
        del hooks["checkpoint"]
        if "train_photos" in checkpoint:
            hooks.train_accuracy = dict(image_count=checkpoint["train_photos"])
        if "select_by" in checkpoint:
            hooks.run_checkpoint = dict(select_by=checkpoint["select_by"])
    elif checkpoint:
        hooks.checkpoint.setdefault("type", "CheckpointHook")
    elif "checkpoint" in hooks:  # As upstream, `checkpoint=None` saves nothing.
        hooks.run_checkpoint = None
    for name, hook_type in _RUN_HOOKS.items():
        if hooks.setdefault(name, ConfigDict()) is not None:
            hooks[name].setdefault("type", hook_type)
    save_best = checkpoint.get("save_best")
    if isinstance(save_best, str) and save_best != "auto" and hooks.run_checkpoint:
        hooks.run_checkpoint.setdefault("select_by", save_best)


def list_phases(cfg: Config) -> list[ConfigDict]:
    """Return the phases of the config's own `PhaseSchedulerHook`, or else its `train_phases`."""
    hook = _find_custom_phase_hook(cfg) or cfg.get("default_hooks", {}).get("phase") or {}
    return hook.get("phases") or cfg.get("train_phases") or []


def _find_custom_phase_hook(cfg: Config) -> ConfigDict | None:
    types = ("PhaseSchedulerHook", "mmpretrain.PhaseSchedulerHook", PhaseSchedulerHook)
    hooks = (hook for hook in cfg.get("custom_hooks") or () if isinstance(hook, dict))
    return next((hook for hook in hooks if hook.get("type") in types), None)


def _resolve_phases(cfg: Config) -> None:
    if (hook := _find_custom_phase_hook(cfg)) is None:
        return
    cfg.default_hooks.phase = None
    if "phases" not in hook:
        return
    model, phases = get_classifier_config(cfg), hook.phases
    # Absolute phases replace the whole inherited recipe: their defaults are cross-entropy and no
    # mixing. A loss or a mixing that differs from the packaged one is the user's, and stays.
    if cfg.get("train_phases") and phases and all("lr" in phase for phase in phases):
        if model.get("head", {}).get("loss") in _PACKAGED_LOSSES:
            del model.head["loss"]
        if model.get("train_cfg") == _PAPER_MIXING:
            del model["train_cfg"]
        elif model.get("train_cfg") and not any(p.get("batch_augments") for p in phases):
            raise UserError(
                "model.train_cfg.augments has no effect: a phase with an absolute lr mixes only "
                "with its own batch_augments. Set those, or replace lr by lr_factor."
            )
    cfg.train_phases = None


def _remove_delete_markers(section: object) -> None:
    """Remove each `_delete_`, which mmengine leaves in a section that no base config has."""
    if isinstance(section, dict):
        section.pop("_delete_", None)
        section = list(section.values())
    for child in section if isinstance(section, list | tuple) else ():
        _remove_delete_markers(child)


def _remove_inherited_settings(cfg: Config) -> None:
    """Remove inherited keys that upstream rejects, such as an empty `train_cfg.augments`."""
    model = get_classifier_config(cfg)
    if model.get("train_cfg") and not model.train_cfg.get("augments", True):
        model.train_cfg = {}
    evaluator = cfg.get("test_evaluator")
    if isinstance(evaluator, dict) and evaluator.get("type") != "LeafMetric":
        evaluator.pop("detailed", None)


def _resolve_precision(cfg: Config) -> None:
    # mmpretrain's tools pass --amp through these two keys.
    wrapper, test_loop = cfg.get("optim_wrapper") or {}, cfg.get("test_cfg") or {}
    is_amp = wrapper.get("type") == "AmpOptimWrapper"
    if is_amp or test_loop.get("fp16"):
        if cfg.runtime.get("precision") == "fp32":
            key = "optim_wrapper.type='AmpOptimWrapper'" if is_amp else "test_cfg.fp16"
            raise UserError(f"{key} contradicts runtime.precision='fp32'. Remove one of the two.")
        if cfg.runtime.get("precision", "auto") == "auto":
            cfg.runtime.precision = _AMP_PRECISIONS.get(wrapper.get("dtype", ""), "amp")


def _resolve_dataloaders(cfg: Config) -> None:
    device = runtime.choose_device(cfg.runtime.get("device"))
    for loader in filter(None, map(cfg.get, DATALOADER_KEYS)):
        if loader.get("num_workers") is False:
            loader.num_workers = runtime.choose_worker_count(device)
        loader.dataset = _replace_image_folds(loader.dataset)
        loader.setdefault("collate_fn", dict(type="default_collate"))
        loader.pin_memory = loader.get("pin_memory", True) and device.type == "cuda"
        has_workers = bool(loader.get("num_workers"))
        loader.persistent_workers = has_workers and loader.get("persistent_workers") is not False


def _replace_image_folds(dataset: ConfigDict) -> ConfigDict:
    """Return group folds in place of a `KFoldDataset`, which would put a leaf on both sides."""
    if dataset.get("type") != "KFoldDataset" or not is_leaf_dataset(dataset.dataset):
        return dataset
    print_log("KFoldDataset uses the stratified group folds of TomatoLeafDataset.", "current")
    return ConfigDict(
        dataset.dataset,
        num_folds=dataset.get("num_splits", 5),
        fold_index=dataset.get("fold", 0),
        split="test" if dataset.get("test_mode") else "train",
    )


def _resolve_loop_unit(cfg: Config) -> None:
    """Express a stock loop type as `by_epoch`, and count the log in the loop's unit."""
    loop = cfg.get("train_cfg") or {}
    if loop.get("type") in _LOOP_TYPES:
        loop["by_epoch"] = _LOOP_TYPES[loop.pop("type")]
    if loop.get("by_epoch") is False:
        cfg.setdefault("log_processor", ConfigDict()).setdefault("by_epoch", False)
        for name, key in (("logger", "log_metric_by_epoch"), ("checkpoint", "by_epoch")):
            if cfg.default_hooks.get(name):
                cfg.default_hooks[name].setdefault(key, False)
