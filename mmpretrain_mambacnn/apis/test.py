"""Test a checkpoint on clean, corrupted and field images."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mmengine
from mmengine.config import Config
from mmengine.dist import is_main_process
from mmengine.evaluator import DumpResults

from ..engine import MambaRunner
from ..engine.conditions import evaluate_conditions
from ..engine.testing import find_overrides, find_test_datasets
from ..errors import UserError
from ..evaluation.corruptions import validate_corruption
from ..evaluation.cost import count_cost
from ..io.checkpoint import get_checkpoint_classes, read_checkpoint
from ..io.files import compute_file_digest, prepare_output_path
from ..io.test_result import ConditionResult, TestResult, write_test_result
from ..zoo import find_checkpoint, list_configs
from .testing_config import (
    add_corruptions,
    add_test_time_augmentation,
    create_field_dataset,
    load_test_config,
)

_OUTPUT_SUFFIXES = dict(
    pred=(".pkl", ".pickle"), metrics=(".pkl", ".pickle", ".json", ".yaml", ".yml")
)


def test(
    config: str | Path | Config,
    checkpoint: str | Path | None = None,
    *,
    split: str | None = None,
    img_size: int | Sequence[int] | None = None,
    batch_size: int | None = None,
    robustness: Sequence[str] = (),
    field_root: str | Path | None = None,
    tta: bool = False,
    visualization: dict[str, Any] | None = None,
    out: str | Path | None = None,
    out_item: str = "pred",
    **options: Any,
) -> dict[str, Any]:
    """Test a checkpoint, and write each image's prediction to a new `test-*.json`.

    The model, input size, classes and data are those of the checkpoint's run, unless `config` or
    `options` change them. Images that the checkpoint was trained on are excluded.

    Args:
        config: A config, its file, or a packaged config's name. Without `checkpoint`, this is
            the checkpoint, and no config is needed.
        checkpoint: A checkpoint file, a work directory or a zoo name.
        split: `'test'` by default, or `'val'` or `'all'`.
        img_size: A side or (height, width), to test at another input size than the run's.
        batch_size: The number of images in a batch.
        robustness: The names of corruptions to test under too.
        field_root: A directory of field images, all of which are tested as the condition `field`.
        tta: Average the predictions for an image and its mirror image.
        visualization: Arguments of mmpretrain's `VisualizationHook`, which they enable.
        out: A file for `out_item`, as in mmpretrain.
        out_item: `'pred'` for the predictions on the clean images, or `'metrics'`.
        **options: Those of `load_config`. `work_dir` defaults to the checkpoint's run.

    Returns:
        The metrics by name. Those of a condition other than `clean` have the prefix `NAME/`.
    """
    corruptions = list(dict.fromkeys(robustness))
    for name in corruptions:
        validate_corruption(name)
    out = _prepare_output(out, out_item) if out else None
    if not checkpoint and _is_config(config):
        raise UserError("A config needs a checkpoint after it. A work directory needs no config.")
    path = find_checkpoint(checkpoint or str(config))
    stored = read_checkpoint(path)
    options.update(split=split, img_size=img_size, batch_size=batch_size)
    cfg = load_test_config(config if checkpoint else None, stored, path, **options)
    overrides = find_overrides(cfg, stored, path)
    if visualization:
        cfg.merge_from_dict({"default_hooks.visualization": dict(visualization, enable=True)})
    if tta:
        add_test_time_augmentation(cfg)
    field_dataset = create_field_dataset(cfg, stored, field_root) if field_root else None
    add_corruptions(cfg, corruptions)

    runner = MambaRunner.from_cfg(cfg)
    if overrides:
        runner.logger.warning(f"This test overrides settings of the run: {overrides}")
    if out and out_item == "pred":
        runner.test_evaluator.metrics.append(DumpResults(str(out)))
    conditions = evaluate_conditions(runner, corruptions, field_dataset)
    metrics = {
        key if name == "clean" else f"{name}/{key}": value
        for name, condition in conditions.items()
        for key, value in condition["metrics"].items()
    }
    if is_main_process():
        classes = get_checkpoint_classes(stored)
        _write_result(runner, path, classes, conditions, tta, overrides)
        if out and out_item == "metrics":
            mmengine.dump(metrics, out)
    return metrics


def _is_config(value: str | Path | Config) -> bool:
    if isinstance(value, Config):
        return True
    return str(value).endswith(".py") or (value in list_configs() and not Path(value).exists())


def _prepare_output(out: str | Path, out_item: str) -> Path:
    if out_item not in _OUTPUT_SUFFIXES:
        raise UserError(f"out_item must be 'pred' or 'metrics', not {out_item!r}.")
    if Path(out).suffix not in _OUTPUT_SUFFIXES[out_item]:
        suffixes = ", ".join(_OUTPUT_SUFFIXES[out_item])
        raise UserError(f"With out_item={out_item!r}, out must end in one of {suffixes}.")
    return prepare_output_path(out)


def _write_result(
    runner: MambaRunner,
    checkpoint_path: Path,
    stored_classes: Sequence[str],
    conditions: dict[str, ConditionResult],
    tta: bool,
    overrides: dict[str, Any],
) -> None:
    dataset = runner.test_dataloader.dataset
    inputs = dataset[0]["inputs"]
    height, width = (inputs[0] if tta else inputs).shape[-2:]
    result = TestResult(
        checkpoint=compute_file_digest(checkpoint_path),
        split=find_test_datasets(runner.cfg)[0].get("split"),
        tta=tta,
        overrides=overrides,
        classes=list(dataset.metainfo.get("classes") or stored_classes),
        synthetic=runner.is_synthetic,
        cost=count_cost(runner.classifier, (height, width)),
        conditions=conditions,
    )
    for name, condition in conditions.items():
        if "accuracy/top1" in condition["metrics"]:
            runner.logger.info(f"{name}: top-1 {condition['metrics']['accuracy/top1']:.2f}%")
    runner.logger.info(f"The results are in {write_test_result(Path(runner.work_dir), result)}")
