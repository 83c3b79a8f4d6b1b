"""Whole runs on CUDA. The scan kernel is tested with the other backends."""

import pytest
import torch
from tiny import QUICK_CFG_OPTIONS, TINY_CONFIG, run_python

from mmpretrain_mambacnn import apis
from mmpretrain_mambacnn.io.history import read_history

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"),
]


def read_losses(work_dir):
    return [epoch["train/loss"] for epoch in read_history(work_dir)]


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_triton_run_matches_the_reference_loss_curve(dataset_directory, tmp_path, precision):
    options = dict(data_root=dataset_directory, cfg_options=QUICK_CFG_OPTIONS, device="cuda")
    expected, actual = (
        apis.train_model(TINY_CONFIG, epochs=3, work_dir=tmp_path / name, **runtime, **options)
        for name, runtime in [
            ("reference", dict(backend="reference", precision="fp32")),
            ("default", dict(precision=precision)),
        ]
    )
    assert read_losses(actual.parent) == pytest.approx(read_losses(expected.parent), rel=0.03)
    log = next(actual.parent.glob("*/*.log")).read_text()
    assert f"precision {precision}, scan backend triton" in log
    metrics = apis.test_model(actual.parent, robustness=["blur"], precision=precision)
    assert sum(map(sum, metrics["blur/confusion_matrix"])) == 10


@pytest.mark.filterwarnings("ignore:These weights")
def test_predictions_match_the_cpu(dataset_directory, finished_work_dir):
    gpu, cpu = (
        apis.predict_images(dataset_directory, apis.Predictor(finished_work_dir, device))
        for device in ("cuda", "cpu")
    )
    for actual, expected in zip(gpu, cpu, strict=True):
        assert actual.probabilities == pytest.approx(expected.probabilities, abs=2e-3)


def test_torchrun_trains_through_nccl(dataset_directory, tmp_path):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = ["-m", "mmpretrain_mambacnn", "train", TINY_CONFIG, "--launcher", "pytorch"]
    options = ["--data-root", dataset_directory, "--work-dir", tmp_path, "--epochs", 3]
    assert "Device cuda:0" in run_python(*launcher, *command, *options)
    assert len(read_losses(tmp_path)) == 3
