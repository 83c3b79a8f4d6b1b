"""Test a model on clean, corrupted and field images, decoding each image once."""

import copy
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.config import ConfigDict
from mmengine.dist import collect_results
from mmengine.hooks import Hook
from mmengine.model import BaseTTAModel
from mmengine.runner import Runner
from mmpretrain.registry import TRANSFORMS
from mmpretrain.structures import DataSample

from ..evaluation.corruptions import Corrupt
from ..io.files import compute_file_digest
from ..io.test_result import ConditionResult, ImagePredictions
from .hooks.predictions import PredictionHook
from .loops import predict_batch
from .runner import MambaRunner

_CORRUPTED_KEY = "corrupted_inputs"


@TRANSFORMS.register_module()
class PackCorruptions(BaseTransform):
    """Pack an image and, as `corrupted_inputs`, one corrupted copy for each name.

    Args:
        names: Keys of `CORRUPTIONS`.
        pack: The config of the pipeline's last step, which this one replaces.
    """

    def __init__(self, names: Sequence[str], pack: dict) -> None:
        self.corruptions = {name: Corrupt(name) for name in names}
        self.pack = TRANSFORMS.build(pack)

    def transform(self, results: dict) -> dict:
        corrupted_inputs = {
            name: self.pack(corrupt({**results, "img": results["img"].copy()}))["inputs"]
            for name, corrupt in self.corruptions.items()
        }
        return {**self.pack(results), _CORRUPTED_KEY: corrupted_inputs}


class CorruptionHook(Hook):
    """Predict and evaluate the `corrupted_inputs` of each test batch."""

    def __init__(self, runner: Runner, names: Sequence[str]) -> None:
        evaluator = runner.cfg.test_evaluator
        self.evaluators = {name: runner.build_evaluator(copy.deepcopy(evaluator)) for name in names}
        self.samples: dict[str, list[DataSample]] = {name: [] for name in names}

    def before_test_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        for name, inputs in data_batch.pop(_CORRUPTED_KEY, {}).items():
            # The model writes its predictions into the samples.
            batch = dict(inputs=inputs, data_samples=copy.deepcopy(data_batch["data_samples"]))
            samples = predict_batch(runner, batch)
            self.evaluators[name].process(data_samples=samples, data_batch=batch)
            self.samples[name] += [sample.cpu() for sample in samples]


class FirstViewHook(Hook):
    """After test-time augmentation, leave one view in the batch for `VisualizationHook`."""

    priority = "HIGH"

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if isinstance(runner.model.module if runner.distributed else runner.model, BaseTTAModel):
            data_batch["inputs"] = data_batch["inputs"][0]


def evaluate_conditions(
    runner: MambaRunner, corruptions: Sequence[str], field_dataset: ConfigDict | None
) -> dict[str, ConditionResult]:
    """Run the test loop, and return the result of each condition. Every rank must call it.

    Args:
        runner: A runner whose test pipeline ends in `PackCorruptions`, if there are `corruptions`.
        corruptions: The names of that transform.
        field_dataset: The config of a second dataset, which is tested as the condition `field`.
    """
    # Both datasets are built first, so that an error in either comes before any inference.
    dataset = runner.test_dataloader.dataset
    field_loop = runner.build_other_test_loop(field_dataset) if field_dataset else None
    prediction_hook, corruption_hook = PredictionHook("test"), CorruptionHook(runner, corruptions)
    runner.register_custom_hooks([prediction_hook, corruption_hook, FirstViewHook()])

    start_time = time.perf_counter()
    metrics = runner.test()
    rate = len(dataset) * (1 + len(corruptions)) / (time.perf_counter() - start_time)
    results = dict(
        clean=_create_result(metrics, prediction_hook.pop_samples(runner.test_loop), rate)
    )
    for name, evaluator in corruption_hook.evaluators.items():
        runner.logger.info(f"Condition: {name}")
        evaluator.dataset_meta = dataset.metainfo
        samples = collect_results(corruption_hook.samples[name], len(dataset))
        results[name] = _create_result(evaluator.evaluate(len(dataset)), samples, rate)
    if field_loop:
        runner.logger.info("Condition: field")
        start_time = time.perf_counter()
        with runner.use_backend():
            metrics = field_loop.run()
        rate = len(field_loop.dataloader.dataset) / (time.perf_counter() - start_time)
        results["field"] = _create_result(metrics, prediction_hook.pop_samples(field_loop), rate)
    return results


def _create_result(
    metrics: dict[str, Any], samples: Sequence[DataSample] | None, images_per_second: float
) -> ConditionResult:
    # Some of mmpretrain's metrics are tensors, which JSON cannot hold.
    metrics = {key: v.tolist() if hasattr(v, "tolist") else v for key, v in metrics.items()}
    result = ConditionResult(metrics=metrics, images_per_second=images_per_second)
    if samples and all(key in samples[0] for key in ("img_path", "gt_label", "pred_score")):
        # A stock dataset has no content hashes and no groups.
        hashes = [s.get("content_hash") or compute_file_digest(Path(s.img_path)) for s in samples]
        result["photos"] = ImagePredictions(
            path=[str(sample.img_path) for sample in samples],
            digest=[content_hash[:16] for content_hash in hashes],
            group=[s.get("group", default) for s, default in zip(samples, hashes, strict=True)],
            label=[int(sample.gt_label) for sample in samples],
            probabilities=[sample.pred_score.float().tolist() for sample in samples],
            branch_weights=[np.asarray(s.get("branch_weights")).tolist() for s in samples],
        )
    return result
