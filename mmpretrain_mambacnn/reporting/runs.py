"""Read finished runs from their work directories. No file in them is executed."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..engine.work_dir import BEST_CHECKPOINT, LAST_CHECKPOINT, SPLIT_FILE
from ..errors import UserError
from ..evaluation.predictions import CLEAN, CONDITIONS, FIELD, ImageSet, Predictions
from ..io.checkpoint import read_checkpoint
from ..io.files import expand_user_path
from ..io.history import HISTORY_FILE, EpochRecord, read_history
from ..io.split_file import SPLIT_NAMES, SplitFile, read_split_file
from ..io.test_result import ImagePredictions, TestResult, read_standard_results
from ..models.fusion import BRANCH_NAMES

DISABLED_BRANCH_KEY = "model.neck.disabled_branch"
FOLD_PREFIX = "fold-"  # A cross-validation has the work directories fold-0, fold-1 and so on.


@dataclass(frozen=True, eq=False)
class Run:
    """One trained and tested run.

    Args:
        work_dir: The run's directory.
        name: The config's name.
        seed: The random seed.
        config_hash: A hash of every setting but the seed.
        history: One record for each epoch.
        fingerprints: A hash of the images of `'train'`, `'val'` and `'test'`.
        train_image_count: The number of training images.
        classes: The class names, in label order.
        is_synthetic: Whether the weights were trained on synthetic leaves.
        cost: `parameters` and `macs`.
        conditions: The predictions under each test condition, sorted by content hash.
        zeroed_branches: The same for tests with one branch's features zeroed, by branch.
        fold_index: The fold that the run tests on, if it is part of a cross-validation.
        num_folds: The number of folds of that cross-validation.
        fold_runs: The run of each fold, if this run pools their predictions.
    """

    work_dir: Path
    name: str
    seed: int
    config_hash: str
    history: list[EpochRecord]
    fingerprints: dict[str, str]
    train_image_count: int
    classes: tuple[str, ...]
    is_synthetic: bool
    cost: dict[str, int]
    conditions: dict[str, Predictions]
    zeroed_branches: dict[str, dict[str, Predictions]] = field(default_factory=dict)
    fold_index: int | None = None
    num_folds: int | None = None
    fold_runs: tuple["Run", ...] = ()

    @property
    def epochs(self) -> int:
        return self.history[-1]["epoch"]

    @property
    def train_images_per_second(self) -> float:
        """The median over the joint phase, in which nothing is frozen, or else over all epochs."""
        records = [record for record in self.history if record["phase"] == "joint"] or self.history
        return float(np.median([record["train/images_per_second"] for record in records]))


def find_work_dirs(directories: Iterable[str | Path]) -> list[Path]:
    """List each run's directory once. A parent directory expands to the runs in it."""
    work_dirs: dict[Path, Path] = {}
    for directory in map(expand_user_path, directories):
        if not directory.is_dir():
            raise UserError(f"{directory} is not a directory. Pass the work_dir of a run.")
        patterns = (f"*/{HISTORY_FILE}", f"*/{FOLD_PREFIX}*/{HISTORY_FILE}")
        nested = sorted(path for pattern in patterns for path in directory.glob(pattern))
        paths = [*directory.glob(HISTORY_FILE)] or nested
        if not paths:
            raise UserError(f"{directory} contains no run that has finished an epoch.")
        for path in paths:
            work_dirs.setdefault(path.parent.resolve(), path.parent)
    return list(work_dirs.values())


def read_run(work_dir: Path) -> Run:
    """Read a run, with the newest standard test of its best checkpoint under each condition."""
    required = (HISTORY_FILE, SPLIT_FILE, BEST_CHECKPOINT)
    if missing := [name for name in required if not (work_dir / name).is_file()]:
        raise UserError(f"{work_dir} is not a complete run: it has no {' or '.join(missing)}.")
    try:
        return _parse_run_files(work_dir)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"The results in {work_dir} are damaged, or mambacnn did not write them ({error!r})."
        ) from error


def _parse_run_files(work_dir: Path) -> Run:
    split_file = read_split_file(work_dir / SPLIT_FILE)
    results = read_standard_results(work_dir / BEST_CHECKPOINT)

    def select_predictions(overrides: dict[str, str]) -> dict[str, Predictions]:
        matching = [result for result in results if result["overrides"] == overrides]
        return _select_newest_predictions(work_dir, matching, split_file)

    conditions = select_predictions({})
    if CLEAN not in conditions:
        raise UserError(
            f"{work_dir} has no test of its {BEST_CHECKPOINT} on its own test split. "
            f"Run: mambacnn test {shlex.quote(str(work_dir))}"
        )
    zeroed = {name: select_predictions({DISABLED_BRANCH_KEY: name}) for name in BRANCH_NAMES}
    meta = read_checkpoint(work_dir / BEST_CHECKPOINT)["meta"]
    return Run(
        work_dir=work_dir,
        name=meta["name"],
        seed=meta["seed"],
        config_hash=meta["variant"],
        history=read_history(work_dir),
        fingerprints={split: split_file.compute_fingerprint(split) for split in SPLIT_NAMES},
        train_image_count=len(split_file.select("train")),
        classes=tuple(split_file.classes),
        is_synthetic=meta["synthetic"],
        cost=[result["cost"] for result in results if not result["overrides"]][-1],
        conditions=conditions,
        zeroed_branches={branch: tests for branch, tests in zeroed.items() if tests},
        fold_index=split_file.fold_index if split_file.num_folds else None,
        num_folds=split_file.num_folds,
    )


def _select_newest_predictions(
    work_dir: Path, results: Sequence[TestResult], split_file: SplitFile
) -> dict[str, Predictions]:
    """Select each condition's newest result. Except for `FIELD`, it must cover the test split."""
    candidates = [
        (name, _convert_predictions(result["conditions"][name]["photos"], result["classes"]))
        for name in CONDITIONS
        for result in results
        if "photos" in result["conditions"].get(name, {})
    ]
    expected: ImageSet = frozenset(
        (entry.content_hash[:16], entry.class_name) for entry in split_file.select("test")
    )
    subsets = [p.images for name, p in candidates if name == CLEAN and p.images <= expected]
    # Testing excludes the images that a fine-tuned run's initial checkpoint was trained on.
    if subsets and expected not in subsets and _is_fine_tuned(work_dir):
        expected = max(subsets, key=len)
    return {name: p for name, p in candidates if name == FIELD or p.images == expected}


def _is_fine_tuned(work_dir: Path) -> bool:
    path = work_dir / LAST_CHECKPOINT
    return path.is_file() and bool(read_checkpoint(path)["meta"].get("inherited"))


def _convert_predictions(stored: ImagePredictions, classes: Sequence[str]) -> Predictions:
    order, weights = np.argsort(stored["digest"], kind="stable"), stored["branch_weights"]
    return Predictions(
        labels=np.array(stored["label"])[order],
        probabilities=np.array(stored["probabilities"])[order],
        groups=[stored["group"][index] for index in order],
        images=frozenset(zip(stored["digest"], (classes[i] for i in stored["label"]), strict=True)),
        paths=[stored["path"][index] for index in order],
        branch_weights=None if None in weights else np.array(weights)[order],
    )
