"""The focal loss of the paper's schedule, and label encoding without host synchronization."""

from collections.abc import Sequence

import torch
from mmpretrain.models.losses import LabelSmoothLoss, weight_reduce_loss
from mmpretrain.registry import MODELS
from torch import Tensor, nn


def encode_one_hot(labels: Tensor, class_count: int) -> Tensor:
    """Return float one-hot rows, shape (batch, class_count), without host synchronization."""
    return (labels.view(-1, 1) == torch.arange(class_count, device=labels.device)).float()


def _encode_loss_inputs(_: nn.Module, inputs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    logits, label = inputs
    return logits, label if label.shape == logits.shape else encode_one_hot(label, logits.shape[1])


def encode_labels_on_device(loss: nn.Module) -> nn.Module:
    """Return `loss`, with one-hot labels if it needs them or would read indices on the host."""
    needs_one_hot = getattr(loss, "use_soft", False) or getattr(loss, "use_sigmoid", False)
    if needs_one_hot or isinstance(loss, LabelSmoothLoss):
        loss.register_forward_pre_hook(_encode_loss_inputs)
    return loss


@MODELS.register_module()
class SoftmaxFocalLoss(nn.Module):
    """-Σ w y (1 - p)^γ log p, over the softmax p. mmpretrain's `FocalLoss` is the sigmoid form.

    Args:
        gamma: The exponent γ, which lowers the weight of easy samples. 0 gives cross-entropy.
        reduction: `'mean'`, `'sum'` or `'none'`.
        loss_weight: Multiplies the result.
        class_weight: The weight w of each class, as in mmpretrain's `CrossEntropyLoss`.
    """

    class_weight: Tensor | None

    def __init__(
        self,
        gamma: float = 2.0,
        reduction: str = "mean",
        loss_weight: float = 1.0,
        class_weight: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.gamma, self.reduction, self.loss_weight = gamma, reduction, loss_weight
        weights = None if class_weight is None else torch.tensor(class_weight, dtype=torch.float32)
        self.register_buffer("class_weight", weights, persistent=False)

    def forward(
        self,
        cls_score: Tensor,
        label: Tensor,
        weight: Tensor | None = None,
        avg_factor: int | None = None,
        reduction_override: str | None = None,
    ) -> Tensor:
        """Compute the loss.

        Args:
            cls_score: Logits, shape (batch, classes).
            label: Class indices, shape (batch,), or soft labels, shape (batch, classes).
            weight: A weight for each sample, shape (batch,).
            avg_factor: The divisor of the `'mean'` reduction. By default, the batch size.
            reduction_override: Replaces `reduction`.

        Returns:
            A scalar, or shape (batch,) with the reduction `'none'`.
        """
        log_p, target = _encode_loss_inputs(self, (cls_score.float().log_softmax(1), label))
        if self.class_weight is not None:
            target = target * self.class_weight
        # The lower bound keeps the gradient finite at p = 1 when γ < 1.
        complement = (-log_p.expm1()).clamp(min=1e-12)
        loss = -(target * complement**self.gamma * log_p).sum(1)
        reduction = reduction_override or self.reduction
        return self.loss_weight * weight_reduce_loss(loss, weight, reduction, avg_factor)
