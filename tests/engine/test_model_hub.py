"""mmpretrain's `get_model` and `inference_model` never predict with random or altered weights."""

import json

import mmpretrain
import pytest
import torch
from mmpretrain.apis import ImageClassificationInferencer
from tiny import REPOSITORY_ROOT, TINY_CONFIG

from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.io.checkpoint import read_checkpoint

FIXTURES = REPOSITORY_ROOT / "tests" / "released" / "fixtures"
IMAGE = FIXTURES / "images" / "late_blight.png"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())["probabilities"]
CHECKPOINT = str(FIXTURES / "run" / "best.pth")


def test_zoo_name_with_weights_computes_released_probabilities():
    name = "mamba-cnn_1xb32_field-tomato5"
    result = mmpretrain.inference_model(name, str(IMAGE), device="cpu")
    expected = EXPECTED[name][IMAGE.name]
    assert result["pred_scores"] == pytest.approx(list(expected.values()), abs=1e-3)
    assert result["pred_class"] == max(expected, key=expected.get)


def test_released_checkpoint_computes_released_probabilities():
    (result,) = ImageClassificationInferencer(TINY_CONFIG, CHECKPOINT, device="cpu")(str(IMAGE))
    expected = list(EXPECTED["run"][IMAGE.name].values())
    assert result["pred_scores"] == pytest.approx(expected, abs=1e-4)


def test_zoo_name_without_weights_does_not_predict():
    with pytest.raises(UserError, match="no published weights"):
        mmpretrain.inference_model("resnet50_1xb32_plantvillage-tomato5", str(IMAGE))


def test_incomplete_weights_are_rejected(tmp_path):
    weights = read_checkpoint(CHECKPOINT)["state_dict"]
    del weights["head.fc.bias"]
    torch.save(weights, tmp_path / "a.pth")
    with pytest.raises(UserError, match="does not fit"):
        mmpretrain.get_model(TINY_CONFIG, str(tmp_path / "a.pth"))


def test_head_may_be_removed_but_not_resized():
    assert not mmpretrain.get_model(TINY_CONFIG, CHECKPOINT, head=None).with_head
    with pytest.raises(UserError, match=r"head\.fc"):
        mmpretrain.get_model(TINY_CONFIG, CHECKPOINT, head=dict(num_classes=7))
