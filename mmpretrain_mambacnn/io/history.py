"""The `history.json` format: a list with one record for each epoch of a run."""

from pathlib import Path
from typing import TypedDict

from .files import read_json, write_json

HISTORY_FILE = "history.json"

# A validated epoch also has `val/NAME` for each scalar metric.
EpochRecord = TypedDict(
    "EpochRecord",
    {
        "epoch": int,  # One-based. In iteration-based training, the number of the interval.
        "iter": int,  # The number of completed steps. Absent in runs of release 0.1.0.
        "phase": str | None,
        "train/loss": float,
        "train/images_per_second": float,
        "train/accuracy/top1": float,
        "val/accuracy/top1": float,
        "val/loss": float,
        "best": bool,  # Whether this epoch replaced the best checkpoint.
    },
    total=False,
)


def read_history(work_dir: Path) -> list[EpochRecord]:
    """Return the records of the run in `work_dir`, in epoch order."""
    return read_json(work_dir / HISTORY_FILE)


def write_history(work_dir: Path, records: list[EpochRecord]) -> None:
    """Replace the history file in `work_dir` atomically."""
    write_json(work_dir / HISTORY_FILE, records)
