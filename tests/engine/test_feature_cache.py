import torch
from torch import nn

from mmpretrain_mambacnn.engine.hooks.feature_cache import FeatureCache


class CountingBackbone(nn.Conv2d):
    image_count = 0

    def forward(self, images):
        self.image_count += len(images)
        return super().forward(images), images.mean(1)


def build_frozen_backbone():
    torch.manual_seed(0)
    return CountingBackbone(3, 4, 1).requires_grad_(False).eval()


def test_each_image_is_computed_once_across_runs(tmp_path):
    backbone, images = build_frozen_backbone(), torch.randn(3, 3, 4, 4)
    for indices in ([0, 1, 0], [2, 1, 0]):
        actual = FeatureCache(backbone, tmp_path, 2**20)(images[indices])
        expected = build_frozen_backbone()(images[indices])
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)
    assert backbone.image_count == 3


def test_changed_weights_invalidate_features(tmp_path):
    backbone, images = build_frozen_backbone(), torch.randn(2, 3, 4, 4)
    cache = FeatureCache(backbone, tmp_path, 2**20)
    before = cache(images)[0]
    backbone.requires_grad_(True).bias.data += 1
    assert cache(images)[0].requires_grad
    backbone.requires_grad_(False)
    torch.testing.assert_close(cache(images)[0], before + 1, rtol=0, atol=0.01)


def test_directory_stays_within_capacity(tmp_path):
    cache, images = FeatureCache(build_frozen_backbone(), tmp_path, 1000), torch.randn(9, 3, 4, 4)
    torch.testing.assert_close(cache(images), cache(images))
    assert 0 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 1000
