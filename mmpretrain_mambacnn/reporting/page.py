"""Render a report: one self-contained HTML page, and its tables and figures as files."""

import base64
from collections.abc import Iterator, Mapping, Sequence

import jinja2
from matplotlib.figure import Figure

from ..evaluation.predictions import CLEAN, CONDITIONS, FIELD
from ..io.checkpoint import SYNTHETIC_WARNING
from . import figures, tables
from .comparisons import compare_models
from .display_names import format_title
from .embeddings import Projection
from .grouping import ModelRuns
from .misclassifications import find_misclassifications
from .plot_layout import apply_style, render_figure
from .summary import summarize_mamba_weights
from .table_formats import Table, encode_csv, encode_latex, format_cell

PAGE_FILE = "index.html"
_FIGURE_WARNING = "Trained on synthetic leaves: this says nothing about real plants"
_FIELD_WARNING = "The field images differ between runs, so not all field scores are comparable."
_MAIN_TABLES = ("cost", "scores", "robustness")  # These share table.csv and table.tex.


def render_report(
    models: Sequence[ModelRuns], classes: Sequence[str], projections: Mapping[str, Projection]
) -> dict[str, bytes]:
    """Render every file of a report.

    Args:
        models: The models, in table order.
        classes: The display name of each class.
        projections: Two-dimensional embeddings to plot, by panel title.

    Returns:
        Each file's content, by file name.
    """
    runs = [run for model in models for run in model.runs]
    is_synthetic = any(run.is_synthetic for run in runs)
    conditions = [name for name in CONDITIONS if any(name in run.conditions for run in runs)]
    field_differs = len({r.conditions[FIELD].images for r in runs if FIELD in r.conditions}) > 1
    warnings = [SYNTHETIC_WARNING] * is_synthetic + [_FIELD_WARNING] * field_differs

    comparisons = {name: compare_models(models, name) for name in conditions}
    all_tables = {
        "cost": tables.build_cost_table(models),
        "scores": tables.build_score_table(models, comparisons[CLEAN]),
        "robustness": tables.build_robustness_table(models, conditions),
        "differences": tables.build_difference_table(comparisons),
        "folds": tables.build_fold_table(models),
        "branches": tables.build_branch_table(models, conditions),
        "per-class": tables.build_class_table(models, classes),
        "confusion": tables.build_confusion_table(models, classes),
    }
    files = _encode_tables({name: t for name, t in all_tables.items() if t.rows}, warnings)
    with apply_style():
        for stem, figure in _plot_figures(models, conditions, classes, projections):
            rendered = render_figure(figure, _FIGURE_WARNING * is_synthetic)
            files |= {f"{stem}.{suffix}": content for suffix, content in rendered.items()}
    page = _load_template().render(
        models=models,
        classes=classes,
        seed_counts={model.label: len(model.runs) for model in models},
        tables=all_tables,
        files=files,
        field_differs=field_differs,
        field_warning=_FIELD_WARNING,
        synthetic_warning=SYNTHETIC_WARNING * is_synthetic,
        find_misclassifications=find_misclassifications,
    )
    return {**files, PAGE_FILE: page.encode("utf-8", "replace")}


def _encode_tables(by_name: Mapping[str, Table], warnings: Sequence[str]) -> dict[str, bytes]:
    """Encode each table as CSV and LaTeX. Every LaTeX caption starts with `warnings`."""
    by_stem: dict[str, list[Table]] = {}
    for name, table in by_name.items():
        captioned = Table(table.rows, " ".join([*warnings, table.caption]))
        by_stem.setdefault("table" if name in _MAIN_TABLES else name, []).append(captioned)
    files: dict[str, bytes] = {}
    for stem, group in by_stem.items():
        aligned_rows = zip(*(table.rows for table in group), strict=True)
        joined = [dict(item for row in rows for item in row.items()) for rows in aligned_rows]
        files |= {f"{stem}.csv": encode_csv(joined), f"{stem}.tex": encode_latex(group)}
    return files


def _plot_figures(
    models: Sequence[ModelRuns],
    conditions: Sequence[str],
    classes: Sequence[str],
    projections: Mapping[str, Projection],
) -> Iterator[tuple[str, Figure]]:
    """Yield the file stem and figure of each plot that the runs have data for."""
    histories = {model.label: model.histories for model in models}
    validated = {
        label: seeds
        for label, seeds in histories.items()
        if any("val/accuracy/top1" in record for history in seeds for record in history)
    }
    if validated:
        yield "accuracy-by-epoch", figures.plot_validation_accuracy(validated)
        yield "training-and-validation", figures.plot_accuracy_curves(validated)
    yield "loss", figures.plot_loss_curves(histories)

    indices = range(len(classes))
    recalls = {m.label: [m.estimate_score(CLEAN, "recall", i) for i in indices] for m in models}
    yield "per-class", figures.plot_estimates(recalls, classes, "Recall (%)")
    predictions = {model.label: model.get_predictions() for model in models}
    yield "confusion", figures.plot_confusion_matrices(predictions, classes)
    if len(set(models[0].get_predictions()[0].labels)) > 1:
        yield "roc", figures.plot_roc_curves(predictions, classes)
    if projections:
        yield "embeddings", figures.plot_projections(projections, classes)

    fused = {label: seeds for label, seeds in predictions.items() if summarize_mamba_weights(seeds)}
    if fused:
        yield "branch-weights", figures.plot_branch_weights(fused, classes)
    if len(conditions) > 1:
        titles = [format_title(name) for name in conditions]
        scores = {m.label: [m.estimate_score(name) for name in conditions] for m in models}
        yield "robustness", figures.plot_estimates(scores, titles, "Top-1 (%)")
        if fused:
            weights = {
                m.label: [summarize_mamba_weights(m.get_predictions(name)) for name in conditions]
                for m in models
            }
            yield "mamba-weight-by-condition", figures.plot_mamba_weights(weights, titles)


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(cell=format_cell, column_title=format_title)
    environment.filters.update(base64=lambda b: base64.b64encode(b).decode())
    return environment.get_template("report.html")
