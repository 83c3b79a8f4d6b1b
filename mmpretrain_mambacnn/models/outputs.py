"""The typed result of a calibrated classifier."""

from typing import NamedTuple

import torch
from torch import Tensor

UNCERTAINTY_REASONS = (
    "none",
    "low_confidence",
    "unknown_condition",
    "unfamiliar_image",
    "similar_conditions",
)
# Pairs of classes whose symptoms are often indistinguishable in an image.
SIMILAR_CLASSES = (("septoria_leaf_spot", "bacterial_spot"),)


class ClassifierOutput(NamedTuple):
    """The predictions for a batch of images.

    Attributes:
        probabilities: Calibrated class probabilities, shape (batch_size, num_classes). A row
            sums to less than 1 if the head reserves probability for unknown conditions.
        uncertain: Whether the model abstains, shape (batch_size,).
        reason: Indices into `UNCERTAINTY_REASONS`, shape (batch_size,). 0 unless `uncertain`.
        evidence_box: The region that supports the prediction, as (x0, y0, x1, y1) in fractions
            of the frame, shape (batch_size, 4). The whole frame if no region stands out.
        score_map: Evidence of disease in [0, 1] for each token, shape (batch_size, rows, columns),
            or `None` if the head does not score tokens.
        branch_weights: The fusion weights, shape (batch_size, 2), or `None` without fusion.
        class_maps: Evidence of each class on the grid and scale of `score_map`, shape
            (batch_size, num_classes, rows, columns), or `None`.
    """

    probabilities: Tensor
    uncertain: Tensor
    reason: Tensor
    evidence_box: Tensor
    score_map: Tensor | None = None
    branch_weights: Tensor | None = None
    class_maps: Tensor | None = None


def get_min_threshold(num_classes: int) -> float:
    """Return the threshold of an uncalibrated model, which is also the lowest fitted one."""
    # The larger of two probabilities is never below 0.5.
    return 0.75 if num_classes == 2 else 0.5


def compute_evidence_box(score_map: Tensor) -> Tensor:
    """Compute the bounding box of the tokens that score at least half of the maximum.

    Args:
        score_map: Non-negative scores, shape (batch_size, rows, columns).

    Returns:
        (x0, y0, x1, y1) in fractions of the frame, shape (batch_size, 4). A map of zeros gives the
        whole frame.
    """
    is_inside = (score_map >= score_map.amax((1, 2), keepdim=True) / 2).float()
    profiles = [is_inside.amax(1), is_inside.amax(2)]
    starts = [profile.argmax(1) / profile.shape[1] for profile in profiles]
    ends = [1 - profile.flip(1).argmax(1) / profile.shape[1] for profile in profiles]
    return torch.stack([*starts, *ends], 1)


def build_frame_output(
    probabilities: Tensor, threshold: Tensor | float, branch_weights: Tensor | None = None
) -> ClassifierOutput:
    """Build the output of a head that classifies the frame as a whole.

    Args:
        probabilities: Class probabilities, shape (batch_size, num_classes).
        threshold: The top probability below which a prediction is uncertain, as is NaN.
        branch_weights: The fusion weights, shape (batch_size, 2).

    Returns:
        An output whose evidence box is the whole frame.
    """
    uncertain = ~(probabilities.amax(1) >= threshold)
    box = probabilities.new_tensor([0, 0, 1, 1]).expand(probabilities.shape[0], 4)
    return ClassifierOutput(probabilities, uncertain, uncertain.long(), box, None, branch_weights)
