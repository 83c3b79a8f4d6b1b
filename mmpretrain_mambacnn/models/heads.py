"""Linear classification heads with calibrated confidence."""

from typing import Any

import torch
import torch.nn.functional as F
from mmpretrain.models.heads import LinearClsHead
from mmpretrain.registry import MODELS
from mmpretrain.structures import DataSample
from torch import Tensor

from ..errors import UserError
from .outputs import ClassifierOutput, build_frame_output, get_min_threshold

Features = tuple[Tensor, ...]


def compute_probabilities(logits: Tensor, temperature: Tensor | float, num_classes: int) -> Tensor:
    """Apply a softmax with a temperature, and divide the unknown output among the classes.

    Args:
        logits: Shape (batch_size, num_classes), or with one more column for the unknown output.
        temperature: A scalar, or shape (batch_size, 1).
        num_classes: The number of classes, without the unknown output.

    Returns:
        Probabilities that sum to 1, shape (batch_size, num_classes).
    """
    probabilities = (logits / temperature).softmax(1)
    if logits.shape[1] == num_classes:
        return probabilities
    return probabilities[:, :num_classes] + probabilities[:, num_classes:] / num_classes


@MODELS.register_module()
class CalibratedClsHead(LinearClsHead):
    """`LinearClsHead` with a softmax `temperature` and an abstention `threshold`.

    Both are buffers, which `CalibrationHook` fits on the validation split.

    Args:
        num_classes: The number of classes.
        unknown_output: Add an output for images of no class, trained with label `num_classes`.
        **options: Passed to `LinearClsHead`.
    """

    temperature: Tensor
    threshold: Tensor

    def __init__(self, num_classes: int, unknown_output: bool = False, **options: Any) -> None:
        super().__init__(num_classes + unknown_output, **options)
        # The outputs that keep their own probability. The others are divided among these.
        self.num_classes = self.num_softmax_outputs = num_classes
        self.register_buffer("temperature", torch.tensor(1.0))
        self.register_buffer("threshold", torch.tensor(get_min_threshold(num_classes)))

    def pre_logits(self, feats: Features) -> Tensor:
        """Return the input of the linear layer, shape (batch_size, in_channels)."""
        return feats[-1].to(self.fc.weight.dtype)

    def forward(self, feats: Features) -> Tensor:
        """Return the uncalibrated logits, shape (batch_size, num_outputs)."""
        # Logits rounded to bfloat16 would tie, and quantize the confidence.
        with torch.autocast(feats[-1].device.type, enabled=False):
            return self.fc(self.pre_logits(feats))

    def get_calibration(self, feats: Features) -> tuple[Tensor, Tensor]:
        """Return the temperature and the threshold, as scalars or with shape (batch_size,)."""
        return self.temperature, self.threshold

    def compute_output(self, feats: Features) -> ClassifierOutput:
        """Compute the calibrated predictions.

        Args:
            feats: The neck's output, whose last item has shape (batch_size, in_channels).

        Returns:
            The probabilities and the abstention decision of each image.
        """
        temperature, threshold = self.get_calibration(feats)
        probabilities = compute_probabilities(self(feats), temperature[..., None], self.num_classes)
        return build_frame_output(probabilities, threshold, getattr(feats, "branch_weights", None))

    def predict(
        self, feats: Features, data_samples: list[DataSample] | None = None
    ) -> list[DataSample]:
        """Predict, as `LinearClsHead` does, with calibrated scores.

        Args:
            feats: The neck's output, whose last item has shape (batch_size, in_channels).
            data_samples: The samples to fill in. New ones by default.

        Returns:
            One sample per image, which also has `logits`, `features`, `uncertain` and, after a
            fusion neck, `branch_weights` of shape (2,).
        """
        output = self.compute_output(feats)
        samples = self._get_predictions(output.probabilities.log(), data_samples)
        for sample, scores in zip(samples, output.probabilities, strict=True):
            sample.set_pred_score(scores)  # The softmax above has renormalized them.
        fields = dict(logits=self(feats), features=self.pre_logits(feats))
        fields.update(uncertain=output.uncertain.tolist(), branch_weights=output.branch_weights)
        for index, sample in enumerate(samples):
            sample.set_data({key: rows[index] for key, rows in fields.items() if rows is not None})
        return samples

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        # mmengine would only log a shape mismatch, and leave the head randomly initialized.
        weight = state_dict.get(f"{prefix}fc.weight")
        if weight is not None and weight.shape != self.fc.weight.shape:
            raise UserError(
                f"The checkpoint's head has shape {tuple(weight.shape)}, and the model's "
                f"{tuple(self.fc.weight.shape)}. Use the config that it was trained with."
            )
        super()._load_from_state_dict(state_dict, prefix, *args)


@MODELS.register_module()
class FieldClsHead(CalibratedClsHead):
    """A head with separate calibrations for lab and field images, and a rehearsal buffer.

    The logistic regression `field_gate` interpolates between the two calibrations. `memory`
    stores the most recent training features of each output.

    Args:
        rehearse: Also train on `memory`, whose stored features are then kept. The backbone and
            the neck must be frozen.
        memory_size: The number of feature vectors stored for each output.
        **options: Passed to `CalibratedClsHead`.
    """

    field_gate: Tensor
    field_temperature: Tensor
    field_threshold: Tensor
    memory: Tensor

    def __init__(self, rehearse: bool = False, memory_size: int = 128, **options: Any) -> None:
        super().__init__(**options)
        self.rehearse = rehearse
        self.register_buffer("field_gate", torch.zeros(self.in_channels + 1))  # The bias is last.
        self.register_buffer("field_temperature", self.temperature.clone())
        self.register_buffer("field_threshold", self.threshold.clone())
        self.register_buffer(
            "memory", torch.zeros(self.fc.out_features, memory_size, self.in_channels)
        )

    def get_calibration(self, feats: Features) -> tuple[Tensor, Tensor]:
        """Return the temperature and the threshold of each image, shape (batch_size,)."""
        field_probability = (
            (self.pre_logits(feats) * self.field_gate[:-1]).sum(1) + self.field_gate[-1]
        ).sigmoid()
        return (
            self.temperature + field_probability * (self.field_temperature - self.temperature),
            self.threshold + field_probability * (self.field_threshold - self.threshold),
        )

    def loss(
        self, feats: Features, data_samples: list[DataSample], **options: Any
    ) -> dict[str, Tensor]:
        """Compute the classification loss, rehearse if enabled, and update `memory`.

        Args:
            feats: The neck's output, whose last item has shape (batch_size, in_channels).
            data_samples: The samples with their labels.
            **options: Passed to the loss module.

        Returns:
            The scalar losses by name.
        """
        losses = super().loss(feats, data_samples, **options)
        if self.rehearse:
            outputs = torch.arange(len(self.memory), device=self.memory.device)[:, None]
            labels = outputs.where(self.memory.any(2), -1).flatten()
            with torch.autocast(self.memory.device.type, enabled=False):
                logits = self.fc(self.memory.flatten(0, 1).clone())
            loss_sum = F.cross_entropy(logits, labels, ignore_index=-1, reduction="sum")
            losses["rehearsal_loss"] = loss_sum / (labels >= 0).sum().clamp(min=1)
        if self.training and "gt_score" not in data_samples[0]:  # Mixed images have soft labels.
            labels = torch.cat([sample.gt_label for sample in data_samples])
            self._update_memory(self.pre_logits(feats).detach(), labels)
        return losses

    def _update_memory(self, features: Tensor, labels: Tensor) -> None:
        """Store `features` under `labels`. While rehearsing, only empty slots are filled."""
        # Sorting by priority avoids boolean indexing, which would synchronize with the host.
        is_match = labels == torch.arange(len(self.memory), device=labels.device)[:, None]
        stored_priority = torch.where(self.memory.any(2), 0 if self.rehearse else 2, 3)
        priority = torch.cat([torch.where(is_match, 1, 4), stored_priority], 1)
        order = priority.argsort(dim=1, stable=True)[:, : self.memory.shape[1], None]
        candidates = torch.cat([features.expand(len(self.memory), -1, -1), self.memory], 1)
        self.memory.copy_(candidates.take_along_dim(order, 1))
