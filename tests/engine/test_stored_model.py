"""Following a run's stored settings."""

import shutil
import subprocess
from pathlib import Path

import pytest
from mmengine.config import Config
from tiny import REPOSITORY_ROOT, TINY_CONFIG

from mmpretrain_mambacnn import zoo
from mmpretrain_mambacnn.engine import stored_model as stored_model_module
from mmpretrain_mambacnn.engine.stored_model import (
    apply_stored_config,
    get_model_config,
    read_run_config,
    validate_model_config,
)
from mmpretrain_mambacnn.errors import UserError


@pytest.fixture
def stored_model():
    """A model config that the packaged one has changed from, by one value and one added key."""
    model = Config.fromfile(TINY_CONFIG).to_dict()["model"]
    model["backbone"]["mamba"]["discretization"] = "euler"
    del model["backbone"]["mamba"]["bidirectional"]
    return model


def write_user_config(directory, text):
    path = directory / "mine.py"
    path.write_text(f"_base_ = {TINY_CONFIG!r}\n{text}")
    return Config.fromfile(path)


@pytest.mark.parametrize("run_name", ["mambacnn_synthetic", "mine"])
def test_unchanged_settings_follow_the_run(run_name, stored_model, tmp_path):
    cfg = write_user_config(tmp_path, "train_cfg = dict(max_epochs=7)")
    stored = dict(model=stored_model, train_cfg=dict(max_epochs=3), auto_scale_lr=None)
    followed = apply_stored_config(cfg, stored, run_name)
    assert followed.model == stored_model
    assert followed.train_cfg == dict(max_epochs=7)
    assert followed.auto_scale_lr is None


def test_setting_in_user_config_is_kept_and_rejected(stored_model, tmp_path):
    cfg = write_user_config(tmp_path, "model = dict(neck=dict(attention=False))")
    followed = apply_stored_config(cfg, dict(model=stored_model), "mambacnn_synthetic")
    assert followed.model.backbone == stored_model["backbone"]
    checkpoint = dict(meta=dict(model={**get_model_config(cfg), **stored_model}))
    with pytest.raises(UserError, match=r"model\.neck\.attention"):
        validate_model_config(followed, checkpoint, "a.pth")


@pytest.mark.parametrize("hooks", [[dict(type="os.mkdir")], [[dict(type="os.mkdir")]]])
def test_unregistered_stored_type_is_rejected(hooks):
    with pytest.raises(UserError, match="not built from a checkpoint"):
        apply_stored_config(Config.fromfile(TINY_CONFIG), dict(custom_hooks=hooks), None)


def test_run_config_is_parsed_without_execution(tmp_path):
    expected = dict(a=dict(b=[dict(c=(1, -2.5))], d={"e.f": None}), g="it's")
    code = f"\nh = open({str(tmp_path / 'ran')!r}, 'w')\n"
    (tmp_path / "run_config.py").write_text(Config(expected).pretty_text + code)
    with pytest.warns(UserWarning, match="does not assign a literal"):
        assert read_run_config(tmp_path / "run_config.py") == expected
    assert not (tmp_path / "ran").exists()


def test_config_added_to_a_checkout_is_not_packaged(tmp_path, monkeypatch):
    shutil.copytree(REPOSITORY_ROOT / "configs", tmp_path / "configs")
    for module in (zoo, stored_model_module):
        monkeypatch.setattr(module, "ROOT", tmp_path)
    path = tmp_path / "configs" / "mine.py"
    path.write_text("_base_ = 'mambacnn_tomato.py'\ntrain_cfg = dict(max_epochs=7)")
    stored = dict(train_cfg=dict(max_epochs=3))
    assert apply_stored_config(Config.fromfile(path), stored, "mine").train_cfg.max_epochs == 7


@pytest.mark.skipif(not (REPOSITORY_ROOT / ".git").exists(), reason="needs a git checkout")
def test_packaged_txt_lists_every_committed_config():
    output = subprocess.check_output(["git", "ls-files", "configs/*.py"], cwd=REPOSITORY_ROOT)
    names = {
        Path(line).stem for line in output.decode().split() if "_base_" not in Path(line).parts
    }
    assert names == zoo.list_packaged_configs().keys()
