"""Read a finished run's results."""

from pathlib import Path

from ..errors import UserError
from ..reporting.folds import pool_folds
from ..reporting.runs import Run, find_work_dirs, read_run
from ..reporting.summary import Summary, summarize_run


def load_run(work_dir: str | Path) -> Run:
    """Read a trained and tested run. No file in its directory is executed.

    Args:
        work_dir: The work directory of a run, or of a cross-validation.

    Returns:
        The run, with the newest test of its `best.pth` under each condition. That of a
        cross-validation has the pooled out-of-fold predictions.
    """
    runs = pool_folds([read_run(path) for path in find_work_dirs([work_dir])])
    if len(runs) > 1:
        raise UserError(f"work_dir={work_dir} contains {len(runs)} runs. Pass one of them.")
    return runs[0]


def summarise(run: Run) -> Summary:
    """Summarize a run as JSON data, without paths.

    Args:
        run: The result of `load_run`.

    Returns:
        The run's settings, its history, and under `conditions` its scores in percent.
    """
    return summarize_run(run)
