"""Text tables for the terminal and the log."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table


def format_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], left_columns: int = 1
) -> str:
    """Render a table as ASCII text. Cells are neither wrapped nor parsed as markup.

    Args:
        header: The column headings.
        rows: The cells of each row, converted with `str`.
        left_columns: The number of leading left-aligned columns. The others are right-aligned.

    Returns:
        The table, without a trailing newline.
    """
    table = Table(box=box.MARKDOWN, show_edge=False, pad_edge=False)
    for index, heading in enumerate(header):
        table.add_column(heading, justify="left" if index < left_columns else "right")
    for row in rows:
        table.add_row(*map(str, row))
    console = Console(width=10_000, color_system=None, markup=False, emoji=False)
    with console.capture() as capture:
        console.print(table)
    return "\n".join(line.rstrip() for line in capture.get().splitlines())
