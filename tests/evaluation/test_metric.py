import pytest
import torch
import torch.nn.functional as F
from mmpretrain.evaluation import Accuracy

from mmpretrain_mambacnn.evaluation import LeafMetric


def evaluate_samples(labels, detailed=False, **fields):
    metric = LeafMetric(detailed)
    metric.dataset_meta = dict(classes=["a", "b", "c"])
    samples = [
        dict(gt_label=label[None], **{key: values[index] for key, values in fields.items()})
        for index, label in enumerate(labels)
    ]
    metric.process(None, samples)
    return metric.evaluate(len(samples))


def test_loss_is_the_cross_entropy_before_calibration():
    torch.manual_seed(0)
    logits, labels = torch.randn(50, 3), torch.randint(3, (50,))
    metrics = evaluate_samples(labels, pred_score=(logits / 0.2).softmax(1), logits=logits)
    assert metrics["loss"] == pytest.approx(F.cross_entropy(logits, labels).item())
    assert metrics["accuracy/top1"] == pytest.approx(
        Accuracy.calculate(logits.softmax(1), labels)[0][0].item()
    )


def test_each_data_root_gets_its_own_accuracy():
    probabilities, labels = torch.eye(3)[[0, 0, 0, 0]], torch.tensor([0, 0, 0, 1])
    metrics = evaluate_samples(labels, pred_score=probabilities, root=[0, 0, 1, 1])
    assert (metrics["accuracy/root0"], metrics["accuracy/root1"]) == (100, 50)


def test_probabilities_may_sum_to_less_than_one():
    labels = torch.tensor([0, 1])
    logits = torch.tensor([[0.2, 0.1, 0.1, 0.6], [0.05, 0.9, 0.05, 1e-9]]).log()
    fields = dict(pred_score=logits.exp()[:, :3], logits=logits, uncertain=[True, False])
    metrics = evaluate_samples(labels, detailed=True, **fields)
    assert (metrics["accuracy/top1"], metrics["uncertain"]) == (100, 50)
    assert metrics["calibration/error"] == pytest.approx((0.8 + 0.1) / 2)
    assert metrics["confusion_matrix"] == [[1, 0, 0], [0, 1, 0], [0, 0, 0]]
    assert metrics["per_class/recall"] == [100, 100, 0]
