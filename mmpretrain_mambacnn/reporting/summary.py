"""JSON summaries of runs, as stored in `results/zoo`. Scores are in percent."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..evaluation.predictions import CLEAN, Predictions
from ..evaluation.statistics import (
    adjust_p_values,
    compute_mcnemar_p_value,
    compute_paired_difference,
    estimate_score,
)
from .runs import Run

Summary = dict[str, Any]


def summarize_run(run: Run) -> Summary:
    """Return the run's settings, history and scores as JSON data, without paths."""
    summary = dict(
        name=run.name,
        seed=run.seed,
        synthetic=run.is_synthetic,
        classes=list(run.classes),
        split=run.fingerprints,
        **run.cost,
        epochs=run.epochs,
        train_photos=run.train_image_count,
        history=run.history,
        train_images_per_second=run.train_images_per_second,
        conditions={name: summarize_predictions(p) for name, p in run.conditions.items()},
    )
    if run.zeroed_branches:
        summary["zeroed_branches"] = {
            branch: _summarize_zeroed_branch(conditions, run.conditions)
            for branch, conditions in run.zeroed_branches.items()
        }
    if run.fold_runs:
        summary["folds"] = [summarize_predictions(f.conditions[CLEAN]) for f in run.fold_runs]
    return summary


def summarize_predictions(predictions: Predictions) -> Summary:
    """Return one condition's image and group counts, scores, intervals and confusion matrix."""
    summary: Summary = dict(photos=len(predictions.labels), leaves=len(set(predictions.groups)))
    for name in ("top1", "macro_precision", "macro_recall", "macro_f1"):
        if estimate := estimate_score([predictions], name):
            summary |= {name: estimate.mean, f"{name}_interval": [estimate.low, estimate.high]}
    if weights := summarize_mamba_weights([predictions]):
        summary["mamba_weight"] = weights
    return dict(summary, confusion_matrix=predictions.confusion_matrix.tolist())


def summarize_mamba_weights(seeds: Sequence[Predictions]) -> dict[str, float]:
    """Return the `mean`, `p10` and `p90` of β over all images. Empty without branch weights."""
    weights = [seed.branch_weights[:, 1] for seed in seeds if seed.branch_weights is not None]
    if not weights:
        return {}
    low, high = np.percentile(weights, [10, 90]).tolist()
    return dict(mean=float(np.mean(weights)), p10=low, p90=high)


def summarize_comparison(run: Run, baseline: Run) -> Summary:
    """Compare top-1 under each condition in which both runs were tested on the same images.

    Returns:
        By condition, `run` minus `baseline` with its paired interval, and the McNemar p-value with
        Holm's correction over these conditions.
    """
    pairs = {
        name: ([predictions], [baseline.conditions[name]])
        for name, predictions in run.conditions.items()
        if name in baseline.conditions and predictions.has_same_images(baseline.conditions[name])
    }
    p_values = adjust_p_values([compute_mcnemar_p_value(*pair) for pair in pairs.values()])
    return {
        name: dict(_summarize_difference(*pair), adjusted_p_value=p_value)
        for (name, pair), p_value in zip(pairs.items(), p_values, strict=True)
    }


def _summarize_difference(first: Sequence[Predictions], second: Sequence[Predictions]) -> Summary:
    change = compute_paired_difference(first, second)
    return dict(difference=change.mean, difference_interval=[change.low, change.high])


def _summarize_zeroed_branch(
    zeroed: dict[str, Predictions], complete: dict[str, Predictions]
) -> Summary:
    """Return each condition's top-1 with a branch zeroed, and its change from the whole model."""
    summary = {}
    for name, predictions in zeroed.items():
        summary[name] = dict[str, Any](top1=float(predictions.scores["top1"]))
        if name in complete and predictions.has_same_images(complete[name]):
            summary[name] |= _summarize_difference([predictions], [complete[name]])
    return summary
