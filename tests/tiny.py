"""Helpers for short training runs of the tiny Mamba-CNN."""

import subprocess
import sys
import textwrap
from pathlib import Path

import torch
from mmengine.hooks import Hook

from mmpretrain_mambacnn.apis.config import load_config
from mmpretrain_mambacnn.apis.train import train
from mmpretrain_mambacnn.engine import MambaRunner
from mmpretrain_mambacnn.io.checkpoint import read_checkpoint

REPOSITORY_ROOT = Path(__file__).parents[1]
TINY_CONFIG = str(REPOSITORY_ROOT / "configs" / "mambacnn_synthetic.py")
QUICK_CFG_OPTIONS = {"visualizer.vis_backends": [], "default_hooks.train_accuracy.image_count": 8}


def train_tiny_model(
    data_root, work_dir, cfg_options=None, config=TINY_CONFIG, epochs=3, **options
):
    """Train on the CPU, and return the path of the best checkpoint."""
    cfg_options = {**QUICK_CFG_OPTIONS, **(cfg_options or {})}
    options = dict(epochs=epochs, work_dir=work_dir, data_root=data_root, device="cpu", **options)
    return train(config, cfg_options=cfg_options, **options)


def build_tiny_runner(data_root, work_dir, epochs=3, cfg_options=None, **options):
    """Return a runner for ``TINY_CONFIG`` that has not started training."""
    cfg_options = {**QUICK_CFG_OPTIONS, "train_cfg.max_epochs": epochs, **(cfg_options or {})}
    options = dict(data_root=data_root, work_dir=work_dir, device="cpu", **options)
    return MambaRunner.from_cfg(load_config(TINY_CONFIG, cfg_options=cfg_options, **options))


class InterruptHook(Hook):
    """Raise ``KeyboardInterrupt`` after the second step of the zero-based ``epoch``."""

    def __init__(self, epoch):
        self.epoch = epoch

    def after_train_iter(self, runner, batch_idx, **_):
        if (runner.epoch, batch_idx) == (self.epoch, 1):
            raise KeyboardInterrupt


def assert_same_weights(actual_path, expected_path):
    """Assert that two checkpoints hold bit-identical weights."""
    actual, expected = (read_checkpoint(p)["state_dict"] for p in (actual_path, expected_path))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def run_python(*arguments, **options):
    """Run Python in a subprocess, assert exit status 0, and return its standard output."""
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-4000:]
    return process.stdout


class RecordingHook(Hook):
    """Record the settings in force at each step, and the parameters before each epoch."""

    def __init__(self):
        self.steps, self.parameters = [], []

    def before_train_epoch(self, runner):
        self.parameters.append({n: p.detach().clone() for n, p in runner.model.named_parameters()})

    def after_train_iter(self, runner, outputs, data_batch, **_):
        names = {parameter: name for name, parameter in runner.model.named_parameters()}
        groups = {
            names[parameter]: group
            for group in runner.optim_wrapper.optimizer.param_groups
            for parameter in group["params"]
        }
        augments = runner.model.data_preprocessor.batch_augments
        self.steps.append(
            dict(
                epoch=runner.epoch,
                loss_value=outputs["loss"].item(),
                logged_lr=runner.message_hub.get_scalar("train/lr").current(),
                lr={name: group["lr"] for name, group in groups.items()},
                decay={name: group["weight_decay"] for name, group in groups.items()},
                loss=runner.model.head.loss_module,
                augment=augments and augments.augments[0],
                has_soft_labels="gt_score" in data_batch["data_samples"][0],
                input_shape=tuple(data_batch["inputs"][0].shape),
            )
        )

    def select_steps(self, *epochs):
        return [step for step in self.steps if step["epoch"] in epochs]

    def list_values(self, key):
        return [step[key] for step in self.steps]


def record_training(runner):
    """Train with `runner`, and return its `RecordingHook`."""
    runner.register_hook(hook := RecordingHook())
    runner.train()
    hook.runner = runner
    return hook


def write_config(directory, source, base=TINY_CONFIG):
    """Write a config file of `source` that inherits from `base`, and return its path."""
    path = directory / "user_config.py"
    path.write_text(f"_base_ = {str(base)!r}\n{textwrap.dedent(source)}\n")
    return path
