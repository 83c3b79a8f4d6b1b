"""The hook that measures accuracy on training images."""

from itertools import islice

import numpy as np
import torch
from mmengine.dataset import default_collate
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS

from ..data_setup import find_datasets
from ..loops import predict_batch, unwrap_model
from .history import get_history

_BATCH_SIZE = 32


@HOOKS.register_module()
class TrainingAccuracyHook(Hook):
    """Before each validation, record top-1 accuracy on unaugmented and unmixed training images.

    Args:
        image_count: The size of the fixed random sample of images. 0 disables the hook.
    """

    def __init__(self, image_count: int = 256) -> None:
        self.image_count = image_count

    @master_only
    def before_val(self, runner: Runner) -> None:
        if not (self.image_count and get_history(runner)):
            return
        dataset = runner.train_dataloader.dataset
        pipeline = next(find_datasets(runner.val_dataloader.dataset)).pipeline
        indices = np.random.default_rng(0).permutation(len(dataset)).tolist()
        shuffled = map(dataset.get_data_info, indices)
        class_count = unwrap_model(runner.model).head.num_classes  # Negatives have the next label.
        items = list(islice((i for i in shuffled if i["gt_label"] < class_count), self.image_count))
        runner.model.eval()
        is_correct = [
            torch.equal(sample.pred_label, sample.gt_label)
            for start in range(0, len(items), _BATCH_SIZE)
            for sample in predict_batch(
                runner, default_collate([pipeline(i) for i in items[start : start + _BATCH_SIZE]])
            )
        ]
        get_history(runner)[-1]["train/accuracy/top1"] = 100 * float(np.mean(is_correct))
