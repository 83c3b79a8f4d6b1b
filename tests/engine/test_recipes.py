"""Each recipe of docs/recipes.md has its documented effect on a run of the tiny model."""

import re
import shutil

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import REPOSITORY_ROOT, record_training, write_config

from mmpretrain_mambacnn.apis.config import load_config
from mmpretrain_mambacnn.data.synthetic.leaves import write_synthetic_leaves
from mmpretrain_mambacnn.engine import MambaRunner
from mmpretrain_mambacnn.io.checkpoint import read_checkpoint
from mmpretrain_mambacnn.io.history import read_history

pytestmark = pytest.mark.slow

PAGE = (REPOSITORY_ROOT / "docs" / "recipes.md").read_text("utf-8")
RECIPES = dict(re.findall(r"^## ([^\n]+)\n.*?```python\n_base_[^\n]+\n(.*?)```", PAGE, re.M | re.S))
STEM = "backbone.cnn.model.conv_stem.weight"


@pytest.fixture
def train_recipe(dataset_directory, tmp_path):
    def train(heading, epochs=3, cfg_options=None, data_root=dataset_directory):
        cfg = load_config(
            write_config(tmp_path, RECIPES[heading]),
            data_root=data_root,
            work_dir=tmp_path,
            device="cpu",
            cfg_options={"train_cfg.max_epochs": epochs, **(cfg_options or {})},
        )
        return record_training(MambaRunner.from_cfg(cfg))

    return train


def test_lr_recipe_scales_every_phase(train_recipe):
    rates = train_recipe("Change the learning rate").list_values("logged_lr")
    assert rates[::5] == pytest.approx([1e-4 / 3, 1e-4, 1e-4 / 30])


def test_schedule_recipe_sets_every_group(train_recipe):
    steps = train_recipe("Use your own schedule", epochs=2).steps
    assert [set(step["lr"].values()) for step in steps[::5]] == [{1e-3}, {5e-4}]


def test_class_weight_recipe_applies_in_every_phase(train_recipe):
    logits, labels = torch.zeros(1, 5), torch.arange(5)
    for loss in train_recipe("Weight classes").list_values("loss")[::5]:
        values = torch.stack([loss(logits, label[None]) for label in labels])
        weights = torch.tensor([1.0, 3.0, 1.0, 2.0, 1.0])
        smoothing = getattr(loss, "label_smooth_val", 0)
        expected = (1 - smoothing) * weights + smoothing * weights.mean()
        torch.testing.assert_close(values / values[0], expected / expected[0])


def test_oversampling_recipe_repeats_images(train_recipe):
    assert len(train_recipe("Oversample rare classes", 1).runner.train_dataloader.dataset) == 70


def test_cutmix_recipe_replaces_mambamix(train_recipe):
    assert type(train_recipe("Use CutMix", 1).steps[0]["augment"]).__name__ == "CutMix"


def test_ema_recipe_saves_the_average(train_recipe, tmp_path):
    recording = train_recipe("Average the weights", epochs=1)
    initial, final = recording.parameters[0][STEM], recording.runner.model.get_parameter(STEM)
    saved = read_checkpoint(tmp_path / "best.pth")["state_dict"][STEM]
    assert 0 < (saved - initial).norm() < 0.8 * (final - initial).norm()


def test_early_stopping_recipe_stops(train_recipe, tmp_path):
    cfg_options = {"custom_hooks.0.patience": 1, "optim_wrapper.optimizer.lr": 1e-7}
    train_recipe("Stop early", epochs=5, cfg_options=cfg_options)
    assert len(read_history(tmp_path)) == 2


def test_accumulation_recipe_steps_every_fourth_batch(train_recipe):
    cfg_options = {"optim_wrapper.optimizer.type": "AdamW"}  # It counts its steps.
    runner = train_recipe("Accumulate gradients", 2, cfg_options).runner
    state = runner.optim_wrapper.optimizer.state[runner.model.head.fc.weight]
    assert (runner.iter, state["step"]) == (10, 3)


def test_tensorboard_recipe_separates_the_losses(train_recipe, tmp_path):
    train_recipe("Log to TensorBoard", epochs=2)
    events = EventAccumulator(str(next(tmp_path.glob("*/vis_data")))).Reload()
    expected = [record["val/loss"] for record in read_history(tmp_path)]
    assert [event.value for event in events.Scalars("val_loss")] == pytest.approx(expected)
    assert [event.step for event in events.Scalars("loss")] == [5, 10]


def test_backbone_recipe_trains_resnet(train_recipe):
    recording = train_recipe("Swap the backbone", 1, {"model.neck.in_channels": (512, 32)})
    name = "backbone.cnn.model.layer4.1.conv2.weight"
    assert not torch.equal(
        recording.parameters[0][name], recording.runner.model.get_parameter(name)
    )


def test_fine_tuning_recipe_keeps_the_backbone(train_recipe, finished_work_dir, tmp_path):
    other = write_synthetic_leaves(tmp_path / "generated", per_class=10, size=64, seed=1)
    for source, target in dict(healthy="scab", leaf_mold="rust").items():
        shutil.copytree(other / source, tmp_path / "apple" / target)
    cfg_options = dict(load_from=str(finished_work_dir))
    recording = train_recipe("Fine-tune on another crop", 1, cfg_options, tmp_path / "apple")
    initial = read_checkpoint(finished_work_dir / "best.pth")["state_dict"]
    assert torch.equal(recording.parameters[0][STEM], initial[STEM])
    assert read_checkpoint(tmp_path / "best.pth")["meta"]["dataset_meta"]["classes"] == (
        "apple_rust",
        "apple_scab",
    )
