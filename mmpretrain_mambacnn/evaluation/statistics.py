"""Intervals and significance tests by group, since the errors on one leaf are correlated."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .predictions import Predictions

_BOOTSTRAP_SAMPLE_COUNT, _CHUNK_SIZE = 2000, 100
_MIN_P_VALUE = 1e-10  # Smaller values would be the FFT's rounding error.


@dataclass(frozen=True)
class Estimate:
    """A score's mean over seeds, and the mean's 95% bootstrap interval.

    Args:
        mean: The mean over seeds.
        low: The lower bound of the interval.
        high: The upper bound of the interval.
        std: The sample standard deviation between seeds. `None` for one seed.
        seed_count: The number of seeds.
        image_count: The number of images that each seed was tested on.
    """

    mean: float
    low: float
    high: float
    std: float | None
    seed_count: int
    image_count: int


def estimate_score(
    seeds: Sequence[Predictions], name: str = "top1", class_index: int | None = None
) -> Estimate | None:
    """Estimate a score's mean over seeds.

    Args:
        seeds: Each seed's predictions, on the same images in the same order.
        name: A key of `Predictions.scores`.
        class_index: The class, if `name` is a per-class score.

    Returns:
        The estimate, or `None` if `seeds` is empty or the class has no images.
    """
    scores = [np.asarray(seed.scores[name])[..., class_index].item() for seed in seeds]
    if not seeds or np.isnan(scores[0]):
        return None
    samples = _resample_mean_score(seeds, seeds[0], name)[..., class_index]
    std = float(np.std(scores, ddof=1)) if len(seeds) > 1 else None
    low, high = np.nanpercentile(samples, [2.5, 97.5]).tolist()
    return Estimate(float(np.mean(scores)), low, high, std, len(seeds), len(seeds[0].labels))


def compute_paired_difference(
    first: Sequence[Predictions], second: Sequence[Predictions]
) -> Estimate:
    """Estimate the top-1 of `first` minus that of `second`, on the same bootstrap samples.

    Args:
        first: Each seed's predictions of one model.
        second: Those of another model, on the same images in the same order.

    Returns:
        The difference in percentage points.
    """
    means = [np.mean([seed.scores["top1"] for seed in seeds]) for seeds in (first, second)]
    samples = [_resample_mean_score(seeds, first[0], "top1") for seeds in (first, second)]
    low, high = np.percentile(samples[0] - samples[1], [2.5, 97.5]).tolist()
    return Estimate(float(means[0] - means[1]), low, high, None, 1, len(first[0].labels))


def compute_mcnemar_p_value(first: Sequence[Predictions], second: Sequence[Predictions]) -> float:
    """Test for equal top-1 with an exact McNemar test that exchanges whole groups.

    Under the null hypothesis, each group's difference in correct predictions has either sign with
    equal probability. With one image in each group, this is the usual exact McNemar test.

    Args:
        first: Each seed's predictions of one model. Correctness is averaged over the seeds.
        second: Those of another model, on the same images in the same order.

    Returns:
        The two-sided p-value, at least 1e-10.
    """
    counts = [np.sum([seed.is_correct for seed in seeds], 0) for seeds in (first, second)]
    image_differences = counts[0] * len(second) - counts[1] * len(first)  # Scaled to integers.
    differences = np.bincount(_index_groups(tuple(first[0].groups)), image_differences).astype(int)
    magnitudes, group_counts = np.unique(np.abs(differences), return_counts=True)
    total, positive_sum = int(magnitudes @ group_counts), differences[differences > 0].sum()
    # The distribution of positive_sum is a convolution of one two-point distribution per group.
    size = 2 ** max(total.bit_length(), 1)
    phases = np.exp(-2j * np.pi * np.fft.rfftfreq(size))
    spectrum = np.ones_like(phases)
    for magnitude, group_count in zip(magnitudes, group_counts, strict=True):
        spectrum *= ((1 + phases**magnitude) / 2) ** group_count
    tail = np.fft.irfft(spectrum, size)[: min(positive_sum, total - positive_sum) + 1].sum()
    return float(np.clip(2 * tail, _MIN_P_VALUE, 1))


def adjust_p_values(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's step-down correction to a family of p-values, keeping their order."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.maximum.accumulate(scaled).clip(max=1)[np.argsort(order)].tolist()


def _resample_mean_score(
    seeds: Sequence[Predictions], reference: Predictions, name: str
) -> np.ndarray:
    """Return bootstrap samples of the score `name`, averaged over `seeds`."""
    # Group names depend on the other images of a dataset, so all seeds use `reference`'s.
    groups = tuple(reference.groups)
    return np.mean([_resample_scores(seed, groups)[name] for seed in seeds], 0)


@lru_cache(maxsize=64)
def _resample_scores(predictions: Predictions, groups: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Compute `Predictions.scores` with a leading axis of bootstrap samples.

    The scores come from per-group counts: scikit-learn would take one call for each sample.
    """
    group_indices = _index_groups(groups)
    group_count = group_indices.max() + 1
    counts = np.zeros((3, group_count, predictions.num_classes))
    np.add.at(counts[0], (group_indices, predictions.labels), 100 * predictions.is_correct)
    np.add.at(counts[1], (group_indices, predictions.labels), 1)
    np.add.at(counts[2], (group_indices, predictions.predicted_labels), 1)
    chunks = [weights @ counts for weights in _sample_group_weights(group_count)]
    correct, support, predicted = np.concatenate(chunks, 1)
    top1 = correct.sum(1) / support.sum(1)
    support[support == 0] = np.nan
    per_class = {
        "precision": correct / np.maximum(predicted, 1) + 0 * support,  # NaN without support.
        "recall": correct / support,
        "f1": 2 * correct / (support + predicted),
    }
    macro = {f"macro_{name}": np.nanmean(values, 1) for name, values in per_class.items()}
    return {"top1": top1, **macro, **per_class}


@lru_cache(maxsize=2)
def _index_groups(groups: tuple[str, ...]) -> np.ndarray:
    return np.unique(groups, return_inverse=True)[1]


@lru_cache(maxsize=2)
def _sample_group_weights(group_count: int) -> list[np.ndarray]:
    """Return how often each sample contains each group, in chunks of (samples, group_count)."""
    rng, probabilities = np.random.default_rng(0), np.full(group_count, 1 / group_count)
    return [
        rng.multinomial(group_count, probabilities, _CHUNK_SIZE).astype(np.uint8)
        for _ in range(_BOOTSTRAP_SAMPLE_COUNT // _CHUNK_SIZE)
    ]
