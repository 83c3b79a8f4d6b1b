"""Group runs into models: the runs of one model differ only in their seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import UserError
from ..evaluation.predictions import CLEAN, Predictions
from ..evaluation.statistics import Estimate, estimate_score
from ..io.history import EpochRecord
from .folds import pool_folds
from .runs import Run, find_work_dirs, read_run


@dataclass(eq=False)
class ModelRuns:
    """The runs of one model, sorted by seed, and its label in tables and figures."""

    label: str
    runs: list[Run]

    @property
    def histories(self) -> list[list[EpochRecord]]:
        """The history of each seed, or of each fold of each seed."""
        return [fold.history for run in self.runs for fold in run.fold_runs or [run]]

    def get_predictions(self, condition: str = CLEAN) -> list[Predictions]:
        """Return the predictions of each seed that was tested on the first seed's images."""
        seeds = [run.conditions[condition] for run in self.runs if condition in run.conditions]
        return [seed for seed in seeds if seed.has_same_images(seeds[0])]

    def estimate_score(
        self, condition: str = CLEAN, name: str = "top1", class_index: int | None = None
    ) -> Estimate | None:
        """Estimate a score under `condition`. See `statistics.estimate_score`."""
        return estimate_score(self.get_predictions(condition), name, class_index)


def load_models(directories: Sequence[Path], names: Sequence[str] | None) -> list[ModelRuns]:
    """Read the runs in `directories`, pool their folds, and group their seeds.

    Args:
        directories: Work directories, or their parents.
        names: The name of the runs in each directory.

    Returns:
        The models, in the order of `directories`.
    """
    if names and len(names) != len(directories):
        raise UserError(
            f"names has {len(names)} entries, and work_dirs has {len(directories)}. Pass one name "
            "for each directory."
        )
    name_by_directory = {
        work_dir.resolve(): name
        for directory, name in zip(directories, names or (), strict=False)
        for work_dir in find_work_dirs([directory])
    }
    runs = pool_folds([read_run(work_dir) for work_dir in find_work_dirs(directories)])
    work_dirs = {run: (run.fold_runs or [run])[0].work_dir.resolve() for run in runs}
    return group_runs(runs, {run: name_by_directory[work_dirs[run]] for run in runs if names})


def group_runs(runs: Sequence[Run], names: Mapping[Run, str] | None = None) -> list[ModelRuns]:
    """Group comparable runs into models with unique labels.

    Args:
        runs: The runs, which must share their classes, validation split and test split.
        names: The user's name for a run, in place of its config's.

    Returns:
        The models, in the order of their first run.
    """
    if not runs:
        raise UserError("work_dirs is empty. Pass the directory of at least one run.")
    names = names or {}
    groups: dict[tuple, list[Run]] = {}
    for run in runs:
        _validate_comparable(runs[0], run)
        key = (run.name, run.config_hash, run.fingerprints["train"], run.is_synthetic)
        groups.setdefault((names.get(run), *key), []).append(run)
    models = []
    for (name, *_), group in groups.items():
        peers = [run for run in runs if names.get(run) == name]
        # A repeated seed means that another setting was varied, which a mean would hide.
        has_unique_seeds = len({run.seed for run in group}) == len(group)
        for seeds in [group] if has_unique_seeds else [[run] for run in group]:
            label = _format_label(name or seeds[0].name, seeds[0], peers)
            models.append(ModelRuns(label, sorted(seeds, key=lambda run: run.seed)))
    _disambiguate_labels(models, [model.runs[0].work_dir.resolve().name for model in models])
    _disambiguate_labels(models, [str(number) for number, _ in enumerate(models, 1)])
    return models


def _validate_comparable(first: Run, other: Run) -> None:
    checks = {
        "classes": first.classes == other.classes,
        "folds": (first.num_folds, first.fold_index) == (other.num_folds, other.fold_index),
        "validation images": first.fingerprints["val"] == other.fingerprints["val"],
        "test images": first.conditions[CLEAN].has_same_images(other.conditions[CLEAN]),
    }
    if mismatches := [name for name, is_equal in checks.items() if not is_equal]:
        raise UserError(
            f"Cannot compare {first.work_dir} with {other.work_dir}: they use different splits. "
            f"These differ: {', '.join(mismatches)}. Report them separately, or train both on "
            "the same data."
        )


def _format_label(name: str, run: Run, peers: Sequence[Run]) -> str:
    """Return `name`, with the properties in which the runs in `peers` differ."""
    notes = {
        "synthetic": run.is_synthetic,
        f"only fold {run.fold_index}": run.fold_index is not None,
        f"{run.train_image_count:,} images": len({r.train_image_count for r in peers}) > 1,
        f"{run.epochs} epoch{'s' * (run.epochs > 1)}": len({r.epochs for r in peers}) > 1,
    }
    suffix = ", ".join(note for note, is_needed in notes.items() if is_needed)
    return f"{name} ({suffix})" if suffix else name


def _disambiguate_labels(models: Sequence[ModelRuns], suffixes: Sequence[str]) -> None:
    labels = [model.label for model in models]
    for model, suffix in zip(models, suffixes, strict=True):
        if labels.count(model.label) > 1:
            model.label += f" [{suffix}]"
