"""Train and test a run, or each fold of one, skipping the work that is already done."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.dist import barrier

from ..data.manifest import build_manifest
from ..engine.work_dir import BEST_CHECKPOINT, LAST_CHECKPOINT
from ..errors import UserError
from ..evaluation.corruptions import validate_corruption
from ..evaluation.predictions import CLEAN, FIELD
from ..io.checkpoint import read_checkpoint
from ..reporting.runs import FOLD_PREFIX, read_run
from .test import test
from .train import train

# A test takes every other setting from the run.
_RUNTIME_OPTIONS = ("device", "precision", "backend", "launcher", "pin_memory")


def complete_experiment(
    config: str | Path,
    work_dir: Path,
    num_folds: int | None = None,
    *,
    robustness: Sequence[str] = (),
    field_root: str | Path | None = None,
    **options: Any,
) -> None:
    """Start or resume training, then test under each condition that has no result.

    Args:
        config: A config file, or a packaged config's name.
        work_dir: The run's directory. With `num_folds`, it gets one subdirectory for each fold.
        num_folds: The number of cross-validation folds, or `None` for the config's one split.
        robustness: The corruptions to test under.
        field_root: A directory of field images to test on too.
        **options: Arguments of `train`.

    Raises:
        ConfigMismatchError: `work_dir` contains a run with other settings or data.
    """
    if num_folds is not None and num_folds < 2:
        raise UserError(f"num_folds must be at least 2, not {num_folds}.")
    if "work_dir" in (options.get("cfg_options") or {}):
        raise UserError("cfg_options cannot set work_dir for several runs. Pass work_dir itself.")
    for name in robustness:
        validate_corruption(name)
    folds: dict[Path, dict[str, int]] = {
        work_dir / f"{FOLD_PREFIX}{index}": dict(num_folds=num_folds or 0, fold_index=index)
        for index in range(num_folds or 0)
    }
    for directory, fold_options in (folds or {work_dir: {}}).items():
        settings: dict[str, Any] = dict(options, work_dir=directory, **fold_options)
        train(config, resume=(directory / LAST_CHECKPOINT).exists(), follow_run=False, **settings)
        barrier()  # Every rank must see the files that rank 0 wrote.
        tested = _find_tested_conditions(directory, field_root)
        missing = [name for name in robustness if name not in tested]
        field = None if FIELD in tested else field_root
        if missing or field or CLEAN not in tested:
            runtime = {key: options[key] for key in _RUNTIME_OPTIONS if key in options}
            test(directory, robustness=missing, field_root=field, **runtime)


def _find_tested_conditions(work_dir: Path, field_root: str | Path | None) -> set[str]:
    """Return the conditions with a result. That of `FIELD` must be on `field_root`'s images."""
    try:
        run = read_run(work_dir)
    except UserError:
        return set()
    tested = set(run.conditions)
    if field_root and FIELD in tested:
        training_record = read_checkpoint(work_dir / BEST_CHECKPOINT)["meta"]["trained_on"]
        records = build_manifest(field_root, classes=run.classes).select("all", training_record)
        expected = {(record.content_hash[:16], run.classes[record.label]) for record in records}
        if expected != run.conditions[FIELD].images:
            tested.remove(FIELD)
    return tested
