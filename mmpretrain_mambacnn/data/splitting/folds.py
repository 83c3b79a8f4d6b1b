"""Stratified group folds for cross-validation."""

import warnings
from collections.abc import Sequence
from contextlib import suppress

from ...errors import UserError
from ..dedup.graph import build_edges, find_connected_components, group_indices
from ..record import ImageRecord
from .allocation import compute_sort_key


def assign_folds(
    records: Sequence[ImageRecord], classes: Sequence[str], num_folds: int
) -> list[int]:
    """Return the fold of each image. Groups and blocks stay whole, and no seed is involved.

    Raises:
        UserError: If a fold would have no image of a class that `records` has.
    """
    from sklearn.model_selection import StratifiedGroupKFold  # Deferred: a slow import.

    edges = build_edges(
        group_indices(r.group for r in records) + group_indices(r.block for r in records)
    )
    units = group_indices(find_connected_components(len(records), edges))
    # The splitter breaks ties by group number, so number the units by content and not by path.
    units.sort(key=lambda unit: compute_sort_key([records[i] for i in unit]))
    unit_numbers = {i: number for number, unit in enumerate(units) for i in unit}
    groups, labels = [unit_numbers[i] for i in range(len(records))], [r.label for r in records]
    folds = [0] * len(records)
    # With too few images the splitter raises or warns; the check below names the class instead.
    with warnings.catch_warnings(), suppress(ValueError):
        warnings.simplefilter("ignore")
        for fold, (_, test) in enumerate(
            StratifiedGroupKFold(num_folds).split(labels, labels, groups)
        ):
            for i in test:
                folds[i] = fold
    for members in group_indices(labels):
        if len({folds[i] for i in members}) < num_folds:
            raise UserError(
                f"num_folds={num_folds} leaves a fold without {classes[labels[members[0]]]}: its "
                f"{len(members)} images form {len({groups[i] for i in members})} groups. Use fewer "
                "folds, or add images of other leaves."
            )
    return folds
