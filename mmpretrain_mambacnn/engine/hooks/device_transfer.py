"""The hook that moves each training batch to the device without host synchronization."""

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...models.losses import encode_one_hot
from ..loops import unwrap_model


class DeviceTransferHook(Hook):
    """Copy inputs and labels asynchronously. `ClsDataPreprocessor` makes blocking copies."""

    priority = "LOWEST"

    def before_train_iter(self, runner: Runner, data_batch: dict, **_: object) -> None:
        preprocessor, samples = (
            unwrap_model(runner.model).data_preprocessor,
            data_batch["data_samples"],
        )
        device = preprocessor.device
        preprocessor._non_blocking = device.type == "cuda"
        if any("gt_score" in sample or len(sample.get("gt_label", ())) != 1 for sample in samples):
            return
        labels = torch.stack([sample.gt_label for sample in samples])
        labels = labels.to(device, non_blocking=device.type == "cuda")
        for sample, label in zip(samples, labels, strict=True):
            sample.gt_label = label
        if getattr(preprocessor, "to_onehot", False) and preprocessor.num_classes:
            for sample, score in zip(
                samples, encode_one_hot(labels, preprocessor.num_classes), strict=True
            ):
                sample.gt_score = score
