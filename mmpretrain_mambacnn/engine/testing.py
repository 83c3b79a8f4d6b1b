"""Complete a config for testing, from a checkpoint and the run that wrote it."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict

from ..datasets import CLASSES
from ..errors import UserError
from ..io.checkpoint import Checkpoint, get_checkpoint_classes
from ..io.files import to_path_list
from ..zoo import list_weights
from .data_setup import find_datasets, is_leaf_dataset
from .stored_model import (
    find_differences,
    flatten_config,
    load_reference_config,
    merge_settings,
    read_run_config,
    to_builtin_types,
    validate_model_config,
)
from .work_dir import CONFIG_FILE

# The dataset keys that say where the images are.
LOCATION_KEYS = ("data_root", "data_prefix", "ann_file")


def apply_checkpoint_config(
    cfg: Config, checkpoint: Checkpoint, path: str | Path, overridden_cfg: Config | None = None
) -> Config:
    """Return `cfg` with the run's model, test pipeline, classes and data.

    What the user changed in `cfg` stays. A config that this function returned is returned as is.

    Args:
        cfg: The config, before command-line options where possible.
        checkpoint: The checkpoint to test.
        path: Its file. The data settings come from the run config beside it.
        overridden_cfg: `cfg` with the command-line options, if one of them names other data.
    """
    if cfg.get("follows_checkpoint"):
        return cfg
    reference = _load_reference(cfg, checkpoint)
    cfg = copy.deepcopy(cfg)
    if "model" in checkpoint["meta"]:
        _apply_run_data(cfg, reference, Path(path), overridden_cfg)
    cfg = apply_stored_model(cfg, checkpoint, reference)
    cfg.follows_checkpoint = True
    return cfg


def apply_stored_model(
    cfg: Config, checkpoint: Checkpoint, reference: Config | None = None
) -> Config:
    """Return `cfg` with the checkpoint's model, test pipeline and classes, but its own data.

    Args:
        cfg: The config, whose settings stay where they differ from `reference`.
        checkpoint: The checkpoint to follow.
        reference: The result of `load_reference_config`, if it is loaded already.
    """
    reference = reference or _load_reference(cfg, checkpoint)
    cfg, meta = copy.deepcopy(cfg), checkpoint["meta"]
    if "model" in meta:
        _apply_run_model(cfg, reference, dict(meta["model"]))
    reference_dataset: dict = next(iter(find_test_datasets(reference)), {})
    classes = list(get_checkpoint_classes(checkpoint))
    default_classes = (None, "all", "extend", list(CLASSES), reference_dataset.get("classes"))
    for dataset in find_test_datasets(cfg):
        if meta.get("test_pipeline"):
            pipelines = (dataset.get("pipeline"), reference_dataset.get("pipeline"))
            dataset.pipeline = merge_settings(*pipelines, meta["test_pipeline"], "test_pipeline")
        if classes and is_leaf_dataset(dataset) and dataset.get("classes") in default_classes:
            dataset.classes = classes
    return cfg


def find_test_datasets(cfg: Config) -> list[ConfigDict]:
    """Return the innermost dataset configs of `test_dataloader`."""
    return list(find_datasets(cfg.test_dataloader.dataset)) if cfg.get("test_dataloader") else []


def read_adjacent_run_config(checkpoint_path: Path) -> dict[str, Any]:
    """Return the run config in the checkpoint's directory, or an empty dict without one."""
    path = checkpoint_path.with_name(CONFIG_FILE)
    return read_run_config(path) if path.is_file() else {}


def find_overrides(cfg: Config, checkpoint: Checkpoint, source: str | Path) -> dict[str, Any]:
    """Return the model and pipeline settings of `cfg` that differ from the checkpoint's.

    Raises:
        UserError: If a model setting differs that a test may not change.
    """
    overrides = validate_model_config(cfg, checkpoint, source)
    if stored_pipeline := checkpoint["meta"].get("test_pipeline"):
        for dataset in find_test_datasets(cfg):
            # The last step packs the image, and changes no pixel.
            pipelines = (to_builtin_types(dataset.pipeline)[:-1], stored_pipeline[:-1])
            overrides |= find_differences(*pipelines, "test_pipeline")
    return overrides


def _load_reference(cfg: Config, checkpoint: Checkpoint) -> Config:
    meta = checkpoint["meta"]
    return Config(load_reference_config(cfg, meta.get("name"), meta.get("config_hash")))


def _apply_run_model(cfg: Config, reference: Config, stored_model: dict[str, Any]) -> None:
    cfg.data_preprocessor = merge_settings(
        cfg.get("data_preprocessor"),
        reference.get("data_preprocessor"),
        stored_model.pop("data_preprocessor", None),
        "data_preprocessor",
    )
    # mmpretrain's `test.py --tta` has wrapped the model already.
    parent, key = (cfg.model, "module") if "module" in cfg.model else (cfg, "model")
    parent[key] = merge_settings(parent[key], reference.get("model"), stored_model, "model")


def _apply_run_data(
    cfg: Config, reference: Config, path: Path, overridden_cfg: Config | None
) -> None:
    locations = _list_locations(overridden_cfg or cfg)
    is_default = overridden_cfg is None and locations == _list_locations(reference)
    run_config = read_adjacent_run_config(path)
    if not run_config.get("test_dataloader"):
        is_missing = not all(location.exists() for location in locations)
        if is_default and is_missing and path not in list_weights().values():
            raise UserError(
                f"The data of {path} is unknown, because no {CONFIG_FILE} is beside it, and the "
                f"config's data ({', '.join(map(str, locations))}) does not exist. Set data_root."
            )
    elif is_default or locations == _list_locations(run_config):
        sections = (cfg, reference, run_config)
        current, base, run = ((s.get("test_dataloader") or {}).get("dataset") for s in sections)
        cfg.test_dataloader.dataset = merge_settings(current, base, run, "test_dataloader.dataset")
    else:
        actual, stored = (", ".join(map(str, p)) for p in (locations, _list_locations(run_config)))
        print(f"Testing on {actual}. The run used {stored}.")


def _list_locations(cfg: Config | Mapping[str, Any]) -> list[Path]:
    leaves = flatten_config(cfg.get("test_dataloader"), "")
    values = [value for key, value in leaves.items() if key.endswith(LOCATION_KEYS) and value]
    return [path.resolve() for value in values for path in to_path_list(value)]
