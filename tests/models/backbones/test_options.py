"""The standard backbone options, against timm's and mmpretrain's own backbones."""

import pytest
import timm
import torch
import torch.nn.functional as F
from mmpretrain.models import ResNet

from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.models import MambaCNN, TimmFeatures, VisionMamba

CNN_CONFIG = dict(type="TimmFeatures", model_name="test_efficientnet", pretrained=False)
BUILDERS = {
    "TimmFeatures": lambda **options: TimmFeatures("test_efficientnet", False, **options),
    "VisionMamba": lambda **options: VisionMamba("tiny", **options),
    "MambaCNN": lambda **options: MambaCNN(CNN_CONFIG, dict(arch="tiny"), **options),
}


def get_frozen_names(module):
    return {name for name, parameter in module.named_parameters() if not parameter.requires_grad}


@pytest.mark.parametrize("name", ["TimmFeatures", "MambaCNN"])
@pytest.mark.parametrize("norm_eval", [False, True])
def test_norm_eval_keeps_the_running_statistics(name, norm_eval):
    backbone = BUILDERS[name](norm_eval=norm_eval).train()
    initial_buffers = [buffer.clone() for buffer in backbone.buffers()]
    backbone(torch.randn(2, 3, 32, 32))
    assert all(map(torch.equal, initial_buffers, backbone.buffers())) == norm_eval
    assert not get_frozen_names(backbone)


@pytest.mark.parametrize("frozen_stages", [0, 1, 3])
def test_frozen_stages_of_a_resnet_match_mmpretrain(frozen_stages):
    backbone = TimmFeatures("resnet18", False, frozen_stages=frozen_stages)
    expected = ResNet(18, frozen_stages=frozen_stages)
    assert get_frozen_names(backbone.model) == get_frozen_names(expected)


def test_frozen_stages_include_the_embeddings_of_a_transformer():
    backbone = TimmFeatures("test_vit", False, frozen_stages=0)
    expected = {"cls_token", "pos_embed", "patch_embed.proj.weight", "patch_embed.proj.bias"}
    assert get_frozen_names(backbone.model) == expected


def test_frozen_stages_apply_to_both_branches():
    backbone = BUILDERS["MambaCNN"](frozen_stages=1).train()
    expected_cnn = BUILDERS["TimmFeatures"](frozen_stages=1)
    assert get_frozen_names(backbone.cnn) == get_frozen_names(expected_cnn)
    assert not any(parameter.requires_grad for parameter in backbone.mamba.parameters())
    assert not backbone.mamba.layers[0].training


def test_out_indices_select_timm_feature_maps():
    backbone = BUILDERS["TimmFeatures"](out_indices=(2, 0, -1)).eval()
    reference = timm.create_model("test_efficientnet", features_only=True).eval()
    reference.load_state_dict(backbone.model.state_dict(), strict=False)
    images = torch.randn(1, 3, 64, 64)
    expected = reference(backbone.renormalize(images))
    final_map = backbone.model.forward_features(backbone.renormalize(images))
    torch.testing.assert_close(backbone(images), (expected[2], expected[0], final_map))
    assert backbone.out_indices == [2, 0, 4]


def test_out_indices_select_a_branch():
    (feature_map,) = BUILDERS["MambaCNN"](out_indices=1)(torch.randn(2, 3, 32, 48))
    assert feature_map.shape == (2, 32, 2, 3)


@pytest.mark.parametrize("name", BUILDERS)
def test_out_of_range_indices_are_rejected(name):
    with pytest.raises(UserError, match=r"out_indices must be between .* not \(9,\)"):
        BUILDERS[name](out_indices=(9,))


@pytest.mark.parametrize("name", ["TimmFeatures", "VisionMamba"])
def test_misspelled_argument_is_named(name):
    with pytest.raises(UserError, match="'frozen_stage'"):
        BUILDERS[name](frozen_stage=1)


@pytest.mark.parametrize(("img_size", "grid_size"), [((64, 96), (4, 6)), ((32, 160), (2, 10))])
def test_transformer_tokens_form_a_non_square_grid(img_size, grid_size):
    backbone = TimmFeatures("test_vit", False, img_size=img_size, out_indices=(0, -1))
    maps = backbone(torch.randn(1, 3, *img_size))
    assert [feature_map.shape[2:] for feature_map in maps] == [grid_size] * 2


def test_position_embedding_is_resized_on_loading():
    source, target = VisionMamba("tiny", img_size=64), VisionMamba("tiny", img_size=(48, 96))
    target.load_state_dict(source.state_dict())
    expected = F.interpolate(source.pos_embed, (3, 6), mode="bicubic")
    torch.testing.assert_close(target.pos_embed, expected)


@pytest.mark.parametrize("name", BUILDERS)
def test_init_cfg_checkpoint_must_match(name, tmp_path):
    weights, path = BUILDERS[name]().state_dict(), tmp_path / "weights.pth"
    torch.save(dict(state_dict={f"backbone.{key}": value for key, value in weights.items()}), path)
    init_cfg = dict(type="Pretrained", checkpoint=str(path))
    with pytest.raises(UserError, match="matches none of its weights"):
        BUILDERS[name](init_cfg=init_cfg).init_weights()
    backbone = BUILDERS[name](init_cfg=dict(init_cfg, prefix="backbone"))
    backbone.init_weights()
    torch.testing.assert_close(backbone.state_dict(), weights)
