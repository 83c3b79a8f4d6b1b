"""The metric of validation and testing."""

from collections.abc import Sequence

import numpy as np
import torch
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from mmpretrain.registry import METRICS

from ..io.terminal import format_table
from ..models.heads import compute_probabilities
from .predictions import Predictions
from .scores import CLASS_SCORE_NAMES, compute_calibration_error

_MIN_PROBABILITY = 1e-30


@METRICS.register_module()
class LeafMetric(BaseMetric):
    """Top-1, cross-entropy before calibration, and macro precision, recall and F1.

    Args:
        detailed: Add the per-class scores, the confusion matrix, the percentage of uncertain
            predictions and the calibration error.
        collect_device: The device on which distributed ranks gather results, `'cpu'` or `'gpu'`.
    """

    default_prefix = ""

    def __init__(self, detailed: bool = False, collect_device: str = "cpu") -> None:
        super().__init__(collect_device)
        self.detailed = detailed

    def process(self, data_batch: object, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            probabilities = sample["pred_score"].float()
            logits = sample.get("logits", probabilities.clamp(min=_MIN_PROBABILITY).log())
            self.results.append(
                dict(
                    label=int(sample["gt_label"]),
                    probabilities=probabilities.tolist(),
                    logits=logits.tolist(),
                    is_uncertain=sample.get("uncertain", False),
                    root_index=sample.get("root", 0),
                )
            )

    def compute_metrics(self, results: list[dict]) -> dict[str, float | list]:
        columns = {key: np.array([result[key] for result in results]) for key in results[0]}
        labels, root_indices = columns["label"], columns["root_index"]
        predictions = Predictions(labels, columns["probabilities"])
        scores, logits = predictions.scores, torch.from_numpy(columns["logits"])
        uncalibrated = compute_probabilities(logits, 1.0, predictions.num_classes).numpy()
        likelihoods = uncalibrated[np.arange(len(labels)), labels].clip(_MIN_PROBABILITY)
        metrics: dict[str, float | list] = {
            "accuracy/top1": float(scores["top1"]),
            "loss": float(-np.log(likelihoods).mean()),
            **{f"macro/{name}": float(scores[f"macro_{name}"]) for name in CLASS_SCORE_NAMES},
        }
        if root_indices.any():  # A small data root has little effect on the overall top-1.
            for index in np.unique(root_indices):
                is_correct = predictions.is_correct[root_indices == index]
                metrics[f"accuracy/root{index}"] = float((100 * is_correct).mean())
        if self.detailed:
            self._log_class_scores(predictions)
            metrics |= {
                "uncertain": 100 * float(columns["is_uncertain"].mean()),
                "calibration/error": compute_calibration_error(labels, predictions.probabilities),
                **{f"per_class/{n}": np.nan_to_num(scores[n]).tolist() for n in CLASS_SCORE_NAMES},
                "confusion_matrix": predictions.confusion_matrix.tolist(),
            }
        return metrics

    def _log_class_scores(self, predictions: Predictions) -> None:
        """Log each class's scores beside its row of the confusion matrix."""
        scores, indices = predictions.scores, range(predictions.num_classes)
        classes = (self.dataset_meta or {}).get("classes") or [""] * len(indices)
        texts = [[f"{v:.2f}".replace("nan", "-") for v in scores[n]] for n in CLASS_SCORE_NAMES]
        rows = [
            [f"{index} {name}", *cells, *predictions.confusion_matrix[index]]
            for index, name, *cells in zip(indices, classes, *texts, strict=False)
        ]
        rows.append(["macro", *(f"{scores[f'macro_{name}']:.2f}" for name in CLASS_SCORE_NAMES)])
        table = format_table(["class", *CLASS_SCORE_NAMES, *map(str, indices)], rows)
        print_log(
            f"Scores in percent, and image counts by predicted class index:\n{table}\n"
            f"top-1 {scores['top1']:.2f}% of {len(predictions.labels)} images",
            "current",
        )
