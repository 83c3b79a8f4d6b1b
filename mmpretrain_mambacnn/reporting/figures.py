"""The report's figures. Each function takes its data by model label."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle, groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import auc, roc_curve

from ..evaluation.predictions import Predictions
from ..evaluation.statistics import Estimate
from ..io.history import EpochRecord
from .embeddings import Projection
from .plot_layout import add_legend, create_panels, get_series_style, hide_inner_y_labels

History = Sequence[EpochRecord]
HistoriesByModel = Mapping[str, Sequence[History]]  # One history for each seed and fold.
PredictionsByModel = Mapping[str, Sequence[Predictions]]  # One entry for each seed.
Schedule = tuple[tuple[str | None, int, int], ...]  # Each phase's name, first and last epoch.
Interval = tuple[float, float, float]  # The center, the lower bound and the upper bound.

_PHASE_COLORS = ("#fdf3dc", "#eef4fa", "#eaf5e9", "#f6ecf6", "#efefef", "#fdebe7")


def plot_validation_accuracy(histories: HistoriesByModel) -> Figure:
    """Plot the validation top-1 of all models, with one panel for each schedule of phases."""
    schedules = {label: _get_schedule(seeds) for label, seeds in histories.items()}
    distinct = list(dict.fromkeys(schedules.values()))
    figure, panels = create_panels([""] * len(distinct), 3.6 + 0.06 * len(histories), sharey=True)
    _configure_epoch_axes(panels, distinct, "Validation top-1 (%)")
    for index, (label, seeds) in enumerate(histories.items()):
        axes = panels[distinct.index(schedules[label])]
        _plot_seed_mean(axes, seeds, "val/accuracy/top1", label, index)
    add_legend(figure, panels)
    return figure


def plot_accuracy_curves(histories: HistoriesByModel) -> Figure:
    """Plot the training and validation top-1, with one panel for each model."""
    figure, panels = create_panels(list(histories), 3.0, sharey=True)
    _configure_epoch_axes(panels, [_get_schedule(s) for s in histories.values()], "Top-1 (%)")
    for axes, seeds in zip(panels, histories.values(), strict=True):
        _plot_seed_mean(axes, seeds, "train/accuracy/top1", "training", 0)
        _plot_seed_mean(axes, seeds, "val/accuracy/top1", "validation", 1)
    add_legend(figure, panels)
    return figure


def plot_loss_curves(histories: HistoriesByModel) -> Figure:
    """Plot the validation loss, and the training loss as a separate line in each phase."""
    figure, panels = create_panels(list(histories), 3.0, sharey=True)
    schedules = [_get_schedule(seeds) for seeds in histories.values()]
    _configure_epoch_axes(panels, schedules, "Loss")
    for axes, seeds, schedule in zip(panels, histories.values(), schedules, strict=True):
        for _, first, last in schedule:  # Phases differ in their loss function and mixing.
            segments = [[r for r in history if first <= r["epoch"] <= last] for history in seeds]
            _plot_seed_mean(axes, segments, "train/loss", "training (the phase's loss)", 0)
        _plot_seed_mean(axes, seeds, "val/loss", "validation (cross-entropy)", 1)
    add_legend(figure, panels)
    return figure


def plot_estimates(
    estimates: Mapping[str, Sequence[Estimate | None]], rows: Sequence[str], x_label: str
) -> Figure:
    """Plot each model's mean and confidence interval for each row, such as a class."""
    intervals = {
        label: [(cell.mean, cell.low, cell.high) if cell else None for cell in cells]
        for label, cells in estimates.items()
    }
    return _plot_intervals(intervals, rows, x_label)


def plot_mamba_weights(
    weights: Mapping[str, Sequence[dict[str, float]]], conditions: Sequence[str]
) -> Figure:
    """Plot the result of `summarize_mamba_weights` for each model and condition."""
    intervals = {
        label: [(cell["mean"], cell["p10"], cell["p90"]) if cell else None for cell in cells]
        for label, cells in weights.items()
    }
    figure = _plot_intervals(intervals, conditions, "Mamba weight β")
    figure.axes[0].set_xlim(-0.01, 1.01)
    return figure


def plot_confusion_matrices(predictions: PredictionsByModel, classes: Sequence[str]) -> Figure:
    """Plot confusion matrices as percentages of each true class, over all seeds."""
    column_count = 3 if len(classes) <= 6 else 2 if len(classes) <= 12 else 1
    figure, panels = create_panels(list(predictions), 2.4 + 0.24 * len(classes), column_count)
    positions, edges = range(len(classes)), np.arange(len(classes) + 1) - 0.5
    for axes, seeds in zip(panels, predictions.values(), strict=True):
        counts = np.sum([seed.confusion_matrix for seed in seeds], 0)
        fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        # The square root keeps small off-diagonal fractions visible.
        axes.pcolormesh(edges, edges, np.sqrt(fractions), cmap="Blues", vmin=0, vmax=1)
        for row, column in np.argwhere(counts):
            color = "white" if fractions[row, column] > 0.35 else "black"
            text = f"{100 * fractions[row, column]:.1f}".replace("100.0", "100")
            axes.text(
                column, row, text, color=color, ha="center", va="center", size=7.5, in_layout=False
            )
        axes.set_xticks(positions, classes, rotation=40, ha="right", rotation_mode="anchor")
        axes.set_yticks(positions, classes)
        axes.set(xlabel="Predicted class (% of the true class)", ylabel="True class")
        axes.set_ylim(edges[-1], edges[0])
        axes.tick_params(length=0, labelsize=8)
        axes.spines[:].set_visible(False)
        hide_inner_y_labels(axes)
    return figure


def plot_roc_curves(predictions: PredictionsByModel, classes: Sequence[str]) -> Figure:
    """Plot each class against the rest, with the mean AUC in a legend below each panel."""
    figure, panels = create_panels(list(predictions), 2.9 + 0.16 * len(classes), sharey=True)
    for axes, seeds in zip(panels, predictions.values(), strict=True):
        for index in np.unique(seeds[0].labels).tolist():
            curves = [roc_curve(s.labels == index, s.probabilities[:, index])[:2] for s in seeds]
            color, linestyle = get_series_style(index)["color"], ("-", "--", ":")[index // 10 % 3]
            for curve in curves:
                (line,) = axes.plot(*curve, color=color, linestyle=linestyle, linewidth=1.1)
            line.set_label(f"{classes[index]}, AUC {np.mean([auc(*c) for c in curves]):.4f}")
        axes.set_xscale("symlog", linthresh=0.01)  # Accurate models differ only near zero.
        axes.set_xticks([0, 0.01, 0.1, 1], ["0", "0.01", "0.1", "1"])
        axes.set(xlim=(-0.0005, 1), ylim=(0, 1.02))
        axes.set(xlabel="False positive rate", ylabel="True positive rate")
        # The padding, in font sizes, clears the tick labels and the x label.
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4.4, fontsize=7.5)
        hide_inner_y_labels(axes)
    return figure


def plot_branch_weights(predictions: PredictionsByModel, classes: Sequence[str]) -> Figure:
    """Plot the mean α and β of each true class, and the 10th to 90th percentile of α."""
    figure, panels = create_panels(list(predictions), 1.5 + 0.3 * len(classes))
    for axes, seeds in zip(panels, predictions.values(), strict=True):
        weights = np.array([s.branch_weights for s in seeds if s.branch_weights is not None])
        indices = np.unique(seeds[0].labels)
        alphas = [weights[:, seeds[0].labels == index, 0] for index in indices]
        means = np.array([alpha.mean() for alpha in alphas])
        axes.barh(indices, means, color="#a6cee3", label="α, the CNN branch")
        axes.barh(indices, 1 - means, left=means, color="#fdd0a2", label="β, the Mamba branch")
        lows, highs = np.transpose([np.percentile(alpha, [10, 90]) for alpha in alphas])
        axes.hlines(indices + 0.3, lows, highs, color="black", linewidth=1.2)
        for index, mean in zip(indices, means, strict=True):
            axes.text(0.02, index, f"{mean:.2f}", va="center", in_layout=False)
            axes.text(0.98, index, f"{1 - mean:.2f}", va="center", ha="right", in_layout=False)
        axes.set_yticks(range(len(classes)), classes)
        axes.set(xlim=(0, 1), ylim=(len(classes) - 0.5, -0.5), xlabel="Weight")
        hide_inner_y_labels(axes)
    add_legend(figure, panels)
    return figure


def plot_projections(projections: Mapping[str, Projection], classes: Sequence[str]) -> Figure:
    """Plot t-SNE projections, with one color for each true class and gray for unlabeled images."""
    figure, panels = create_panels(list(projections), 4.4 if len(projections) < 3 else 3.4)
    labels = sorted({label for projection in projections.values() for label in projection.labels})
    names = [*classes, *(label for label in labels if label and label not in classes), ""]
    for axes, projection in zip(panels, projections.values(), strict=True):
        for index, name in enumerate(names):
            style = get_series_style(index) if name else dict(color="#999999", marker="x")
            if len(points := projection.points[projection.labels == name]):
                label = name or "No label"
                axes.plot(*points.T, linestyle="none", markersize=2.5, label=label, **style)
        axes.set(xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
    add_legend(figure, panels, markerscale=2)
    return figure


def _plot_intervals(
    intervals: Mapping[str, Sequence[Interval | None]], rows: Sequence[str], x_label: str
) -> Figure:
    # A model without data keeps its index, so that each model has one color in all figures.
    series = [(i, label, cells) for i, (label, cells) in enumerate(intervals.items()) if any(cells)]
    figure, (axes,) = create_panels([""], 1.2 + len(rows) * (0.22 + 0.11 * len(series)))
    for position, (index, label, cells) in enumerate(series):
        offset, style = 0.8 * ((position + 0.5) / len(series) - 0.5), get_series_style(index)
        points = [(row + offset, *cell) for row, cell in enumerate(cells) if cell]
        heights, centers, lows, highs = zip(*points, strict=True)
        axes.hlines(heights, lows, highs, color=style["color"], linewidth=1.2)
        axes.plot(centers, heights, linestyle="none", markersize=5, label=label, **style)
    for row in range(0, len(rows), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f3f5f7", linewidth=0, zorder=0)
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel=x_label, ylim=(len(rows) - 0.5, -0.5))
    axes.grid(axis="x", color="#dde2e6", linewidth=0.6)
    add_legend(figure, [axes])
    return figure


def _get_schedule(histories: Sequence[History]) -> Schedule:
    """Return the phases of the longest history, since early stopping can shorten the others."""
    longest_history = max(histories, key=len)
    phases = groupby(longest_history, lambda record: record["phase"])
    spans = [(name, [record["epoch"] for record in records]) for name, records in phases]
    return tuple((name, epochs[0], epochs[-1]) for name, epochs in spans)


def _configure_epoch_axes(
    panels: Sequence[Axes], schedules: Sequence[Schedule], y_label: str
) -> None:
    names = dict.fromkeys(name for schedule in schedules for name, _, _ in schedule)
    colors = dict(zip(names, cycle(_PHASE_COLORS)))
    for axes, schedule in zip(panels, schedules, strict=True):
        for name, first, last in schedule:
            axes.axvspan(first - 0.5, last + 0.5, color=colors[name], lw=0, zorder=0, label=name)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.set(xlabel="Epoch", ylabel=y_label, xlim=(0.5, schedule[-1][2] + 0.5))
        hide_inner_y_labels(axes)


def _plot_seed_mean(
    axes: Axes, histories: Sequence[History], key: str, label: str, series_index: int
) -> None:
    """Plot the mean of `key` over `histories`, in a band from their minimum to their maximum."""
    values: dict[int, list] = {}
    for record in (record for history in histories for record in history if key in record):
        values.setdefault(record["epoch"], []).append(record.get(key))
    if not values:
        return
    epochs, style = sorted(values), get_series_style(series_index)
    low, mean, high = ([f(values[epoch]) for epoch in epochs] for f in (np.min, np.mean, np.max))
    if len(histories) > 1:
        axes.fill_between(epochs, low, high, color=style["color"], alpha=0.18, linewidth=0)
    marker_interval = math.ceil(axes.get_xlim()[1] / 25)
    axes.plot(epochs, mean, label=label, markevery=marker_interval, **style)
