"""Build the config of one test from the arguments of `apis.test.test`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.utils import import_modules_from_strings

from ..data.splitting.split_list import contains_split_list
from ..engine.data_setup import is_leaf_dataset
from ..engine.image_size import set_image_size
from ..engine.stored_model import merge_settings
from ..engine.testing import (
    LOCATION_KEYS,
    apply_checkpoint_config,
    find_test_datasets,
    read_adjacent_run_config,
)
from ..engine.work_dir import CONFIG_FILE
from ..errors import UserError
from ..io.checkpoint import Checkpoint, get_checkpoint_classes
from ..io.files import to_path_list
from ..zoo import DEFAULT_CONFIG, list_configs, list_weights
from .config import load_config

_ZOO_SPLIT_LIST = "plantvillage-tomato5"
_TRAINING_KEYS = (
    *("train_dataloader", "train_cfg", "optim_wrapper", "param_scheduler"),
    *("val_dataloader", "val_cfg", "val_evaluator"),
)


def load_test_config(
    config: str | Path | Config | None,
    checkpoint: Checkpoint,
    path: Path,
    *,
    split: str | None,
    img_size: int | Sequence[int] | None,
    batch_size: int | None,
    **options: Any,
) -> Config:
    """Return the config that tests `checkpoint`: `config`, then its run, then the options.

    Args:
        config: As for `load_config`. With `None`, everything comes from the run.
        checkpoint: The checkpoint to test.
        path: Its file.
        split: The split to test, or `None` for the config's.
        img_size: The input size, or `None` for the run's.
        batch_size: The batch size, or `None` for the config's.
        **options: Those of `load_config`.
    """
    has_data_option = options.get("data_root") or any(
        key.endswith(LOCATION_KEYS) for key in options.get("cfg_options") or ()
    )
    if config is None:
        config = _load_base_config(checkpoint, path, bool(has_data_option))
    if not options.get("work_dir") and path.with_name(CONFIG_FILE).is_file():
        options["work_dir"] = path.parent
    cfg = load_config(config)
    if not cfg.get("test_dataloader"):
        raise UserError("The config has no test_dataloader.")
    # Other options may name keys that only the run's model or dataset has.
    data_options = {k: v for k, v in (options.get("cfg_options") or {}).items() if "loader" in k}
    overridden_cfg = load_config(cfg, data_root=options.get("data_root"), cfg_options=data_options)
    cfg = apply_checkpoint_config(
        cfg, checkpoint, path, overridden_cfg if has_data_option else None
    )
    cfg = load_config(cfg, **options)
    cfg.merge_from_dict(dict.fromkeys(_TRAINING_KEYS) | dict(load_from=str(path), resume=False))
    if batch_size is not None:
        cfg.test_dataloader.batch_size = batch_size
    if img_size is not None:
        set_image_size(cfg, img_size)
    if split:
        _select_split(cfg, split)
    for dataset in filter(is_leaf_dataset, find_test_datasets(cfg)):
        _complete_dataset(dataset, checkpoint, path)
    return cfg


def add_test_time_augmentation(cfg: Config) -> None:
    """Use the config's `tta_model` and `tta_pipeline`, or average with the mirror image."""
    flips = [dict(type="RandomFlip", prob=probability) for probability in (0.0, 1.0)]
    for dataset in find_test_datasets(cfg):
        *steps, pack = dataset.pipeline
        mirror = dict(type="TestTimeAug", transforms=[flips, [pack]])
        dataset.pipeline = cfg.get("tta_pipeline") or [*steps, mirror]
    model = {"data_preprocessor": cfg.pop("data_preprocessor", None), **cfg.model}
    cfg.model = ConfigDict(cfg.get("tta_model") or dict(type="AverageViews"), module=model)


def add_corruptions(cfg: Config, names: Sequence[str]) -> None:
    """Make the test pipeline also output each of the corruptions `names`."""
    for dataset in find_test_datasets(cfg) if names else ():
        *steps, pack = dataset.pipeline
        dataset.pipeline = [*steps, dict(type="PackCorruptions", names=list(names), pack=pack)]


def create_field_dataset(cfg: Config, checkpoint: Checkpoint, field_root: str | Path) -> ConfigDict:
    """Return the config of a dataset of every image in `field_root`, with the test pipeline."""
    dataset = find_test_datasets(cfg)[0]
    classes = get_checkpoint_classes(checkpoint) or dataset.get("classes")
    if not classes and not is_leaf_dataset(dataset):
        raise UserError("field_root needs class names, and the checkpoint and config have none.")
    settings = dict(data_root=str(field_root), classes=classes, pipeline=dataset.pipeline)
    return ConfigDict(type="TomatoLeafDataset", split="all", **settings)


def _load_base_config(checkpoint: Checkpoint, path: Path, has_data_option: bool) -> Config:
    if "model" not in checkpoint["meta"]:
        raise UserError(f"{path} does not describe its model. Pass its config too.")
    run_config, is_zoo_model = read_adjacent_run_config(path), path in list_weights().values()
    if not (run_config.get("test_dataloader") or has_data_option or is_zoo_model):
        raise UserError(f"The data of {path} is unknown without its {CONFIG_FILE}. Set data_root.")
    try:
        import_modules_from_strings((run_config.get("custom_imports") or {}).get("imports"))
    except ImportError as error:
        raise UserError(
            f"{error}, which the run's custom_imports names. Set PYTHONPATH."
        ) from error
    name = checkpoint["meta"].get("name")
    work_dir = Path("work_dirs", path.stem)
    cfg = load_config(name if name in list_configs() else DEFAULT_CONFIG, work_dir=work_dir)
    if stored := run_config.get("test_evaluator"):
        evaluator = cfg.test_evaluator
        cfg.test_evaluator = merge_settings(evaluator, evaluator, stored, "test_evaluator")
    return cfg


def _select_split(cfg: Config, split: str) -> None:
    datasets = find_test_datasets(cfg)
    if all(map(is_leaf_dataset, datasets)):
        for dataset in datasets:
            dataset.split = split
    elif split != "test":
        raise UserError(
            f"split={split!r} needs a TomatoLeafDataset, not a {datasets[0].type}. Name the images "
            "in test_dataloader.dataset instead."
        )


def _complete_dataset(dataset: ConfigDict, checkpoint: Checkpoint, path: Path) -> None:
    if dataset.get("classes") in ("all", "extend"):  # The data may lack some of the classes.
        dataset.classes = list(get_checkpoint_classes(checkpoint)) or "all"
    if path in list_weights().values() and path.stem.endswith(f"_{_ZOO_SPLIT_LIST}"):
        _select_zoo_images(dataset)


def _select_zoo_images(dataset: ConfigDict) -> None:
    """Restrict `dataset` to the images of the zoo's results, unless it is other data."""
    if any(dataset.get(key) for key in ("split_list", "split_file", "test_root", "num_folds")):
        return
    is_downloaded = any(root.exists() for root in to_path_list(dataset.data_root))
    if not is_downloaded or contains_split_list(_ZOO_SPLIT_LIST, dataset.data_root):
        dataset.split_list = _ZOO_SPLIT_LIST
    else:
        print(
            f"data_root lacks images of {_ZOO_SPLIT_LIST}, so results will differ from the zoo's."
        )
