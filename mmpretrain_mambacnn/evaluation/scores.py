"""Classification scores of one set of predictions. Scores are in percent."""

import numpy as np

CLASS_SCORE_NAMES = ("precision", "recall", "f1")


def compute_class_scores(
    labels: np.ndarray, predicted_labels: np.ndarray, num_classes: int
) -> dict[str, np.ndarray]:
    """Compute the precision, recall and F1 of each class.

    Args:
        labels: True class indices, shape (num_images,).
        predicted_labels: Predicted class indices, shape (num_images,).
        num_classes: The number of classes.

    Returns:
        An array of shape (num_classes,) for each of `CLASS_SCORE_NAMES`. A class without images
        has NaN, so that `np.nanmean` is the macro average.
    """
    from sklearn.metrics import precision_recall_fscore_support  # Slow to import.

    *scores, support = precision_recall_fscore_support(
        labels, predicted_labels, labels=range(num_classes), zero_division=0
    )
    return dict(zip(CLASS_SCORE_NAMES, np.where(support, scores, np.nan) * 100, strict=True))


def compute_calibration_error(
    labels: np.ndarray, probabilities: np.ndarray, num_bins: int = 15
) -> float:
    """Compute the expected calibration error of the top probability.

    Args:
        labels: True class indices, shape (num_images,).
        probabilities: Shape (num_images, num_classes).
        num_bins: The number of confidence bins, which have equal width.

    Returns:
        The error, between 0 and 1.
    """
    confidences = probabilities.max(1)
    residuals = (probabilities.argmax(1) == labels) - confidences
    bin_indices = np.minimum((confidences * num_bins).astype(int), num_bins - 1)
    return float(np.abs(np.bincount(bin_indices, residuals)).sum() / len(labels))
