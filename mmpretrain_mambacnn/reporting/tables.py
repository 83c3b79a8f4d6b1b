"""Build the report's tables. Column titles are also the headers of the CSV files."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..evaluation.predictions import CLEAN, Predictions
from ..evaluation.statistics import estimate_score
from .comparisons import Comparison
from .display_names import format_title
from .grouping import ModelRuns
from .summary import summarize_mamba_weights
from .table_formats import PValue, Row, Table

_ESTIMATE_NOTE = (
    "in percent: the mean and standard deviation over seeds, and a 95% interval that resamples "
    "groups of images of one leaf."
)
_TEST_NOTE = (
    "p is from an exact McNemar test that exchanges whole groups, and Holm p is corrected for all "
    "pairs of models."
)
_BRANCH_TITLES = {"cnn": "Top-1 without CNN", "mamba": "Top-1 without Mamba"}


def build_score_table(models: Sequence[ModelRuns], comparisons: Sequence[Comparison]) -> Table:
    """Build each model's scores on the clean test split, with p-values against the first model."""
    by_model = {c.model: c for c in comparisons if c.baseline == models[0].label}
    rows = [
        {
            "Model": model.label,
            "Top-1": model.estimate_score(),
            "Macro-precision": model.estimate_score(name="macro_precision"),
            "Macro-recall": model.estimate_score(name="macro_recall"),
            "Macro-F1": model.estimate_score(name="macro_f1"),
            **(_build_p_value_cells(by_model.get(model.label)) if comparisons else {}),
        }
        for model in models
    ]
    num_folds = len(models[0].runs[0].fold_runs)
    subject = f"Pooled out-of-fold scores of {num_folds} folds" if num_folds else "Test scores"
    test_note = f" Top-1 is tested against the first row: {_TEST_NOTE}" if comparisons else ""
    return Table(rows, f"{subject}, {_ESTIMATE_NOTE}{test_note}")


def build_cost_table(models: Sequence[ModelRuns]) -> Table:
    """Build each model's training budget, size and speed."""
    rows: list[Row] = [
        {
            "Model": model.label,
            "Seeds": len(model.runs),
            "Epochs": model.runs[0].epochs,
            "Training photos": model.runs[0].train_image_count,
            "Parameters (M)": model.runs[0].cost["parameters"] / 1e6,
            "GMACs": model.runs[0].cost["macs"] / 1e9,
            "Training images/s": float(np.mean([r.train_images_per_second for r in model.runs])),
        }
        for model in models
    ]
    return Table(rows, "Training budget, size and training speed.")


def build_robustness_table(models: Sequence[ModelRuns], conditions: Sequence[str]) -> Table:
    """Build each model's top-1 under each condition other than `CLEAN`."""
    names = [name for name in conditions if name != CLEAN]
    rows = [{"Model": m.label, **{name: m.estimate_score(name) for name in names}} for m in models]
    return Table(rows if names else [], f"Top-1 under each condition, {_ESTIMATE_NOTE}")


def build_difference_table(comparisons: Mapping[str, Sequence[Comparison]]) -> Table:
    """Build one row for each comparison. `comparisons` is keyed by condition."""
    rows = [
        {
            "Condition": format_title(condition),
            "Model": comparison.model,
            "Baseline": comparison.baseline,
            "Difference": comparison.difference,
            **_build_p_value_cells(comparison),
        }
        for condition, family in comparisons.items()
        for comparison in family
    ]
    caption = "The model's top-1 minus the baseline's, in points, with a paired 95% interval. "
    return Table(rows, f"{caption}{_TEST_NOTE} Each condition is corrected separately.")


def build_class_table(models: Sequence[ModelRuns], classes: Sequence[str]) -> Table:
    """Build the precision, recall and F1 of each class that has test images."""
    titles = {"Precision": "precision", "Recall": "recall", "F1": "f1"}
    rows = [
        {
            "Model": model.label,
            "Class": classes[index],
            "Images": int(count),
            **{title: model.estimate_score(CLEAN, name, index) for title, name in titles.items()},
        }
        for model in models
        for index, count in enumerate(model.get_predictions()[0].confusion_matrix.sum(1))
        if count
    ]
    return Table(rows, f"Scores of each class, {_ESTIMATE_NOTE}")


def build_confusion_table(models: Sequence[ModelRuns], classes: Sequence[str]) -> Table:
    """Build the confusion matrices as image counts."""
    titles, rows = [f"Predicted: {name}" for name in classes], []
    for model in models:
        matrix = np.sum([seed.confusion_matrix for seed in model.get_predictions()], 0).tolist()
        rows += [
            {"Model": model.label, "True class": name, **dict(zip(titles, counts, strict=True))}
            for name, counts in zip(classes, matrix, strict=True)
        ]
    return Table(rows, "Confusion matrices: test images, summed over seeds.")


def build_fold_table(models: Sequence[ModelRuns]) -> Table:
    """Build the top-1 of each fold. The table is empty without cross-validation."""
    rows = []
    for model in models:
        scores = [[f.conditions[CLEAN].scores["top1"] for f in run.fold_runs] for run in model.runs]
        if means := np.mean(scores, 0).tolist():
            cells = {f"Fold {index}": mean for index, mean in enumerate(means)}
            cells |= {"Mean": float(np.mean(means)), "SD": float(np.std(means, ddof=1))}
            rows.append({"Model": model.label, **cells})
    return Table(rows, "Top-1 of each fold, in percent, with the mean and standard deviation.")


def build_branch_table(models: Sequence[ModelRuns], conditions: Sequence[str]) -> Table:
    """Build the Mamba weight, and the top-1 with each branch zeroed, under each condition."""
    branches = [b for m in models for run in m.runs for b in run.zeroed_branches]
    rows = [
        {
            "Model": model.label,
            "Condition": format_title(condition),
            "Mamba weight": weights["mean"],
            "10th percentile": weights["p10"],
            "90th percentile": weights["p90"],
            "Top-1": model.estimate_score(condition),
            **{
                title: estimate_score(_get_zeroed_predictions(model, branch, condition))
                for branch, title in _BRANCH_TITLES.items()
                if branch in branches
            },
        }
        for model in models
        for condition in conditions
        if (weights := summarize_mamba_weights(model.get_predictions(condition)))
    ]
    caption = "The fusion's weight of the Mamba branch: its mean and percentiles over test images."
    return Table(rows, f"{caption} Top-1 is shown {_ESTIMATE_NOTE}")


def _get_zeroed_predictions(model: ModelRuns, branch: str, condition: str) -> list[Predictions]:
    reference = model.get_predictions(condition)[0]
    seeds = (run.zeroed_branches.get(branch, {}).get(condition) for run in model.runs)
    return [seed for seed in seeds if seed and seed.has_same_images(reference)]


def _build_p_value_cells(comparison: Comparison | None) -> Row:
    return {
        "p": comparison and PValue(comparison.p_value),
        "Holm p": comparison and PValue(comparison.adjusted_p_value),
    }
