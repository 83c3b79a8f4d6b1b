import numpy as np
import pytest
import torch
from mmpretrain.registry import MODELS
from mmpretrain.structures import DataSample

from mmpretrain_mambacnn.data.synthetic.leaves import draw_leaf
from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.models import AttentionPoolClsHead, CalibratedClsHead, PixelClassifier
from mmpretrain_mambacnn.models.outputs import UNCERTAINTY_REASONS
from mmpretrain_mambacnn.models.region_classifier import RegionFeatures

CLASSES = ["septoria_leaf_spot", "healthy", "bacterial_spot"]


def build_head(**options):
    torch.manual_seed(0)
    return AttentionPoolClsHead(3, 8, 16, class_names=CLASSES, unknown_output=True, **options)


def create_samples(labels):
    return [DataSample().set_gt_label(int(label)) for label in labels]


def draw_token_maps(labels, side=4):
    """Return noise in which a diseased image has one marked token, at row 1 and column 2."""
    maps = 0.3 * torch.randn(len(labels), 8, side, side)
    maps[torch.arange(len(labels)), labels, 1, 2] += 4 * (labels != 1)
    return maps


def test_trained_head_finds_one_token_among_144():
    head = build_head(bag_size=8, token_drop_rate=0)
    optimizer, labels = torch.optim.AdamW(head.parameters(), 0.02), torch.arange(24) % 3
    for _ in range(80):
        optimizer.zero_grad()
        sum(head.loss((draw_token_maps(labels),), create_samples(labels)).values()).backward()
        optimizer.step()
    output = head.eval().compute_output((draw_token_maps(labels, side=12),))
    assert output.probabilities.argmax(1).tolist() == labels.tolist()
    assert not output.uncertain.any()
    torch.testing.assert_close(output.evidence_box[0], torch.tensor([2, 1, 3, 2]) / 12)
    assert output.evidence_box[1].tolist() == [0, 0, 1, 1]
    assert output.score_map[0, 1, 2] > 0.9
    assert output.score_map[labels == 1].max() < 0.05


def test_bag_loss_equals_loss_on_concatenated_tokens():
    head, labels = build_head(bag_size=1).eval(), torch.tensor([0, 1])
    maps = torch.randn(2, 8, 3, 3)
    logits = head((torch.cat([maps, maps[[1, 1]]], 2),))
    expected = 0.5 * torch.nn.functional.cross_entropy(logits, labels)
    torch.testing.assert_close(head.loss((maps,), create_samples(labels))["bag_loss0"], expected)


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        ([0.7, 0.1, 0.1, 0.1], "none"),
        ([0.4, 0.45, 0.1, 0.05], "low_confidence"),
        ([0.45, 0.1, 0.4, 0.05], "similar_conditions"),
        ([0.2, 0.05, 0.05, 0.7], "unknown_condition"),
    ],
)
def test_reason_and_undivided_unknown_probability(outputs, expected):
    head, maps = build_head(threshold=0.6).eval(), (torch.randn(1, 8, 2, 2),)
    head.fc.weight.data.zero_()
    head.fc.bias.data = torch.tensor(outputs).log()
    assert UNCERTAINTY_REASONS[head.compute_output(maps).reason] == expected
    (sample,) = head.predict(maps)
    assert sample.uncertain == (expected != "none")
    torch.testing.assert_close(sample.pred_score, torch.tensor(outputs[:3]))


def test_pooled_input_raises_user_error():
    with pytest.raises(UserError, match="Remove the neck"):
        build_head()((torch.zeros(2, 8),))


def test_uncalibrated_two_class_head_can_abstain():
    head = CalibratedClsHead(num_classes=2, in_channels=2)
    head.fc.weight.data, head.fc.bias.data = torch.eye(2), torch.zeros(2)
    logits = torch.tensor([[0.6, 0.4], [0.9, 0.1]]).log()
    assert head.compute_output((logits,)).uncertain.tolist() == [True, False]


@pytest.mark.parametrize(("rehearse", "expected"), [(False, [3, 1]), (True, [1, 2])])
def test_memory_keeps_recent_features_unless_rehearsing(rehearse, expected):
    head = MODELS.build(
        dict(type="FieldClsHead", num_classes=2, in_channels=1, memory_size=2, rehearse=rehearse)
    )
    head.loss((torch.tensor([[1.0], [2.0]]),), create_samples([0, 0]))
    head.loss((torch.tensor([[3.0], [4.0]]),), create_samples([0, 1]))
    assert head.memory[..., 0].tolist() == [expected, [4, 0]]


def build_region_model(**options):
    torch.manual_seed(0)
    config = dict(
        type="RegionClassifier",
        img_size=32,
        backbone=dict(type="TimmFeatures", model_name="test_vit", pretrained=False, img_size=32),
        head=dict(type="AttentionPoolClsHead", num_classes=3, in_channels=64, threshold=0.0),
        data_preprocessor=dict(mean=[120] * 3, std=[60] * 3, to_rgb=True),
    )
    return MODELS.build(dict(config, **options)).eval()


@torch.no_grad()
def test_only_wide_frames_use_tiles_in_frame_layout():
    model, frames = build_region_model(), torch.randn(2, 3, 96, 96)
    overviews = model.backbone(torch.nn.functional.avg_pool2d(frames, 3))
    scores = model.head.compute_wide_logits(overviews).sigmoid()
    model.wide_threshold, wide, close = float(scores.mean()), scores.argmax(), scores.argmin()
    (features,) = model.extract_feat(frames)
    top_right = model.backbone(frames[wide, None, :, :32, 64:])[0][0]
    torch.testing.assert_close(features[wide, :, :2, 4:], top_right, atol=1e-4, rtol=0)
    torch.testing.assert_close(model.head((features,))[close], model.head(overviews)[close])


@torch.no_grad()
def test_grayscale_sepia_and_blank_images_are_unfamiliar():
    leaf = draw_leaf("early_blight", np.random.default_rng(0))
    gray = leaf.mean(2, keepdims=True)
    images = np.stack([leaf, gray * [1, 1, 1], gray * [1, 0.89, 0.69], 0 * leaf]).astype(np.uint8)
    output = PixelClassifier(build_region_model(), 96)(torch.from_numpy(images))
    assert [UNCERTAINTY_REASONS[index] for index in output.reason] == [
        "none",
        *["unfamiliar_image"] * 3,
    ]


def test_logits_are_the_weighted_mean_of_separately_trained_branches():
    torch.manual_seed(0)
    head = AttentionPoolClsHead(3, (8, 5), 4, branch_weights=(3, 1)).eval()
    maps, labels = (torch.randn(2, 8, 4, 4), torch.randn(2, 5, 2, 2)), torch.tensor([0, 2])
    pooled, weight, bias = head.pre_logits(maps), head.fc.weight, head.fc.bias
    first = pooled[:, :4] @ weight[:, :4].T / 0.75 + bias
    second = pooled[:, 4:] @ weight[:, 4:].T / 0.25 + bias
    torch.testing.assert_close(head(maps), 0.75 * first + 0.25 * second)
    expected = sum(torch.nn.functional.cross_entropy(item, labels) for item in (first, second)) / 2
    torch.testing.assert_close(head.loss(maps, create_samples(labels))["loss"], expected)


@torch.no_grad()
def test_bias_and_scale_apply_only_to_tiled_frames():
    head = build_head(tiled_healthy_bias=1.5, tiled_logit_scale=2).eval()
    features = torch.randn(2, 8, 3, 3)
    regions = RegionFeatures([features])
    regions.is_tiled = torch.tensor([True, False])
    expected = head((features,)) + torch.tensor([[0, 1.5, 0, 0], [0, 0, 0, 0]])
    expected[0] *= 2
    torch.testing.assert_close(head(regions), expected)
    actual = head.compute_output(regions).probabilities
    torch.testing.assert_close(actual, expected.softmax(1)[:, :3])
