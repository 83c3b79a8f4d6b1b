"""Paired comparisons of every two models."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from ..evaluation.statistics import (
    Estimate,
    adjust_p_values,
    compute_mcnemar_p_value,
    compute_paired_difference,
)
from .grouping import ModelRuns


class Comparison(NamedTuple):
    """The top-1 of `model` minus that of `baseline`. Both are labels."""

    model: str
    baseline: str
    difference: Estimate
    p_value: float
    adjusted_p_value: float


def compare_models(models: Sequence[ModelRuns], condition: str) -> list[Comparison]:
    """Compare each model with every earlier one that was tested on the same images.

    Args:
        models: The models, in table order.
        condition: The test condition. Its comparisons are the family of Holm's correction.

    Returns:
        One comparison for each pair.
    """
    tested = {m.label: seeds for m in models if (seeds := m.get_predictions(condition))}
    pairs = [
        (model, baseline)
        for baseline, model in combinations(tested, 2)
        if tested[model][0].has_same_images(tested[baseline][0])
    ]
    differences = [compute_paired_difference(tested[a], tested[b]) for a, b in pairs]
    p_values = [compute_mcnemar_p_value(tested[a], tested[b]) for a, b in pairs]
    rows = zip(pairs, differences, p_values, adjust_p_values(p_values), strict=True)
    return [Comparison(*pair, difference, p, adjusted) for pair, difference, p, adjusted in rows]
