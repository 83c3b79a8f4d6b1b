"""Load a config, and apply the options that training and testing share."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import init_default_scope

from ..engine.data_setup import DATALOADER_KEYS
from ..engine.overrides import merge_cfg_options, set_data_options
from ..errors import UserError
from ..io.files import Paths, expand_user_path
from ..zoo import find_config


def load_config(
    config: str | Path | Config,
    *,
    work_dir: str | Path | None = None,
    data_root: Paths | None = None,
    classes: str | Sequence[str] | None = None,
    labels: Paths | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    group_subdirectories: bool | None = None,
    test_root: Paths | None = None,
    num_folds: int | None = None,
    fold_index: int | None = None,
    device: str | None = None,
    precision: str | None = None,
    backend: str | None = None,
    launcher: str | None = None,
    pin_memory: bool = True,
    cfg_options: dict[str, Any] | None = None,
) -> Config:
    """Load a config, and override its settings with the options that are not `None`.

    Args:
        config: A config, its file, or a packaged config's name.
        work_dir: The output directory. By default, `work_dirs/` and the config's name.
        data_root: One or more directories of images, for all three splits.
        classes: Class names, `'all'` for those found in the data, or `'extend'` for those of
            `load_from` followed by the others found.
        labels: CSV or XLSX tables of file and label.
        label_column: The heading of the tables' label column.
        split_column: The heading of the tables' split column.
        group_subdirectories: Whether the subdirectories of a class are groups.
        test_root: Directories of a held-out source, which are the whole test split.
        num_folds: The number of cross-validation folds.
        fold_index: The zero-based fold that is the test split.
        device: `cpu`, `cuda`, `cuda:N` or `mps`.
        precision: `auto`, `amp`, `fp32`, `bf16` or `fp16`.
        backend: Force a backend of the scan.
        launcher: mmengine's launcher. Under torchrun it is `pytorch`.
        pin_memory: Whether dataloaders may pin memory for a GPU.
        cfg_options: Dotted keys and their values, applied last.

    Returns:
        A new config. The runner resolves its derived values, such as the size of the head.
    """
    cfg = copy.deepcopy(config) if isinstance(config, Config) else read_config(config)
    init_default_scope("mmpretrain")
    name = Path(cfg.filename or "run").stem
    cfg.work_dir = str(expand_user_path(work_dir or cfg.get("work_dir") or Path("work_dirs", name)))
    # Without a launcher, each of torchrun's processes would train alone in the same directory.
    is_in_group = int(os.environ.get("WORLD_SIZE", 1)) > 1
    cfg.launcher = "pytorch" if is_in_group and launcher in (None, "none") else launcher or "none"
    set_data_options(
        cfg,
        data_root=data_root,
        classes=classes,
        labels=labels,
        label_column=label_column,
        split_column=split_column,
        group_subdirectories=group_subdirectories,
        test_root=test_root,
        num_folds=num_folds,
        fold_index=fold_index,
    )
    settings = {
        "runtime.device": device,
        "runtime.precision": precision,
        "runtime.backend": backend,
    }
    cfg.merge_from_dict({key: value for key, value in settings.items() if value})
    if not pin_memory:
        cfg.merge_from_dict({f"{key}.pin_memory": False for key in DATALOADER_KEYS if cfg.get(key)})
    merge_cfg_options(cfg, cfg_options or {})
    return cfg


def read_config(config: str | Path) -> Config:
    """Read a config without applying any option.

    Args:
        config: A config file, or a packaged config's name.

    Returns:
        The content of the file, merged with its bases.
    """
    path = find_config(config)
    try:
        return Config.fromfile(path)
    except Exception as error:  # A config is the user's own Python.
        raise UserError(f"Cannot read the config {path}: {error}") from error
