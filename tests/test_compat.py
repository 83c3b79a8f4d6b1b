"""The patches in `compat.py`. Those for mmpretrain's tools are tested in `cli/test_tools.py`."""

import mmcv
import numpy as np
import pytest
from mmpretrain.datasets.transforms import ColorJitter
from mmpretrain.utils import dependency
from tiny import REPOSITORY_ROOT

from mmpretrain_mambacnn import compat


def test_hue_shifts_in_both_directions():
    red = np.full((2, 2, 3), (0, 0, 255), np.uint8)
    assert mmcv.adjust_hue(red, 1 / 3)[0, 0].argmax() == 1
    assert mmcv.adjust_hue(red, -1 / 3)[0, 0].argmax() == 0
    assert ColorJitter(hue=(-0.4, -0.3))(dict(img=red))["img"][0, 0].argmax() == 0


@pytest.mark.parametrize(("version", "is_enabled"), [("4.57.0", True), ("5.0.0", False)])
def test_multimodal_models_need_transformers_4(version, is_enabled, tmp_path, monkeypatch):
    metadata = tmp_path / f"transformers-{version}.dist-info" / "METADATA"
    metadata.parent.mkdir()
    metadata.write_text(f"Metadata-Version: 2.1\nName: transformers\nVersion: {version}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(dependency, "WITH_MULTIMODAL", True)
    compat._import_mmpretrain_models()
    assert dependency.WITH_MULTIMODAL is is_enabled


def test_configs_inherit_from_no_other_package():
    # `_base_ = "mmpretrain::..."` needs pkg_resources, which setuptools has removed.
    paths = (REPOSITORY_ROOT / "configs").rglob("*.py")
    assert not [path for path in paths if "::" in path.read_text(encoding="utf-8")]
