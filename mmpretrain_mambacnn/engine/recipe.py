"""The recipe of a run: the settings that a resumed run must share with the run it continues."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict

from ..errors import UserError
from ..io.checkpoint import Checkpoint, read_checkpoint
from ..zoo import ROOT, list_packaged_configs
from .config import resolve_default_hooks
from .data_setup import DATALOADER_KEYS, PATH_KEYS
from .stored_model import (
    INITIAL_KEYS,
    apply_stored_config,
    find_differences,
    flatten_config,
    get_model_config,
    read_run_config,
    to_builtin_types,
)
from .work_dir import CONFIG_FILE, LAST_CHECKPOINT, find_resume_checkpoint

Recipe = dict[str, Any]

# These follow the precision, which may change with the machine.
_PRECISION_KEYS = ("type", "dtype", "loss_scale")
_SCHEDULE_KEYS = ("custom_hooks", "param_scheduler", "auto_scale_lr")
_FOLLOWED_KEYS = (
    *_SCHEDULE_KEYS,
    *("model", "data_preprocessor", "optim_wrapper", "train_cfg", "train_phases", "randomness"),
)
_MACHINE_KEYS = ("num_workers", "pin_memory", "persistent_workers", "prefetch_factor")
_MAX_LISTED_DIFFERENCES = 4


class ConfigMismatchError(UserError):
    """A run can't be resumed with other data or settings."""


def create_recipe(cfg: Config, fingerprints: Mapping[str, Any], steps_per_epoch: int) -> Recipe:
    """Return the recipe of the resolved `cfg`, as built-in types. Its keys are a stored format.

    Args:
        cfg: The run's config.
        fingerprints: The entries that identify the images by content.
        steps_per_epoch: The length of the training dataloader.
    """
    loader, loop = cfg.train_dataloader, cfg.train_cfg
    checkpoint_hook = cfg.default_hooks.get("run_checkpoint") or {}
    initial_weights = {
        key: Path(value).name if isinstance(value, str) else value  # A file may move.
        for key, value in flatten_config(cfg.model, "model").items()
        if INITIAL_KEYS.intersection(key.split("."))
    }
    recipe = {
        **fingerprints,
        "data options": _remove_paths(loader.dataset),
        "sampling": {key: loader.get(key) for key in ("sampler", "batch_sampler", "drop_last")},
        "epochs": loop.get("max_epochs", 1),
        "iterations": loop.get("max_iters"),
        "steps per epoch": steps_per_epoch,
        "batch size": loader.get("batch_size"),
        "schedule": [cfg.get(key) for key in _SCHEDULE_KEYS],
        "phases": [cfg.get("train_phases"), (cfg.default_hooks.phase or {}).get("phases")],
        "optimiser": {k: v for k, v in cfg.optim_wrapper.items() if k not in _PRECISION_KEYS},
        "model": get_model_config(cfg),
        "first weights": dict(initial_weights, load_from=cfg.get("started_from")),
        "choice of the best epoch": checkpoint_hook.get("select_by", "default"),
        "seed": cfg.get("randomness", {}).get("seed"),
    }
    return to_builtin_types(recipe)


def compute_recipe_hash(recipe: Recipe) -> str:
    """Return a hash that two runs share if their recipes differ only in the seed."""
    text = json.dumps(dict(recipe, seed=None), sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def compute_packaged_hash() -> str:
    """Return a hash of all packaged config files."""
    paths = sorted([*list_packaged_configs().values(), *ROOT.glob("configs/_base_/**/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


def validate_recipe(recipe: Recipe, checkpoint: Checkpoint, source: str) -> None:
    """Raise `ConfigMismatchError` unless `checkpoint` was trained with `recipe`."""
    if (stored := checkpoint["meta"].get("recipe")) is None:
        raise UserError(f"{source} holds no training state. Resume from {LAST_CHECKPOINT}.")
    differences = {
        name: find_differences(value, stored[name], name)
        for name, value in recipe.items()
        if name in stored  # An earlier release stored fewer entries.
    }
    if names := [name for name, leaves in differences.items() if leaves]:
        stored_leaves = flatten_config(stored, "")
        details = [
            f"{key} is {value}, and was {stored_leaves.get(f'.{key}')}"
            for name in names
            for key, value in differences[name].items()
        ]
        raise ConfigMismatchError(
            f"Cannot resume {source}, because these differ: {', '.join(names)} "
            f"({'; '.join(details[:_MAX_LISTED_DIFFERENCES])}). Repeat the run's options, or start "
            f"a new run from its weights with load_from={source}"
        )


def apply_resumed_run_config(cfg: Config, work_dir: str | Path, load_from: str | None) -> Config:
    """Return `cfg` with the resumed run's settings, if the packaged configs have changed since.

    Settings that differ from the packaged ones stay, so that `validate_recipe` rejects them.

    Args:
        cfg: The content of a config file.
        work_dir: The work directory of the command.
        load_from: The checkpoint to resume, or `None` for the last one in `work_dir`.
    """
    path = find_resume_checkpoint(Path(work_dir), load_from)
    meta, config_path = read_checkpoint(path)["meta"], path.with_name(CONFIG_FILE)
    if meta.get("packaged_hash") == compute_packaged_hash() or not config_path.is_file():
        return cfg
    run_config = ConfigDict(read_run_config(config_path))
    resolve_default_hooks(run_config.setdefault("default_hooks", ConfigDict()))
    stored = {key: run_config.get(key) for key in (*_FOLLOWED_KEYS, "default_hooks")}
    stored["started_from"] = run_config.get("started_from")
    if not cfg.get("resume"):  # Until it is resumed, `load_from` names the initial weights.
        stored["load_from"] = stored["started_from"]
    for key in DATALOADER_KEYS:
        if cfg.get(key) and run_config.get(key):
            stored[key] = {k: v for k, v in run_config[key].items() if k not in _MACHINE_KEYS}
            stored[key] |= {k: v for k, v in cfg[key].items() if k in _MACHINE_KEYS}
    return apply_stored_config(cfg, stored, meta.get("name"))


def _remove_paths(value: Any) -> Any:
    """Return a dataset config without its paths: the images are compared by content."""
    if isinstance(value, Mapping):
        return {key: _remove_paths(item) for key, item in value.items() if key not in PATH_KEYS}
    return list(map(_remove_paths, value)) if isinstance(value, list) else value
