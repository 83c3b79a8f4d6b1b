import pytest
import torch
from mmpretrain.structures import DataSample

from mmpretrain_mambacnn.engine import CalibrationHook
from mmpretrain_mambacnn.evaluation.calibration import fit_calibration
from mmpretrain_mambacnn.models import FieldClsHead


def test_fit_recovers_temperature_and_reaches_target_accuracy():
    torch.manual_seed(0)
    logits = 6 * torch.randn(4000, 5)
    labels = logits.softmax(1).multinomial(1)[:, 0]
    temperature, threshold = fit_calibration(2 * logits, labels, 5, 0.93, (0.5, 0.96))
    confidence, predicted = (2 * logits / temperature).softmax(1).max(1)
    accuracy = (predicted == labels)[confidence >= threshold].float().mean()
    assert temperature == pytest.approx(2, rel=0.06)
    assert accuracy == pytest.approx(0.93, abs=0.002)


@torch.no_grad()
def test_hook_fits_one_temperature_per_domain():
    torch.manual_seed(0)
    is_field = torch.arange(2000) < 1000
    expected = 1.0 + 2 * is_field
    features = torch.cat([6 * torch.randn(2000, 5), 40.0 * is_field[:, None]], 1)
    labels = (features[:, :5] / expected[:, None]).softmax(1).multinomial(1)
    head = FieldClsHead(num_classes=5, in_channels=6)
    head.fc.weight.copy_(torch.eye(5, 6))
    head.fc.bias.zero_()
    samples = [
        DataSample(metainfo=dict(is_lab_image=not flag)).set_gt_label(label)
        for flag, label in zip(is_field.tolist(), labels, strict=True)
    ]
    CalibrationHook().calibrate_head(head, head.predict((features,), samples))
    torch.testing.assert_close(head.get_calibration((features,))[0], expected, rtol=0.15, atol=0)


def test_field_head_divides_unknown_probability_among_classes():
    head = FieldClsHead(num_classes=5, in_channels=8, unknown_output=True)
    head.fc.bias.data[5] = 1000
    output = head.compute_output((torch.ones(3, 8),))
    assert output.uncertain.all()
    torch.testing.assert_close(output.probabilities, torch.full((3, 5), 0.2))
