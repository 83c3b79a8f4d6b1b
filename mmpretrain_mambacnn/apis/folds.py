"""Cross-validate a config."""

from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.logging import print_log

from ..engine.work_dir import LAST_CHECKPOINT
from ..errors import UserError
from ..reporting.runs import FOLD_PREFIX
from ..reporting.summary import summarize_predictions
from .config import load_config
from .experiments import complete_experiment
from .report import report
from .runs import load_run


def cross_validate(
    config: str | Path,
    num_folds: int,
    *,
    work_dir: str | Path | None = None,
    resume: bool | str | Path = False,
    **options: Any,
) -> Path | None:
    """Train and test on each of `num_folds` stratified group folds, and report the pooled result.

    Args:
        config: A config file, or a packaged config's name.
        num_folds: The number of folds. They depend only on the data, so models share them.
        work_dir: The parent of `fold-0`, `fold-1` and so on, and of `report`. By default, the
            config's work directory with the suffix `-Kfold`.
        resume: Skip the finished folds, and continue an interrupted one.
        **options: `robustness` and `field_root` as in `test`, and arguments of `train`.

    Returns:
        The path of the report's page. `None` on distributed ranks other than 0.
    """
    cfg = load_config(config, work_dir=work_dir)
    directory = Path(cfg.work_dir if work_dir else f"{Path(cfg.work_dir)}-{num_folds}fold")
    _validate_work_dir(directory, resume)
    complete_experiment(config, directory, num_folds, **options)
    if not is_main_process():
        return None
    scores = summarize_predictions(load_run(directory).conditions["clean"])
    page = report([directory], directory / "report")
    low, high = scores["top1_interval"]
    print_log(
        f"Out-of-fold top-1 over {num_folds} folds: {scores['top1']:.2f}% of {scores['photos']} "
        f"images (95% interval {low:.2f} to {high:.2f}). The report is in {page}",
        "current",
    )
    return page


def _validate_work_dir(work_dir: Path, resume: bool | str | Path) -> None:
    has_folds = any(work_dir.glob(f"{FOLD_PREFIX}*/{LAST_CHECKPOINT}"))
    if not isinstance(resume, bool):
        raise UserError(f"A cross-validation resumes from its work_dir, not from {resume}.")
    if (work_dir / LAST_CHECKPOINT).exists():
        raise UserError(f"{work_dir} contains a run without folds. Choose another work_dir.")
    if has_folds and not resume:
        raise UserError(
            f"{work_dir} already contains a cross-validation. Resume it, or change work_dir."
        )
    if resume and not has_folds:
        raise UserError(f"There is nothing to resume: {work_dir} contains no fold's checkpoint.")
