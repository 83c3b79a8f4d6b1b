"""Strict loading, and the transfer of weights for fine-tuning."""

import pytest
import timm
import torch
from mmengine.registry import init_default_scope
from mmpretrain.registry import MODELS
from timm.layers import resample_abs_pos_embed
from tiny import TINY_CONFIG

from mmpretrain_mambacnn.apis.config import load_config
from mmpretrain_mambacnn.engine.weights import load_weights, transfer_weights, validate_init_cfg
from mmpretrain_mambacnn.errors import UserError

CLASSES = ["healthy", "early_blight", "late_blight"]


def build_classifier(class_count=3, head=None, backbone=None, **options):
    init_default_scope("mmpretrain")
    head = head or dict(type="FieldClsHead", unknown_output=True, memory_size=2)
    return MODELS.build(
        dict(
            type="ImageClassifier",
            backbone=backbone or dict(type="VisionMamba", arch="tiny", img_size=32, patch_size=8),
            neck=dict(type="GlobalAveragePooling"),
            head=dict(head, num_classes=class_count, in_channels=32),
            **options,
        )
    )


def create_checkpoint(model, classes=CLASSES, **meta):
    weights = {key: torch.rand(value.shape) for key, value in model.state_dict().items()}
    return dict(meta=dict(dataset_meta=dict(classes=classes), **meta), state_dict=weights)


@pytest.mark.parametrize(
    ("classes", "stored_rows"),
    [
        (["Late Blight", "healthy", "rust", "scab"], {0: 2, 1: 0, 4: 3}),
        (["late_blight", "early_blight", "healthy"], {0: 2, 1: 1, 2: 0, 3: 3}),
        (CLASSES, {0: 0, 1: 1, 2: 2, 3: 3}),
    ],
)
def test_head_keeps_rows_of_common_classes_and_unknown_output(classes, stored_rows):
    checkpoint, model = create_checkpoint(build_classifier()), build_classifier(len(classes))
    transfer_weights(model, checkpoint, "a.pth", classes)
    actual, stored = model.state_dict(), checkpoint["state_dict"]
    for key in ("head.fc.weight", "head.fc.bias", "head.memory"):
        for row, stored_row in stored_rows.items():
            assert torch.equal(actual[key][row], stored[key][stored_row])
    new_rows = [row for row in range(len(classes)) if row not in stored_rows]
    assert not actual["head.memory"][new_rows].any()
    assert all(torch.equal(actual[key], stored[key]) for key in stored if "backbone" in key)


@pytest.mark.parametrize("head", [None, dict(type="LinearClsHead")])
def test_head_is_replaced_for_other_classes_of_the_same_count(head):
    checkpoint, model = create_checkpoint(build_classifier(head=head)), build_classifier(head=head)
    transfer_weights(model, checkpoint, "a.pth", ["rust", "scab", "rot"])
    assert not model.head.fc.bias.any()  # The stock initialization; the stored biases are positive.
    assert torch.equal(model.backbone.pos_embed, checkpoint["state_dict"]["backbone.pos_embed"])


def test_vision_mamba_position_embedding_is_resized():
    checkpoint = create_checkpoint(build_classifier())
    checkpoint["state_dict"]["backbone.pos_embed"].fill_(7)
    backbone = dict(type="VisionMamba", arch="tiny", img_size=(48, 64), patch_size=8)
    transfer_weights(model := build_classifier(backbone=backbone), checkpoint, "a.pth", CLASSES)
    torch.testing.assert_close(model.backbone.pos_embed.data, torch.full((1, 32, 6, 8), 7.0))


def test_rectangular_vit_position_embedding_is_resized():
    stored, model = (timm.create_model("test_vit", img_size=size) for size in ((32, 128), 48))
    checkpoint = create_checkpoint(stored, test_pipeline=[dict(size=(32, 128))])
    load_weights(model, checkpoint, "a.pth")
    expected = resample_abs_pos_embed(checkpoint["state_dict"]["pos_embed"], [3, 3], [2, 8])
    torch.testing.assert_close(model.pos_embed.data, expected)


@pytest.mark.parametrize("mode", ["dynamic", "algorithm1", "concat"])
@pytest.mark.parametrize("stored_options", [{}, dict(scale_gate=True)])
@pytest.mark.parametrize("scale_gate", [False, True])
def test_fine_tuning_starts_from_the_stored_fusion(mode, stored_options, scale_gate):
    init_default_scope("mmpretrain")
    config = load_config(TINY_CONFIG).model
    neck = dict(type="DynamicFusion", in_channels=(256, 32), out_channels=64, mode=mode)
    stored_config = dict(config, neck=neck | stored_options)
    stored = MODELS.build(stored_config).eval()
    model = MODELS.build(dict(config, neck=dict(neck, scale_gate=scale_gate))).eval()
    checkpoint = dict(meta=dict(model=stored_config), state_dict=stored.state_dict())
    transfer_weights(model, checkpoint, "stored.pth", ())
    maps = torch.randn(3, 256, 2, 2), torch.randn(3, 32, 8, 8)
    torch.testing.assert_close(model.neck(maps)[0], stored.neck(maps)[0])


def test_checkpoint_without_matching_backbone_is_rejected():
    model = build_classifier()
    checkpoint = dict(meta={}, state_dict=model.backbone.state_dict())
    with pytest.raises(UserError, match="matches no weight"):
        transfer_weights(model, checkpoint, "a.pth", CLASSES)


def test_strict_loading_names_the_mismatched_key():
    with pytest.raises(UserError, match=r"head\.fc\.bias"):
        load_weights(build_classifier(4), create_checkpoint(build_classifier()), "a.pth")


def test_classifier_init_cfg_without_matching_key_is_rejected(tmp_path):
    torch.save({"other.weight": torch.ones(1)}, tmp_path / "a.pth")
    with pytest.raises(UserError, match="matches none"):
        validate_init_cfg(build_classifier(pretrained=str(tmp_path / "a.pth")))
