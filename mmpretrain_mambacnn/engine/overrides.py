"""Apply the options of a command to the config keys that they stand for."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..errors import UserError
from ..zoo import list_weights
from .config import list_phases
from .config_validation import CONFIG_VARIABLES
from .data_setup import (
    DATALOADER_KEYS,
    find_dataset_configs,
    find_datasets,
    get_classifier_config,
    is_leaf_dataset,
)
from .image_size import set_image_size

_RATE_KEYS = ("optim_wrapper.optimizer.lr", "optim_wrapper.optimizer.weight_decay")


@dataclass(frozen=True)
class TrainingOptions:
    """The options that only training has. `apis.train.train` documents them."""

    epochs: int | None
    lr: float | None
    batch_size: int | None
    img_size: int | Sequence[int] | None
    validate: bool
    auto_scale_lr: bool
    persistent_workers: bool

    def apply_to_config(self, cfg: Config, overridden_keys: Sequence[str]) -> None:
        """Apply the options to `cfg` in place. `overridden_keys` are those of `cfg_options`."""
        if self.epochs is not None and "max_iters" in cfg.train_cfg:
            raise UserError("epochs needs epoch-based training. Set train_cfg.max_iters instead.")
        if not self.validate:
            cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
        settings = {
            "train_cfg.max_epochs": self.epochs,
            "optim_wrapper.optimizer.lr": self.lr,
            "auto_scale_lr.enable": self.auto_scale_lr or None,
        }
        for name in filter(cfg.get, DATALOADER_KEYS):
            settings[f"{name}.batch_size"] = self.batch_size
            settings[f"{name}.persistent_workers"] = None if self.persistent_workers else False
        settings = {key: value for key, value in settings.items() if value is not None}
        cfg.merge_from_dict(settings)
        _validate_rate_options(cfg, [*settings, *overridden_keys])
        if self.img_size is not None:
            set_image_size(cfg, self.img_size)
        # Resuming replaces `load_from`. Every run has a `best.pth`, so its directory is included.
        if (source := cfg.get("load_from")) and not cfg.get("resume"):
            cfg.started_from = "/".join(Path(list_weights().get(source, source)).parts[-2:])


def _validate_rate_options(cfg: Config, keys: Sequence[str]) -> None:
    absolute_names = [phase.get("name") for phase in list_phases(cfg) if "lr" in phase]
    if absolute_names and (changed := [key for key in keys if key in _RATE_KEYS]):
        raise UserError(
            f"Setting {changed[0]} has no effect, because phase {absolute_names[0]} has an "
            "absolute lr. Change that phase, or replace its lr by lr_factor."
        )


def set_data_options(cfg: Config, **options: Any) -> None:
    """Set each of `options` that is not `None` in every dataset of `cfg`, inside any wrappers."""
    options = {key: _stringify_paths(v) for key, v in options.items() if v not in (None, [], "")}
    if "data_root" in options:
        for name in filter(cfg.get, DATALOADER_KEYS):
            if len({str(d.get("data_root")) for d in find_datasets(cfg[name].dataset)}) > 1:
                raise UserError(
                    f"data_root is ambiguous: {name}.dataset concatenates several directories. Set "
                    "each of them in the config."
                )
    for dataset in find_dataset_configs(cfg):
        dataset.update(options if is_leaf_dataset(dataset) else _to_stock_options(dataset, options))
    if "classes" in options:
        get_classifier_config(cfg).get("head", {}).pop("num_classes", None)


def merge_cfg_options(cfg: Config, cfg_options: dict[str, Any]) -> None:
    """Merge dotted keys into `cfg`, and raise `UserError` for one that would have no effect."""
    for key, value in cfg_options.items():
        if (name := key.partition(".")[0]) in CONFIG_VARIABLES:
            raise UserError(
                f"{name} is only a variable of the config file, so cfg_options can't change it. "
                f"Set {CONFIG_VARIABLES[name]} instead."
            )
        try:
            cfg.merge_from_dict({key: copy.deepcopy(value)})  # Merging pops `_delete_`.
        except (AttributeError, KeyError, TypeError) as error:
            raise UserError(f"cfg_options {key} does not fit the config: {error}") from error


def _to_stock_options(dataset: dict, options: dict[str, Any]) -> dict[str, Any]:
    options = {key: value for key, value in options.items() if (key, value) != ("classes", "all")}
    if unsupported := options.keys() - {"data_root", "classes"}:
        raise UserError(f"{min(unsupported)} needs a TomatoLeafDataset, not a {dataset['type']}.")
    if isinstance(roots := options.get("data_root"), list):
        if len(roots) > 1:
            raise UserError(f"A {dataset['type']} takes one data_root, got {len(roots)}.")
        options["data_root"] = roots[0]
    return options


def _stringify_paths(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [str(item) for item in value]
    return str(value) if isinstance(value, Path) else value
