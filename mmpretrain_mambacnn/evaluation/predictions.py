"""A model's predictions on one set of images, and their scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .corruptions import CORRUPTIONS
from .scores import compute_class_scores

# A test condition is the clean test split, a corruption of it, or separate field images.
CLEAN, FIELD = "clean", "field"
CONDITIONS = (CLEAN, *CORRUPTIONS, FIELD)

ImageSet = frozenset[tuple[str, str]]  # Each image's content hash and class name.


@dataclass(frozen=True, eq=False)
class Predictions:
    """Per-image predictions under one test condition.

    Args:
        labels: True class indices, shape (num_images,).
        probabilities: Shape (num_images, num_classes). Rows may sum to less than 1.
        groups: Each image's group. The images of one leaf share a group.
        images: Identifies the set of images, to check that two tests are comparable.
        paths: Each image's path.
        branch_weights: The fusion's α and β, shape (num_images, 2), if the model has them.
    """

    labels: np.ndarray
    probabilities: np.ndarray
    groups: Sequence[str] = ()
    images: ImageSet = frozenset()
    paths: Sequence[str] = ()
    branch_weights: np.ndarray | None = None

    @property
    def num_classes(self) -> int:
        return self.probabilities.shape[1]

    @cached_property
    def predicted_labels(self) -> np.ndarray:
        return self.probabilities.argmax(1)

    @property
    def is_correct(self) -> np.ndarray:
        return self.predicted_labels == self.labels

    def has_same_images(self, other: "Predictions") -> bool:
        """Return whether the rows of `other` describe the same images."""
        return self.images == other.images and np.array_equal(self.labels, other.labels)

    @cached_property
    def confusion_matrix(self) -> np.ndarray:
        """Image counts, shape (true classes, predicted classes)."""
        from sklearn.metrics import confusion_matrix  # Slow to import.

        return confusion_matrix(self.labels, self.predicted_labels, labels=range(self.num_classes))

    @cached_property
    def scores(self) -> dict[str, np.ndarray]:
        """Percentages: the scalars `top1` and `macro_NAME`, and the per-class arrays `NAME`."""
        per_class = compute_class_scores(self.labels, self.predicted_labels, self.num_classes)
        macro = {f"macro_{name}": np.nanmean(values) for name, values in per_class.items()}
        return {"top1": 100 * self.is_correct.sum() / len(self.labels), **macro, **per_class}
