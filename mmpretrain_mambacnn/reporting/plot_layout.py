"""The style, panel grid, legend and file formats that all figures share."""

import io
import math
import textwrap
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

_PAGE_WIDTH, _COLUMN_COUNT = 10.0, 3  # The width is in inches.
_COLORS = matplotlib.color_sequences["tab10"]
_MARKERS = "osD^v"
_RC_PARAMS: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10.5,  # Not bold: each font adds 0.15 s of subsetting to each PDF.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "lines.markersize": 3.5,
    "text.parse_math": False,  # A name may contain a dollar sign.
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "report",  # With the date omitted too, the output is reproducible.
    "pdf.fonttype": 42,  # Publishers reject Type 3 fonts.
}


def apply_style() -> AbstractContextManager:
    """Return the matplotlib context in which to plot and render figures."""
    return matplotlib.rc_context(_RC_PARAMS)


def render_figure(figure: Figure, warning: str = "") -> dict[str, bytes]:
    """Render `figure` with `warning` as its title, and return the `svg` and `pdf` content."""
    if warning:
        figure.suptitle(warning, color="#b3261e", fontsize=10)
    # savefig would draw the whole figure once more for the layout, in each format.
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)
    files = {}
    for suffix, date_key in (("svg", "Date"), ("pdf", "CreationDate")):
        buffer = io.BytesIO()
        figure.savefig(buffer, format=suffix, metadata={date_key: None})
        files[suffix] = buffer.getvalue()
    return files


def create_panels(
    titles: Sequence[str], height: float, column_count: int = _COLUMN_COUNT, sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    """Create a figure with one panel of `height` inches for each title."""
    column_count = 2 if len(titles) == 4 and column_count > 2 else min(column_count, len(titles))
    row_count = math.ceil(len(titles) / column_count)
    # An untitled panel shows all models and gets the full width. One model's panel needs less.
    is_narrow = column_count == 1 and titles[0]
    width = min(_PAGE_WIDTH, max(6, 1.3 * height)) if is_narrow else _PAGE_WIDTH
    figure = Figure(figsize=(width, row_count * height), layout="constrained")
    panels: list[Axes] = []
    for position, title in enumerate(titles, 1):
        shared_axes = panels[0] if panels and sharey else None
        panels.append(figure.add_subplot(row_count, column_count, position, sharey=shared_axes))
        lines = title.replace(" (", "\n(").replace(" [", "\n[").splitlines()
        text = "\n".join(textwrap.fill(line, 105 // column_count) for line in lines)
        panels[-1].set_title(text, y=1)  # With y given, matplotlib skips a slow overlap search.
    return figure, panels


def hide_inner_y_labels(axes: Axes) -> None:
    """Hide the y label and tick labels, unless `axes` is in the first column."""
    spec = axes.get_subplotspec()
    if spec and not spec.is_first_col():
        axes.set_ylabel("")
        axes.tick_params(labelleft=False)


def add_legend(figure: Figure, panels: Sequence[Axes], **options: Any) -> None:
    """Add one legend below the panels, with each distinct label once."""
    handles: dict[str, Artist] = {}
    for axes in panels:
        handles |= {label: h for h, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    label_length = max(map(len, handles), default=0) + 8
    column_count = max(1, min(len(handles), int(14 * figure.get_figwidth()) // label_length))
    figure.legend(
        [*handles.values()], [*handles], loc="outside lower center", ncols=column_count, **options
    )


def get_series_style(index: int) -> dict[str, Any]:
    """Return the `color` and `marker` of the series with this index."""
    cycle_index, color_index = divmod(index, len(_COLORS))
    marker = _MARKERS[(color_index + cycle_index) % len(_MARKERS)]
    return dict(color=_COLORS[color_index], marker=marker)
