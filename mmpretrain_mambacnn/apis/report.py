"""Compare tested runs on one HTML page."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..io.files import Paths, expand_user_path, to_path_list
from ..reporting.display_names import format_classes
from ..reporting.embeddings import collect_projections
from ..reporting.grouping import load_models
from ..reporting.output_directory import write_report_files


def report(
    work_dirs: Paths,
    out: str | Path = "report",
    *,
    names: Sequence[str] | None = None,
    class_names: Mapping[str, str] | None = None,
    features: Paths = (),
) -> Path:
    """Write a report: an HTML page, and its tables and figures as separate files.

    Args:
        work_dirs: Work directories of tested runs or cross-validations, or their parents.
        out: The output directory. Only the files of an earlier report are replaced.
        names: One model name for each entry of `work_dirs`. By default, the configs' names.
        class_names: The display name of any class, by its stored name.
        features: Feature files to plot, besides the `features.npz` of each work directory.

    Returns:
        The path of the page.
    """
    from ..reporting.page import PAGE_FILE, render_report  # matplotlib is slow to import.

    models = load_models(to_path_list(work_dirs), names)
    classes = format_classes(models[0].runs[0].classes, class_names or {})
    projections = collect_projections(models, to_path_list(features), classes)
    output_directory = expand_user_path(out)
    write_report_files(output_directory, render_report(models, classes, projections))
    return output_directory / PAGE_FILE
