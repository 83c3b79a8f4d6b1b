"""Validation and test loops that run in the runner's precision."""

import torch
from mmengine.runner import IterBasedTrainLoop, Runner, TestLoop, ValLoop
from mmpretrain.models import ImageClassifier
from mmpretrain.registry import LOOPS
from mmpretrain.structures import DataSample
from torch import nn

from .runtime import autocast


def unwrap_model(model: nn.Module) -> ImageClassifier:
    """Return the classifier inside any DDP and test-time augmentation wrappers."""
    return unwrap_model(model.get_submodule("module")) if hasattr(model, "module") else model


def count_outputs(model: ImageClassifier) -> int | None:
    """Return the number of logits of the model's head, including any unknown output."""
    head = model.head
    return head.fc.out_features if hasattr(head, "fc") else getattr(head, "num_classes", None)


def is_iteration_based(runner: Runner) -> bool:
    """Return whether the runner's training loop counts iterations and not epochs."""
    return isinstance(runner.train_loop, IterBasedTrainLoop)


@torch.no_grad()
def predict_batch(runner: Runner, batch: dict) -> list[DataSample]:
    """Return the model's prediction for each image of `batch`, in the runner's precision."""
    preprocessor = unwrap_model(runner.model).data_preprocessor
    # One-hot labels are for mixing. With an unknown output, they are longer than the predictions.
    to_onehot, preprocessor.to_onehot = getattr(preprocessor, "to_onehot", False), False
    # Some of mmpretrain's tools build mmengine's `Runner`, which has no `precision`.
    with autocast(next(runner.model.parameters()).device, getattr(runner, "precision", "fp32")):
        samples = runner.model.test_step(batch)
    preprocessor.to_onehot = to_onehot
    return samples


def _evaluate_batch(loop: ValLoop | TestLoop, stage: str, index: int, batch: dict) -> None:
    loop.runner.call_hook(f"before_{stage}_iter", batch_idx=index, data_batch=batch)
    samples = predict_batch(loop.runner, batch)
    loop.evaluator.process(data_samples=samples, data_batch=batch)
    loop.runner.call_hook(f"after_{stage}_iter", batch_idx=index, data_batch=batch, outputs=samples)


@LOOPS.register_module()
class AutocastValLoop(ValLoop):
    """`ValLoop` in the runner's precision. mmengine's supports only float32 and float16."""

    def run_iter(self, idx: int, data_batch: dict) -> None:
        _evaluate_batch(self, "val", idx, data_batch)


@LOOPS.register_module()
class AutocastTestLoop(TestLoop):
    """`TestLoop` in the runner's precision."""

    def run_iter(self, idx: int, data_batch: dict) -> None:
        _evaluate_batch(self, "test", idx, data_batch)
