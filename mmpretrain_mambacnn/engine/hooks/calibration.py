"""The hook that calibrates the head on the validation split."""

import torch
from mmengine.dist import broadcast
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS
from mmpretrain.structures import DataSample

from ...evaluation.calibration import MIN_SAMPLES, fit_calibration, fit_field_gate
from ...models import CalibratedClsHead, FieldClsHead
from ...models.outputs import get_min_threshold
from ..loops import unwrap_model
from .predictions import PredictionHook


@HOOKS.register_module()
class CalibrationHook(PredictionHook):
    """Calibrate after each validation, so that every checkpoint is calibrated for its weights.

    A `FieldClsHead` gets separate calibrations for lab images and field images.

    Args:
        accuracy: The target accuracy of the predictions that are not uncertain.
        answered: The minimum and maximum coverage of the validation images.
    """

    priority = "VERY_HIGH"  # The fit must precede `EMAHook`, which restores the other weights.

    def __init__(
        self, accuracy: float = 0.93, answered: tuple[float, float] = (0.75, 0.96)
    ) -> None:
        super().__init__("val")
        self.accuracy, self.coverage = accuracy, answered

    def after_val_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        samples, head = self.pop_samples(runner.val_loop), unwrap_model(runner.model).head
        if not isinstance(head, CalibratedClsHead):
            return
        if len(samples) >= MIN_SAMPLES:
            self.calibrate_head(head, samples)
        else:
            runner.logger.info(
                f"Calibration skipped: {len(samples)} validation images, min_samples={MIN_SAMPLES}"
            )
        for name, buffer in head.named_buffers():
            # A threshold that `load_from` took from a model with more classes can be too low.
            if name.endswith("threshold") and head.num_classes == 2:
                buffer.clamp_(min=get_min_threshold(2))
        values = (
            f"{n} {float(b):.3f}" for n, b in head.named_buffers() if b.ndim == 0 and "." not in n
        )
        runner.logger.info(f"Calibration: {', '.join(values)}")
        for buffer in head.buffers():
            broadcast(buffer)

    def calibrate_head(self, head: CalibratedClsHead, samples: list[DataSample]) -> None:
        """Fit the calibration buffers of `head` in place.

        Args:
            head: The head to calibrate.
            samples: Its predictions, with `gt_label`, `logits`, `features` and `is_lab_image`.
        """
        logits = torch.stack([sample.logits for sample in samples])
        labels = torch.cat([sample.gt_label for sample in samples])
        is_lab = torch.tensor([sample.get("is_lab_image", True) for sample in samples])
        lab = field = torch.ones_like(is_lab)
        buffers = []
        if isinstance(head, FieldClsHead):
            if min(is_lab.sum(), (~is_lab).sum()) >= MIN_SAMPLES:
                lab, field = is_lab, ~is_lab
                features = torch.stack([sample.features for sample in samples])
                head.field_gate.copy_(fit_field_gate(features, field))
            buffers.append((field, head.field_temperature, head.field_threshold))
        for mask, *targets in [*buffers, (lab, head.temperature, head.threshold)]:
            values = fit_calibration(
                logits[mask], labels[mask], head.num_softmax_outputs, self.accuracy, self.coverage
            )
            for target, value in zip(targets, values, strict=True):
                target.fill_(value)
