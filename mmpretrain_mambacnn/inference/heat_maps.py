"""Heat maps as arrays: token scores where the model has them, and Grad-CAM otherwise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import UserError
from ..models import MambaCNN, PixelClassifier
from ..models.fusion import BRANCH_NAMES
from ..models.outputs import ClassifierOutput


@dataclass(frozen=True)
class HeatMapOptions:
    """What a heat map shows.

    Attributes:
        class_name: The class whose evidence is located. Defaults to the predicted class, or to
            any disease if the model scores tokens.
        branch: `cnn` or `mamba`, for one branch of a Mamba-CNN. Defaults to the whole model.
    """

    class_name: str | None = None
    branch: str | None = None

    def validate_for_model(self, model: object, classes: Sequence[str]) -> None:
        """Raise `UserError` if `model` has no such class or branch."""
        if self.class_name not in (None, *classes):
            raise UserError(
                f"The heat map's class must be one of {', '.join(classes)}, "
                f"not {self.class_name!r}."
            )
        if self.branch not in (None, *BRANCH_NAMES):
            raise UserError(f"The heat map's branch must be cnn or mamba, not {self.branch!r}.")
        if not isinstance(model, PixelClassifier):
            if self.class_name or self.branch:
                raise UserError("A heat map for a class or branch needs a checkpoint, not ONNX.")
        elif self.branch and not isinstance(model.classifier.backbone, MambaCNN):
            raise UserError(
                f"A heat map for the branch {self.branch!r} needs a model with a MambaCNN backbone."
            )


def select_token_scores(output: ClassifierOutput, class_index: int | None) -> Tensor | None:
    """Return the maps of a class, or of any disease, shape (batch_size, rows, columns)."""
    if class_index is None or output.class_maps is None:
        return output.score_map if class_index is None else None
    return output.class_maps[:, class_index]


def compute_grad_cam(
    model: PixelClassifier, pixels: Tensor, class_index: int, branch: str | None
) -> np.ndarray:
    """Compute Grad-CAM on the backbone's outputs, which needs no backward pass of the backbone.

    Args:
        model: The classifier.
        pixels: One uint8 RGB image, shape (1, height, width, 3).
        class_index: The class whose evidence is located.
        branch: One of `BRANCH_NAMES`, or `None` to sum all branches, each scaled by its gradient.

    Returns:
        float32 of shape (rows, columns) on the backbone's finest grid, scaled to span [0, 1].
    """
    classifier = model.classifier
    with torch.no_grad():
        maps = tuple(x.clone() for x in classifier.backbone(model.preprocess_pixels(pixels)))
    if any(x.ndim != 4 for x in maps):
        raise UserError("Heat maps need a backbone that returns (N, C, H, W) feature maps.")
    with torch.enable_grad():
        maps = tuple(x.requires_grad_() for x in maps)
        logits = classifier.head(classifier.neck(maps) if classifier.with_neck else maps)[0]
        # A feature that raises every logit equally is not evidence for the class.
        score = logits[class_index] - logits.mean()
        gradients = torch.autograd.grad(score, maps, materialize_grads=True)
    grid_size = max(x.shape[2:] for x in maps)
    contributions = [
        F.interpolate((x.detach() * gradient.sum((2, 3), True)).sum(1, True), grid_size)[0, 0]
        for x, gradient in zip(maps, gradients, strict=True)
    ]
    if branch:
        contributions = [contributions[BRANCH_NAMES.index(branch)]]
    heat_map = torch.stack(contributions).sum(0).relu().cpu().numpy()
    return (heat_map - heat_map.min()) / (np.ptp(heat_map) or 1)
