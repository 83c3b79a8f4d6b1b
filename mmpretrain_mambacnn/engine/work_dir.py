"""File names and locking of a work directory, which holds exactly one run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import UserError
from ..io.checkpoint import read_checkpoint
from ..io.files import expand_user_path, write_bytes

BEST_CHECKPOINT, LAST_CHECKPOINT = "best.pth", "last.pth"
CHECKPOINT_POINTER = "last_checkpoint"  # mmengine's text file with the last checkpoint's path.
CONFIG_FILE, SPLIT_FILE = "run_config.py", "split.json"


def find_resume_checkpoint(work_dir: Path, load_from: str | None) -> Path:
    """Return the checkpoint to resume.

    Args:
        work_dir: The work directory of the command.
        load_from: A checkpoint, or a directory whose last one is meant. `None` is `work_dir`.
    """
    path = expand_user_path(load_from) if load_from else work_dir
    path = _find_last_checkpoint(path) if path.is_dir() or not load_from else path
    if not path.is_file():
        raise UserError(f"There is nothing to resume: {path} does not exist. Start a new run.")
    last = _find_last_checkpoint(work_dir)
    # A `CheckpointHook` file of the last step is the same state, before its validation.
    if path.parent.resolve() == work_dir.resolve() and path.name != last.name and last.is_file():
        meta, last_meta = (read_checkpoint(p)["meta"] for p in (path, last))
        return last if "recipe" in meta and meta["iter"] == last_meta.get("iter") else path
    return path


def _find_last_checkpoint(work_dir: Path) -> Path:
    path, pointer = work_dir / LAST_CHECKPOINT, work_dir / CHECKPOINT_POINTER
    if not path.is_file() and pointer.is_file():
        return work_dir / Path(os.fsdecode(pointer.read_bytes()).strip()).name
    return path


def read_saved_epoch(checkpoint_path: Path) -> int:
    """Return the one-based epoch at which a checkpoint was saved."""
    return read_checkpoint(checkpoint_path)["meta"].get("epoch", 0)


def copy_best_checkpoint(source_directory: Path, work_dir: Path, max_epoch: int) -> None:
    """Copy a resumed run's best checkpoint to its new `work_dir`, unless it is past `max_epoch`."""
    source, target = source_directory / BEST_CHECKPOINT, work_dir / BEST_CHECKPOINT
    if source.is_file() and not target.exists() and read_saved_epoch(source) <= max_epoch:
        write_bytes(target, source.read_bytes())


def _validate_available(work_dir: Path, resume_path: Path | None) -> None:
    last = _find_last_checkpoint(work_dir)
    if any(work_dir.glob("*.pth")) and not (
        resume_path and resume_path.resolve() == last.resolve()
    ):
        advice = (
            "Set resume, with no checkpoint path, to continue it, or set"
            if last.is_file()
            else "Set"
        )
        raise UserError(f"{work_dir} already holds a run. {advice} another work_dir.")


@contextmanager
def lock_work_dir(work_dir: Path, resume_path: Path | None) -> Iterator[None]:
    """Lock `work_dir` during training. The system releases the lock if the process is killed.

    Args:
        work_dir: The directory, which must hold no run but the one that is resumed.
        resume_path: The checkpoint that training resumes from, or `None` for a new run.
    """
    try:
        lock = FileLock(work_dir / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"Another run is training in {work_dir}. Set another work_dir.") from error
    with lock:
        _validate_available(work_dir, resume_path)
        for partial_file in work_dir.glob(".*.partial"):
            partial_file.unlink()
        yield
