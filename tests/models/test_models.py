import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from mambapy.mamba import MambaBlock, MambaConfig
from mmengine.config import Config
from mmpretrain import get_model
from mmpretrain.registry import MODELS
from mmpretrain.structures import DataSample
from tiny import REPOSITORY_ROOT, TINY_CONFIG

from mmpretrain_mambacnn.apis.config import load_config
from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.evaluation.cost import count_cost
from mmpretrain_mambacnn.models import (
    DynamicFusion,
    MambaMix,
    MambaMixer,
    SoftmaxFocalLoss,
    TimmFeatures,
    VisionMamba,
)
from mmpretrain_mambacnn.ops import use_backend


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def paper_model():
    return get_model(str(REPOSITORY_ROOT / "configs" / "mambacnn_tomato.py"))


@torch.no_grad()
def test_shapes_are_those_of_equations_6_and_7(paper_model):
    cnn, mamba = paper_model.backbone(torch.randn(1, 3, 224, 224))
    assert (cnn.shape, mamba.shape) == ((1, 1280, 7, 7), (1, 256, 14, 14))
    for size in [(160, 160), (97, 250), (15, 33)]:
        assert paper_model(torch.randn(2, 3, *size)).shape == (2, 5)


@pytest.mark.parametrize(
    ("name", "gate_scale", "drop_rate"),
    [
        ("mambacnn_tomato", 1536**-0.5, 0.3),
        ("mambacnn_tomato_unscaled_gate", 1, 0),
        ("mambacnn_tomato_euler", 1, 0),
    ],
)
def test_config_sets_the_gate_scale_and_the_drop_rate(name, gate_scale, drop_rate):
    neck = MODELS.build(dict(load_config(name).model.neck, attention=False))
    cnn, mamba = torch.rand(2000, 1280), torch.rand(2000, 256)
    maps = cnn[..., None, None], mamba[..., None, None]
    expected = (neck.gate(torch.cat([cnn, mamba], 1)) * gate_scale).softmax(1)
    torch.testing.assert_close(neck.eval()(maps).branch_weights, expected)
    is_changed = (neck(maps)[0] != neck.train()(maps)[0]).any(1)
    assert is_changed.float().mean().item() == pytest.approx(drop_rate, abs=0.04)


def test_cost_includes_the_scan(paper_model):
    with use_backend("reference"):
        cost = count_cost(paper_model)
    tokens, inner_dims = 196, 512
    per_direction = inner_dims * (4 + 48 + 16) + inner_dims * (4 * 16 + 1)
    mamba = tokens * (768 * 256 + 3 * (3 * 256 * inner_dims + 9 * 256 + 2 * per_direction))
    assert count_cost(paper_model.backbone.mamba)["macs"] == mamba
    assert cost["macs"] - mamba == pytest.approx(385e6, rel=0.01)  # EfficientNet-B0.


def test_unidirectional_mixer_matches_mambapy():
    mixer = MambaMixer(32, bidirectional=False, discretization="euler")
    reference = MambaBlock(MambaConfig(d_model=32, n_layers=1))
    mixer.load_state_dict(reference.state_dict())
    tokens = torch.randn(2, 45, 32)
    actual, expected = mixer(tokens), reference(tokens)
    torch.testing.assert_close(actual, expected)
    (actual.square().sum() + expected.square().sum()).backward()
    for name, parameter in reference.named_parameters():
        error = mixer.get_parameter(name).grad - parameter.grad
        assert error.norm() <= 1e-4 * parameter.grad.norm(), name


def test_the_second_direction_is_the_first_on_flipped_tokens():
    both, tokens = MambaMixer(32), torch.randn(2, 11, 32)
    weights, outputs = both.state_dict(), []
    backward = {name.replace("_b", ""): value for name, value in weights.items() if "_b" in name}
    for direction_weights, order in (({}, tokens), (backward, tokens.flip(1))):
        unidirectional = MambaMixer(32, bidirectional=False)
        unidirectional.load_state_dict({**weights, **direction_weights}, strict=False)
        outputs.append(unidirectional(order))
    torch.testing.assert_close(both(tokens), (outputs[0] + outputs[1].flip(1)) / 2)


def test_generic_initialization_keeps_the_step_sizes():
    model = VisionMamba("tiny", init_cfg=dict(type="TruncNormal", layer="Linear", std=0.02, bias=0))
    model.init_weights()
    steps = F.softplus(model.layers[0].mixer.dt_proj.bias)
    assert 0.999e-3 <= steps.min() <= steps.max() <= 0.1001
    assert model.layers[0].mixer.in_proj.weight.std() < 0.03


def test_fusion_follows_equations_8_to_10():
    neck = DynamicFusion((6, 4), 5, attention=False)
    maps = torch.randn(3, 6, 2, 2), torch.randn(3, 4, 5, 5)
    cnn, mamba = (x.mean((2, 3)) for x in maps)
    both = torch.cat([cnn, mamba], 1)
    alpha, beta = neck.gate(both).softmax(1).split(1, 1)
    expected = alpha * neck.project[0](cnn) + beta * neck.project[1](mamba) + neck.mlp(both)
    torch.testing.assert_close(neck(maps), (expected,))
    torch.testing.assert_close(neck.branch_weights, torch.cat([alpha, beta], 1))


@pytest.mark.parametrize("mode", ["dynamic", "algorithm1", "concat"])
def test_each_fusion_mode_trains_every_parameter_under_a_stock_head(mode):
    head = dict(_delete_=True, type="LinearClsHead", num_classes=5, in_channels=64)
    model = get_model(TINY_CONFIG, neck=dict(mode=mode), head=head).train()
    samples = [DataSample().set_gt_label(label) for label in (1, 3)]
    model(torch.randn(2, 3, 70, 90), samples, mode="loss")["loss"].backward()
    assert [name for name, p in model.named_parameters() if p.grad is None] == []


def test_focal_loss():
    logits, soft = torch.randn(7, 5), torch.rand(7, 5).softmax(1)
    torch.testing.assert_close(SoftmaxFocalLoss(0)(logits, soft), F.cross_entropy(logits, soft))
    loss = SoftmaxFocalLoss(2)(torch.tensor([[0.75, 0.25]]).log(), torch.tensor([1]))
    assert loss.item() == pytest.approx(0.75**2 * np.log(4))
    certain = torch.tensor([[200.0, 0.0]], requires_grad=True)
    SoftmaxFocalLoss(0.5)(certain, torch.tensor([0])).backward()
    assert certain.grad.isfinite().all()


def test_mambamix_mixes_images_and_labels_with_the_same_ratio():
    images, labels = MambaMix(alpha=1)(torch.eye(6).view(6, 1, 1, 6), torch.eye(6))
    torch.testing.assert_close(images.view(6, 6), labels)
    torch.testing.assert_close(labels.sum(1), torch.ones(6))


def test_pretrained_weights_load_from_a_file_with_their_own_normalization(tmp_path):
    pretrained_model = timm.create_model("test_efficientnet_gn").eval()
    assert pretrained_model.pretrained_cfg["mean"] == (0.5, 0.5, 0.5)
    torch.save(pretrained_model.state_dict(), tmp_path / "weights.pth")
    backbone = TimmFeatures("test_efficientnet_gn", str(tmp_path / "weights.pth")).eval()
    backbone.init_weights()
    pixels = torch.rand(1, 3, 64, 64)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    expected = pretrained_model.forward_features(2 * pixels - 1)
    torch.testing.assert_close(backbone((pixels - mean) / std)[0], expected, atol=1e-4, rtol=1e-4)


def test_missing_pretrained_weights_raise_an_error(tmp_path):
    with pytest.raises(UserError, match="can't be loaded"):
        TimmFeatures("test_efficientnet", str(tmp_path / "absent.pth")).init_weights()


def test_frozen_stages_are_not_trained():
    backbone = TimmFeatures("test_efficientnet", False, frozen_stages=1).train()
    model = backbone.model
    assert not model.bn1.training
    assert not model.blocks[0][0].bn1.weight.requires_grad
    assert model.blocks[1][0].bn1.training
    assert model.blocks[1][0].bn1.weight.requires_grad


@pytest.mark.parametrize(
    ("cnn", "channels"),
    [
        (dict(type="ResNet", depth=18), 512),
        (dict(type="TimmFeatures", model_name="test_vit", img_size=64), 64),
        (dict(type="VisionTransformer", arch="deit-tiny", img_size=64), 192),
    ],
)
def test_any_backbone_can_be_the_cnn_branch(cnn, channels):
    def build_model(**overrides):
        return get_model(TINY_CONFIG, backbone=dict(cnn=dict(cnn, _delete_=True)), **overrides)

    with pytest.raises(UserError, match=rf"in_channels to \({channels}, 32\)"):
        build_model()(torch.randn(1, 3, 64, 64))
    model = build_model(neck=dict(in_channels=(channels, 32)))
    assert model(torch.randn(1, 3, 64, 64)).shape == (1, 5)


def test_the_docs_example_builds_a_custom_backbone(tmp_path, monkeypatch):
    page = (
        (REPOSITORY_ROOT / "docs" / "models.md").read_text("utf-8").split("## Your own backbone")[1]
    )
    module, config = (block.split("```")[0] for block in page.split("```python\n")[1:3])
    (tmp_path / "my_backbone.py").write_text(module)
    (tmp_path / "my_config.py").write_text(
        config.replace("configs/", f"{REPOSITORY_ROOT.as_posix()}/configs/")
    )
    monkeypatch.syspath_prepend(tmp_path)
    model = get_model(Config.fromfile(tmp_path / "my_config.py"))
    assert isinstance(model.backbone.cnn, MODELS.get("MyBackbone"))
    assert model(torch.randn(1, 3, 64, 64)).shape == (1, 5)
