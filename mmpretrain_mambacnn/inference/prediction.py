"""The result of classifying one image."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ..models.fusion import BRANCH_NAMES
from ..models.outputs import SIMILAR_CLASSES, UNCERTAINTY_REASONS, ClassifierOutput

LOOK_ALIKES = {name: other for pair in SIMILAR_CLASSES for name, other in (pair, pair[::-1])}
# The message for each reason. None names a class, since an uncertain result is not a diagnosis.
ADVICE = {
    "low_confidence": "Take a closer photo of one leaf, in even light. If the answer is still "
    "uncertain, it may be a condition that this model doesn't know: ask a plant clinic.",
    "unknown_condition": "It matches none of the conditions that this model knows, and may not be "
    "a tomato leaf. If it is one, take a closer photo or ask a plant clinic.",
    "unfamiliar_image": "The image is unlike the training images; it may be greyscale, for "
    "example. Take a closer photo in colour, in even light.",
    "similar_conditions": "It may be either of two diseases that look alike. Take a closer photo "
    "of the spots, or ask a plant clinic.",
}


@dataclass
class Prediction:
    """The result for one image.

    Attributes:
        path: The image's path, or `<image INDEX>` for one in memory.
        status: `ok`, `uncertain`, or `error` if the image could not be classified.
        label: The most probable class. It is a diagnosis only if `status` is `ok`.
        probabilities: The calibrated probability of each class. The sum is less than 1 if the
            model reserves probability for "none of these".
        branch_weights: The fusion weights, under `cnn` and `mamba`, if the model has them.
        message: The error message, advice for an uncertain image, or the look-alike note.
        explanation: The path of the saved heat map.
        synthetic: Whether the model was trained on synthetic leaves.
        reason: Why the result is uncertain: a key of `ADVICE`.
        evidence_box: The region that supports the diagnosis, as (left, top, right, bottom) in
            fractions of the upright image, if the model locates one.
        look_alike: A condition that is often indistinguishable from `label`.
        heat_map: On request, float32 in [0, 1] of shape (rows, columns) over the whole image.
    """

    path: str
    status: Literal["ok", "uncertain", "error"]
    label: str | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    branch_weights: dict[str, float] = field(default_factory=dict)
    message: str | None = None
    explanation: str | None = None
    synthetic: bool = False
    reason: str | None = None
    evidence_box: tuple[float, ...] | None = None
    look_alike: str | None = None
    heat_map: np.ndarray | None = field(default=None, repr=False, compare=False)

    @property
    def confidence(self) -> float | None:
        """The probability of the diagnosis, or `None` unless `status` is `ok`."""
        return max(self.probabilities.values()) if self.status == "ok" else None

    @property
    def evidence_location(self) -> str | None:
        """The center of `evidence_box` in words, such as `top left`."""
        if self.evidence_box is None:
            return None
        left, top, right, bottom = self.evidence_box
        row = ("top", "", "bottom")[min(int(1.5 * (top + bottom)), 2)]
        column = ("left", "", "right")[min(int(1.5 * (left + right)), 2)]
        return f"{row} {column}".strip() or "centre"

    def as_record(self) -> dict[str, object]:
        """Return the non-empty fields, except `heat_map`, as a JSON-serializable dict."""
        fields = {**vars(self), "heat_map": None}
        return {key: value for key, value in fields.items() if value or key == "path"}


def build_prediction(
    output: ClassifierOutput, index: int, path: str, classes: Sequence[str], synthetic: bool
) -> Prediction:
    """Convert row `index` of a model's `output` to a prediction for the image at `path`."""
    probabilities, box = output.probabilities[index].tolist(), output.evidence_box[index].tolist()
    weights = [] if output.branch_weights is None else output.branch_weights[index].tolist()
    if not np.isfinite([*probabilities, *weights, *box]).all():
        return Prediction(path, "error", message=f"The model's output for {path} is not finite.")
    label = classes[int(np.argmax(probabilities))]
    prediction = Prediction(
        path,
        "uncertain" if output.uncertain[index] else "ok",
        label,
        dict(zip(classes, probabilities, strict=True)),
        dict(zip(BRANCH_NAMES, weights, strict=False)),
        synthetic=synthetic,
    )
    if prediction.status == "uncertain":
        # An ONNX file without the `reason` output reports 0.
        reason_index = int(output.reason[index])
        prediction.reason = UNCERTAINTY_REASONS[reason_index] if reason_index else None
        prediction.message = ADVICE[prediction.reason or "low_confidence"]
    elif box != [0, 0, 1, 1]:
        prediction.evidence_box = tuple(round(value, 4) for value in box)
    if prediction.status == "ok" or prediction.reason == "similar_conditions":
        prediction.look_alike = LOOK_ALIKES.get(label)
    if prediction.status == "ok" and prediction.look_alike:
        prediction.message = f"It can be confused with {prediction.look_alike.replace('_', ' ')}."
    return prediction
