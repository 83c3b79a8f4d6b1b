"""A training schedule as pure functions of the epoch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..errors import UserError


@dataclass(frozen=True)
class Phase:
    """One phase of training, stated as its difference from the config's standard keys.

    A phase with an absolute `lr` does not build on the optimizer's settings: its `weight_decay`
    defaults to 0, and its `batch_augments` to none.

    Args:
        name: Shown in the log and in reports.
        lr: An absolute learning rate for the first step, in place of `lr_factor`.
        share: Its fraction of the epochs, relative to the other phases' shares.
        final_lr: An absolute learning rate for the last step, in place of `final_lr_factor`.
        curve: The interpolation from the first rate to the last: `'linear'` or `'cosine'`.
        weight_decay: An absolute weight decay, in place of `weight_decay_factor`.
        layer_decay: The ratio of each stage's learning rate to that of the next stage.
        freeze_mamba: Freeze the Mamba branch of a `MambaCNN`.
        freeze: Other modules to freeze, such as `'backbone.cnn'`.
        freeze_norms: Do not update the running statistics of batch norms.
        loss: With a `type`, a loss that replaces `model.head.loss` and keeps its `class_weight`
            and `loss_weight`. Without one, changed arguments of `model.head.loss`.
        batch_augments: Replaces `model.train_cfg.augments`. An empty list disables mixing.
        pipeline: Transforms that replace those of the training dataset.
        lr_factor: The first step's rate, as a multiple of `optim_wrapper.optimizer.lr`.
        final_lr_factor: The same for the last step. By default, the rate is constant.
        weight_decay_factor: Multiplies `optim_wrapper.optimizer.weight_decay`.
    """

    name: str
    lr: float | None = None
    share: float = 1
    final_lr: float | None = None
    curve: str = "linear"
    weight_decay: float | None = None
    layer_decay: float = 1.0
    freeze_mamba: bool = False
    freeze: Sequence[str] = ()
    freeze_norms: bool = False
    loss: dict | None = None
    batch_augments: Sequence[dict] | None = None
    pipeline: Sequence[dict] | None = None
    lr_factor: float | None = None
    final_lr_factor: float | None = None
    weight_decay_factor: float | None = None

    def __post_init__(self) -> None:
        if self.curve not in ("linear", "cosine") or self.share <= 0:
            raise UserError(
                f"Phase {self.name} needs curve 'linear' or 'cosine' and a share above 0, got "
                f"curve={self.curve!r} and share={self.share}."
            )
        if self.lr is not None:
            for key, default in dict(weight_decay=0.0, batch_augments=()).items():
                if getattr(self, key) is None:
                    object.__setattr__(self, key, default)
        for key in ("lr", "final_lr", "weight_decay"):
            if None not in (getattr(self, key), getattr(self, f"{key}_factor")):
                raise UserError(f"Phase {self.name} has an absolute {key}, and also {key}_factor.")

    def apply_factors(self, peak_lr: float, weight_decay: float) -> "Phase":
        """Return this phase with absolute values in place of its factors.

        Args:
            peak_lr: The optimizer's `lr`.
            weight_decay: The optimizer's `weight_decay`.
        """
        values = dict(
            lr=_scale_value(peak_lr, self.lr_factor),
            final_lr=self.final_lr_factor and _scale_value(peak_lr, self.final_lr_factor),
            weight_decay=_scale_value(weight_decay, self.weight_decay_factor),
        )
        changes: dict = {key: value for key, value in values.items() if getattr(self, key) is None}
        return replace(self, **changes, **{f"{key}_factor": None for key in values})  # type: ignore[arg-type]

    def compute_learning_rate(self, step: int, steps: int) -> float:
        """Return the rate at the zero-based `step` of `steps`. The phase needs an absolute `lr`."""
        assert self.lr is not None
        progress = step / max(steps - 1, 1)
        if self.curve == "cosine":
            progress = (1 - math.cos(math.pi * progress)) / 2
        return self.lr if self.final_lr is None else self.lr + (self.final_lr - self.lr) * progress


def _scale_value(value: float, factor: float | None) -> float:
    # Rounded so that 3e-4 * (1 / 3) is exactly 1e-4.
    return value if factor is None else float(f"{value * factor:.12g}")


def allocate_epochs(phases: Sequence[Phase], epochs: int) -> list[range]:
    """Return each phase's zero-based epochs. With too few epochs, the largest phases get them."""
    total = sum(phase.share for phase in phases)
    quotas = [phase.share * epochs / total for phase in phases]
    largest_first = sorted(range(len(phases)), key=lambda index: -phases[index].share)
    lengths = [int(index in largest_first[:epochs]) for index in range(len(phases))]
    for _ in range(epochs - sum(lengths)):
        lengths[max(largest_first, key=lambda index: quotas[index] - lengths[index])] += 1
    return [range(sum(lengths[:i]), sum(lengths[: i + 1])) for i in range(len(phases))]
