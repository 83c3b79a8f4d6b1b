"""Fit the softmax temperature and the abstention threshold."""

import numpy as np
import torch
from torch import Tensor

from ..models.heads import compute_probabilities
from ..models.outputs import get_min_threshold

# With fewer validation images, the sampling error dominates the fit.
MIN_SAMPLES = 40
_TEMPERATURES = np.geomspace(0.15, 8, 121).tolist()


def fit_calibration(
    logits: Tensor, labels: Tensor, num_classes: int, accuracy: float, coverage: tuple[float, float]
) -> tuple[float, float]:
    """Fit the calibration of one domain.

    Args:
        logits: The head's outputs on validation images, shape (num_images, num_outputs).
        labels: The class indices, shape (num_images,).
        num_classes: The number of classes, without the unknown output.
        accuracy: The target accuracy of the predictions above the threshold.
        coverage: The minimum and maximum fraction of the images above the threshold. The maximum
            rejects atypical images, such as unknown conditions, even if the model makes no error.

    Returns:
        The temperature and the threshold.
    """

    def compute_loss(temperature: float) -> float:
        probabilities = compute_probabilities(logits.double(), temperature, num_classes)
        log_p = probabilities.clamp(min=1e-30).log()
        # One pseudo-observation with a uniform label bounds the confidence of a perfect model.
        return -float(log_p.gather(1, labels[:, None]).sum() + log_p.mean())

    temperature = min(_TEMPERATURES, key=compute_loss)
    confidence, predicted = compute_probabilities(logits, temperature, num_classes).max(1)
    confidence, order = confidence.sort(descending=True, stable=True)
    accuracies = (predicted == labels)[order].cumsum(0) / torch.arange(1, len(order) + 1)
    low, high = (int(np.ceil(fraction * len(order))) for fraction in coverage)
    count = max((n for n in range(low, high + 1) if accuracies[n - 1] >= accuracy), default=low)
    midpoint = float(confidence[count - 1 : count + 1].mean())
    return temperature, max(midpoint, get_min_threshold(num_classes))


def fit_field_gate(features: Tensor, is_field: Tensor) -> Tensor:
    """Fit a logistic regression that separates field images from lab images.

    Args:
        features: The input of the head's linear layer, shape (num_images, in_channels).
        is_field: The boolean targets, shape (num_images,).

    Returns:
        The weights followed by the bias, shape (in_channels + 1,).
    """
    from sklearn.linear_model import LogisticRegression

    mean, std = features.mean(0), features.std(0).mean()
    regression = LogisticRegression(class_weight="balanced", max_iter=1000)
    regression.fit(((features - mean) / std).numpy(), is_field.numpy())
    weights = torch.from_numpy(regression.coef_[0]).float() / std
    return torch.cat([weights, (float(regression.intercept_[0]) - weights @ mean)[None]])
