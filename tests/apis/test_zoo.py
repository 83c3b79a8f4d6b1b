import runpy

import numpy as np
import pytest
import torch
import yaml
from mmpretrain import get_model, list_models
from tiny import REPOSITORY_ROOT

from mmpretrain_mambacnn import zoo
from mmpretrain_mambacnn.apis.config import load_config
from mmpretrain_mambacnn.data.dedup.leakage import _ROW_DTYPE
from mmpretrain_mambacnn.data.splitting.split_list import read_split_list
from mmpretrain_mambacnn.io.checkpoint import read_checkpoint
from mmpretrain_mambacnn.reporting.trials import ZOO_TRIALS

CONFIGS = sorted(
    p.stem for p in (REPOSITORY_ROOT / "configs").rglob("*.py") if "_base_" not in p.parts
)


@pytest.mark.parametrize("name", CONFIGS)
def test_every_config_builds_a_working_model(name):
    cfg = load_config(name)
    if name == "vit_base_tomato":
        cfg.model.backbone.update(depth=1, img_size=64)
    with torch.no_grad():
        logits = get_model(cfg)(torch.zeros(1, 3, 64, 64))
    assert logits.shape == (
        1,
        cfg.model.head.num_classes + cfg.model.head.get("unknown_output", False),
    )


def test_baselines_differ_from_the_paper_config_only_in_their_model():
    def get_other_settings(name):
        return {k: v for k, v in load_config(name).items() if k not in ("model", "work_dir")}

    assert (
        get_other_settings("resnet50_tomato")
        == get_other_settings("efficientnet_b0_tomato")
        == get_other_settings("mambacnn_tomato")
    )
    assert {trial.config for trial in ZOO_TRIALS} <= set(CONFIGS)


def test_mmpretrain_lists_each_zoo_model_once():
    zoo.register_models()
    metafile = yaml.safe_load((REPOSITORY_ROOT / "configs" / "metafile.yml").read_text())
    actual = list_models("*-tomato*", task="Image Classification")
    assert sorted(actual) == sorted(model["Name"] for model in metafile["Models"])


@pytest.mark.parametrize("name", [name for name in zoo.list_weights() if "plantvillage" in name])
def test_lab_weights_load_and_were_trained_on_the_listed_training_images(name):
    checkpoint = read_checkpoint(zoo.find_checkpoint(name))
    stored = checkpoint["state_dict"]["head.fc.weight"]
    assert stored.dtype == torch.float16
    assert torch.equal(get_model(name, pretrained=True).head.fc.weight, stored.float())
    (run,) = checkpoint["meta"]["trained_on"]["runs"]
    actual = np.frombuffer(run["images"], _ROW_DTYPE)["content_hash"]
    entries = read_split_list("plantvillage-tomato5").select("train")
    expected = np.array([bytes.fromhex(entry.content_hash[:12]) for entry in entries], actual.dtype)
    assert set(actual) == set(expected)


def test_docs_tables_and_metafile_match_the_results():
    tool = runpy.run_path(str(REPOSITORY_ROOT / "tools" / "zoo_tables.py"))
    for path, expected in tool["generate_files"]().items():
        assert path.read_text("utf-8") == expected, "run tools/zoo_tables.py"


def test_tables_accept_a_summary_without_paired_results(monkeypatch):
    tool = runpy.run_path(str(REPOSITORY_ROOT / "tools" / "zoo_tables.py"))
    summary = tool["read_main_run"]()
    del summary["zeroed_branches"], summary["comparisons"]
    monkeypatch.setitem(tool["generate_files"].__globals__, "read_main_run", lambda: summary)
    assert tool["build_fusion_table"]().endswith("|  |  |")
    assert tool["build_paired_table"]().startswith("Not measured")
