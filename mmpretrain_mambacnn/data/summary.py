"""The text that describes a manifest at the start of a run or an audit."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

from ..io.split_file import SPLIT_NAMES
from ..io.terminal import format_table
from .dedup.graph import group_items
from .record import LEFT_OUT_REASONS, ImageRecord

_MAX_LISTED_NAMES = 2
_MAX_LISTED_PATHS = 5
_MAX_LISTED_MESSAGES = 10


def format_summary(
    classes: Sequence[str],
    records: Sequence[ImageRecord],
    notes: Sequence[str],
    skipped: Sequence[str],
) -> str:
    """Return a table of the classes, then `notes`, the groups, and the exclusion reasons."""
    by_label = {members[0].label: members for members in group_items(records, attrgetter("label"))}
    rows = [
        (
            name,
            _format_raw_labels(by_label.get(label, [])),
            *_count_columns(by_label.get(label, [])),
        )
        for label, name in enumerate(classes)
    ]
    header = ("class", "read as", "groups", *SPLIT_NAMES, "left out")
    lines = [format_table(header, [*rows, ("total", "", *_count_columns(records))], 2), *notes]
    lines.append(f"Groups: {format_group_evidence(records)}.")
    for members in group_items(records, attrgetter("left_out")):
        reason = str(members[0].left_out)
        lines.append(f"Left out {len(members)} images: {LEFT_OUT_REASONS[reason]}.")
        if reason in ("leak", "conflict"):
            lines += [f"  {record.path}" for record in members[:_MAX_LISTED_PATHS]]
    lines += [f"Skipped {message}" for message in skipped[:_MAX_LISTED_MESSAGES]]
    if len(skipped) > _MAX_LISTED_MESSAGES:
        lines.append(
            f"Skipped {len(skipped) - _MAX_LISTED_MESSAGES} more, which the audit's JSON lists."
        )
    return "\n".join(lines)


def format_group_evidence(records: Sequence[ImageRecord]) -> str:
    """Return how many images each kind of evidence groups, as in '120 images by subdirectory'."""
    counts = Counter(record.group_evidence for record in records if record.group_evidence)
    return (
        ", ".join(f"{n} images by {kind}" for kind, n in counts.most_common())
        or "no related images"
    )


def _format_raw_labels(records: Sequence[ImageRecord]) -> str:
    names = [name for name, _ in Counter(record.raw_label for record in records).most_common()]
    return ", ".join(names[:_MAX_LISTED_NAMES] + ["..."] * (len(names) > _MAX_LISTED_NAMES))


def _count_columns(records: Sequence[ImageRecord]) -> list[int]:
    counts = Counter("left out" if record.left_out else record.split for record in records)
    return [len({r.group for r in records}), *(counts[key] for key in (*SPLIT_NAMES, "left out"))]
