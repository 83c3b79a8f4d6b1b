"""Pool the folds of a cross-validation into one run with out-of-fold predictions."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..errors import UserError
from ..evaluation.predictions import Predictions
from .runs import Run


def pool_folds(runs: Sequence[Run]) -> list[Run]:
    """Replace the folds that share a parent directory, config name and seed with a pooled run.

    Args:
        runs: Runs of any kind. One that is no fold, or the only one of its folds, is unchanged.

    Returns:
        The runs, in the order of their first fold.
    """
    groups: dict[object, list[Run]] = {}
    for run in runs:
        key = (run.work_dir.resolve().parent, run.name, run.seed, run.num_folds)
        groups.setdefault(key if run.num_folds else run, []).append(run)
    return [_pool_runs(group) if len(group) > 1 else group[0] for group in groups.values()]


def _pool_runs(runs: Sequence[Run]) -> Run:
    runs = sorted(runs, key=lambda run: run.fold_index or 0)
    first, fold_indices = runs[0], [run.fold_index for run in runs]
    if fold_indices != list(range(first.num_folds or 0)):
        raise UserError(
            f"{first.work_dir.parent} has the fold indices {fold_indices}, but num_folds="
            f"{first.num_folds}. Resume the cross-validation, or pass each fold exactly once."
        )
    test_hashes = [run.fingerprints["test"] for run in runs]
    zeroed_branches = {
        branch: _pool_conditions([run.zeroed_branches.get(branch, {}) for run in runs])
        for branch in first.zeroed_branches
    }
    return replace(
        first,
        work_dir=first.work_dir.resolve().parent,
        config_hash=_combine_hashes(run.config_hash for run in runs),
        fingerprints={
            split: _combine_hashes([*test_hashes, *(run.fingerprints[split] for run in runs)])
            for split in first.fingerprints
        },
        train_image_count=round(np.mean([run.train_image_count for run in runs])),
        conditions=_pool_conditions([run.conditions for run in runs]),
        zeroed_branches=zeroed_branches,
        fold_index=None,
        fold_runs=tuple(runs),
    )


def _pool_conditions(folds: Sequence[dict[str, Predictions]]) -> dict[str, Predictions]:
    """Concatenate the predictions of each condition under which every fold was tested."""
    names = [name for name in folds[0] if all(name in fold for fold in folds)]
    return {name: _concatenate_predictions([fold[name] for fold in folds]) for name in names}


def _concatenate_predictions(folds: Sequence[Predictions]) -> Predictions:
    weights = [fold.branch_weights for fold in folds if fold.branch_weights is not None]
    return Predictions(
        labels=np.concatenate([fold.labels for fold in folds]),
        probabilities=np.concatenate([fold.probabilities for fold in folds]),
        groups=[group for fold in folds for group in fold.groups],
        images=frozenset().union(*(fold.images for fold in folds)),
        paths=[path for fold in folds for path in fold.paths],
        branch_weights=np.concatenate(weights) if len(weights) == len(folds) else None,
    )


def _combine_hashes(hashes: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(hashes).encode()).hexdigest()[:16]
