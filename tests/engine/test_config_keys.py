"""Each standard config key takes effect, or stops the run with an error that names it."""

import json
import math
import shutil

import pytest
import torch
from mmengine.hooks import Hook
from tiny import (
    QUICK_CFG_OPTIONS,
    TINY_CONFIG,
    build_tiny_runner,
    record_training,
    train_tiny_model,
    write_config,
)

from mmpretrain_mambacnn.apis import test as testing
from mmpretrain_mambacnn.apis.config import load_config
from mmpretrain_mambacnn.apis.train import train
from mmpretrain_mambacnn.cli import main
from mmpretrain_mambacnn.engine.image_size import set_image_size
from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.io.checkpoint import read_checkpoint
from mmpretrain_mambacnn.io.history import read_history

pytestmark = pytest.mark.slow

HEAD, STEM, BIAS = "head.fc.weight", "backbone.cnn.model.conv_stem.weight", "head.fc.bias"
STEPS_PER_EPOCH = 5


@pytest.fixture(scope="module")
def baseline(dataset_directory, tmp_path_factory):
    return record_training(build_tiny_runner(dataset_directory, tmp_path_factory.mktemp("base")))


def has_scaled_lr(factor):
    return lambda actual, base: (
        actual.list_values("logged_lr")
        == pytest.approx([factor * lr for lr in base.list_values("logged_lr")])
    )


def has_epoch_values(get_value, expected):
    """Return a check of `get_value(step)` at the first step of each epoch."""
    return lambda actual, _: [get_value(s) for s in actual.steps[::STEPS_PER_EPOCH]] == expected


def get_type_name(key):
    return lambda step: step[key] and type(step[key]).__name__


def has_other_first_loss(actual, base):
    return actual.steps[0]["loss_value"] != base.steps[0]["loss_value"]


def has_doubled_loss(actual, base):
    expected = [2 * value for value in base.list_values("loss_value")]
    return actual.list_values("loss_value") == pytest.approx(expected, rel=1e-3)


def has_phases(actual, _):
    return not actual.steps[0]["augment"] and actual.steps[STEPS_PER_EPOCH]["augment"]


WARM_UP_THEN_STEP = [
    dict(type="LinearLR", start_factor=0.1, end=2),
    dict(type="MultiStepLR", milestones=[2], gamma=0.5),
]
SETTINGS = [
    ({"optim_wrapper.optimizer.lr": 3e-3}, has_scaled_lr(10)),
    ({"auto_scale_lr.enable": True}, has_scaled_lr(8 / 32)),
    (
        {"optim_wrapper.optimizer.weight_decay": 0.5},
        has_epoch_values(lambda step: step["decay"][HEAD], [0.1, 0.5, 0.5]),
    ),
    ({"optim_wrapper.optimizer": dict(type="SGD", momentum=0.9)}, has_scaled_lr(1)),
    (
        {"optim_wrapper.paramwise_cfg.custom_keys.backbone": dict(lr_mult=0.1, decay_mult=2.0)},
        lambda actual, _: (
            (actual.steps[5]["lr"][STEM], actual.steps[5]["decay"][STEM])
            == pytest.approx((3e-5, 0.1))
        ),
    ),
    (
        {"optim_wrapper.paramwise_cfg.bias_decay_mult": 1.0},
        has_epoch_values(lambda step: step["decay"][BIAS], [0.01, 0.05, 0.05]),
    ),
    (
        {"optim_wrapper.clip_grad": dict(max_norm=1e-3)},
        lambda actual, _: (
            len(actual.runner.message_hub.get_scalar("train/grad_norm").data[0]) == 15
        ),
    ),
    ({"optim_wrapper.accumulative_counts": 2}, has_phases),
    (
        {"param_scheduler": WARM_UP_THEN_STEP},
        has_epoch_values(lambda step: step["lr"][STEM], pytest.approx([3e-5, 3e-4, 1.5e-4])),
    ),
    (
        {"param_scheduler": dict(type="CosineAnnealingLR", T_max=3, eta_min_ratio=0.0)},
        has_epoch_values(lambda step: step["lr"][STEM], pytest.approx([3e-4, 2.25e-4, 0.75e-4])),
    ),
    ({"model.head.loss": dict(type="CrossEntropyLoss", use_soft=True)}, has_other_first_loss),
    ({"model.train_cfg.augments.alpha": 0.1}, has_phases),
    ({"model.head.loss.gamma": 0.5}, has_other_first_loss),
    (
        {"model.head.loss.type": "CrossEntropyLoss"},
        has_epoch_values(get_type_name("loss"), ["CrossEntropyLoss"] * 2 + ["LabelSmoothLoss"]),
    ),
    ({"model.head.loss.class_weight": [2.0] * 4 + [2.001]}, has_doubled_loss),
    (
        {"model.train_cfg.augments": [dict(type="CutMix", alpha=1.0)]},
        has_epoch_values(get_type_name("augment"), [None, "CutMix", None]),
    ),
    (
        {"custom_hooks": [dict(type="EMAHook", momentum=0.1, priority="ABOVE_NORMAL")]},
        has_phases,
    ),
    (
        {"custom_hooks": [dict(type="EarlyStoppingHook", monitor="loss", min_delta=9, patience=1)]},
        lambda actual, _: actual.runner.epoch == 2,
    ),
    ({"model.train_cfg.augments": []}, has_epoch_values(get_type_name("augment"), [None] * 3)),
    (
        {"param_scheduler": dict(type="ReduceOnPlateauLR", patience=0, threshold=0.9)},
        has_epoch_values(lambda step: step["lr"][STEM], pytest.approx([3e-4, 3e-4, 3e-5])),
    ),
    ({"train_phases": []}, lambda actual, _: set(actual.list_values("logged_lr")) == {3e-4}),
    ({"randomness.seed": 1}, has_other_first_loss),
    ({"train_dataloader.sampler.shuffle": False}, has_other_first_loss),
    ({"train_dataloader.sampler.type": "RepeatAugSampler"}, has_other_first_loss),
    ({"train_dataloader.batch_size": 5}, lambda actual, _: len(actual.steps) == 21),
    ({"train_dataloader.drop_last": True}, lambda actual, _: len(actual.steps) == 12),
    ({"data_preprocessor.std": [1.0, 1.0, 1.0]}, has_other_first_loss),
]


@pytest.mark.parametrize(
    ("cfg_options", "check"), SETTINGS, ids=[next(iter(options)) for options, _ in SETTINGS]
)
def test_standard_key_changes_the_run(dataset_directory, tmp_path, baseline, cfg_options, check):
    actual = record_training(build_tiny_runner(dataset_directory, tmp_path, 3, cfg_options))
    assert check(actual, baseline)
    weights, base_weights = (
        read_checkpoint(f"{run.runner.work_dir}/last.pth")["state_dict"][HEAD]
        for run in (actual, baseline)
    )
    # Only the head's bias differs at first in this case, and Lion takes the gradient's sign.
    is_subtle = "optim_wrapper.paramwise_cfg.bias_decay_mult" in cfg_options
    assert is_subtle or not torch.equal(weights, base_weights)


ITERATIONS = dict(_delete_=True, by_epoch=False, max_iters=4)
INVALID_SETTINGS = [
    ({"optim_wrapper.optimizer.learning_rate": 1}, "optim_wrapper.optimizer.learning_rate"),
    ({"optim_wrapper.lr": 1}, "optim_wrapper.lr"),
    ({"optim_wraper.optimizer.lr": 1}, "optim_wraper"),
    ({"optimizer.lr": 1}, "optim_wrapper.optimizer"),
    ({"lr_config.policy": "step"}, "param_scheduler"),
    ({"optim_wrapper.optimizer.type": "Adamw"}, "Adamw"),
    ({"optim_wrapper.clip_grad.max_nrom": 1}, "clip_grad.max_nrom"),
    ({"optim_wrapper.paramwise_cfg.norm_decay": 0}, "paramwise_cfg.norm_decay"),
    ({"optim_wrapper.paramwise_cfg.custom_keys.bakcbone.lr_mult": 0.1}, "bakcbone"),
    ({"model.head.num_class": 3}, "model.head.num_class"),
    ({"model.head.num_classes": 3}, "model.head.num_classes"),
    ({"model.head.in_channels": 7}, "model.head.in_channels"),
    ({"model.head.cal_acc": True}, "model.head.cal_acc"),
    ({"model.head.loss.class_weight": [1, 2]}, "model.head.loss.class_weight"),
    ({"model.head.loss.gama": 1}, "model.head.loss.gama"),
    ({"model.train_cfg.augments": [dict(type="CutMix", alpha=1)]}, "model.train_cfg.augments"),
    ({"train_phases.2.lr_factr": 1}, "train_phases.2.lr_factr"),
    ({"train_phases.2.loss.smoothing": 1}, "train_phases.2.loss.smoothing"),
    ({"train_cfg.max_epoch": 1}, "train_cfg.max_epoch"),
    ({"train_dataloader.batchsize": 1}, "train_dataloader.batchsize"),
    ({"train_dataloader.dataset.dataroot": "x"}, "train_dataloader.dataset.dataroot"),
    ({"train_dataloader.sampler.type": "InfiniteSampler"}, "train_dataloader.sampler"),
    ({"train_cfg": ITERATIONS, "param_scheduler": dict(type="StepLR")}, "param_scheduler"),
    ({"default_hooks.checkpoint.max_keep": 1}, "default_hooks.checkpoint.max_keep"),
    ({"default_hooks.loger.interval": 1}, "default_hooks.loger"),
    ({"default_hooks.checkpoint.save_best": "top1"}, "top1"),
    ({"custom_hooks": [dict(type="EarlyStoppingHook", monitor="acc")]}, "monitor"),
    ({"runtime.thread": 1}, "runtime.thread"),
    ({"randomness.sed": 1}, "randomness.sed"),
    ({"data_root": "x"}, "train_dataloader.dataset.data_root"),
]


@pytest.mark.parametrize(("cfg_options", "key"), INVALID_SETTINGS, ids=lambda v: str(v)[:40])
def test_invalid_key_is_named_before_first_step(dataset_directory, tmp_path, cfg_options, key):
    class FailOnStepHook(Hook):
        def before_train_iter(self, runner, **_):
            pytest.fail("Training started.")

    def start_training():
        runner = build_tiny_runner(dataset_directory, tmp_path, 3, cfg_options)
        runner.register_hook(FailOnStepHook())
        runner.train()

    with pytest.raises(UserError, match=key):
        start_training()


def test_unused_config_variable_is_rejected(tmp_path):
    with pytest.raises(UserError, match="variable data_root"):
        train(write_config(tmp_path, "data_root = 'mine'"))


@pytest.mark.parametrize(
    "options", [dict(lr=0.1), dict(cfg_options={"optim_wrapper.optimizer.lr": 0.1})]
)
def test_lr_option_is_rejected_with_absolute_phases(tmp_path, options):
    source = "custom_hooks = [dict(type='PhaseSchedulerHook', phases=[dict(name='a', lr=1e-3)])]"
    with pytest.raises(UserError, match="phase a has an absolute lr"):
        train(write_config(tmp_path, source), **options)


def read_scalars(work_dir):
    lines = next(work_dir.glob("*/vis_data/scalars.json")).read_text().splitlines()
    return list(map(json.loads, lines))


def test_flags_set_lr_batch_size_and_image_size(dataset_directory, tmp_path):
    flags = f"--data-root {dataset_directory} --work-dir {tmp_path} --epochs 3 --device cpu"
    flags += " --lr 0.003 --batch-size 12 --img-size 32x48"
    assert main(["train", TINY_CONFIG, *flags.split()]) == 0
    meta, scalars = read_checkpoint(tmp_path / "last.pth")["meta"], read_scalars(tmp_path)
    assert meta["iter"] == 3 * math.ceil(35 / 12)
    assert [row["lr"] for row in scalars if "lr" in row] == pytest.approx([3e-3, 1e-4, 1e-4])
    sizes = [
        meta["test_pipeline"][1]["size"],
        meta["recipe"]["data options"]["pipeline"][1]["size"],
        meta["model"]["backbone"]["mamba"]["img_size"],
    ]
    assert sizes == [(32, 48)] * 3

    # The validation loss is logged unaveraged, and under its own tag.
    history = read_history(tmp_path)
    logged = [row["val_loss"] for row in scalars if "val_loss" in row]
    assert logged == pytest.approx([record["val/loss"] for record in history], abs=1e-9)
    logged = [row["loss"] for row in scalars if "loss" in row]
    assert (len(logged), logged[0]) == (3, pytest.approx(history[0]["train/loss"]))


def test_image_size_scales_stock_transforms_and_transformers():
    cfg = load_config("vit_base_tomato")
    cfg.train_dataloader.dataset.pipeline = [dict(type="RandomResizedCrop", scale=224)]
    cfg.test_dataloader.dataset.pipeline = [
        dict(type="ResizeEdge", scale=256),
        dict(type="CenterCrop", crop_size=224),
    ]
    set_image_size(cfg, (320, 448))
    assert cfg.train_dataloader.dataset.pipeline[0].scale == (320, 448)
    resize, crop = cfg.test_dataloader.dataset.pipeline
    assert (resize.scale, crop.crop_size, cfg.model.backbone.img_size) == (
        512,
        (448, 320),
        (320, 448),
    )


def test_stock_head_norm_and_metrics_train(dataset_directory, tmp_path):
    backbone = dict(type="ResNet", depth=18, base_channels=8, stem_channels=8)
    cfg_options = {
        "model.backbone": dict(backbone, norm_cfg=dict(type="SyncBN"), _delete_=True),
        "model.neck": dict(type="GlobalAveragePooling", _delete_=True),
        "model.head.type": "LinearClsHead",
        "val_evaluator": dict(type="SingleLabelMetric"),
        "test_evaluator": dict(type="Accuracy"),
        "train_cfg.val_interval": 2,
    }
    best = train_tiny_model(dataset_directory, tmp_path, cfg_options)
    assert list(testing.test(best)) == ["accuracy/top1"]
    validated = ["val/single-label/precision" in record for record in read_history(tmp_path)]
    assert validated == [False, True, True]


def count_tested_images(config, checkpoint, **options):
    metrics = testing.test(config, checkpoint, cfg_options=QUICK_CFG_OPTIONS, **options)
    return sum(map(sum, metrics["confusion_matrix"]))


@pytest.mark.parametrize(
    ("wrapper", "sample_count"),
    [
        ("type='ClassBalancedDataset', oversample_thr=0.5, dataset=inner", 70),
        (
            "type='ConcatDataset', "
            "datasets=[inner, dict(type='RepeatDataset', times=2, dataset=inner)]",
            105,
        ),
    ],
)
def test_wrapped_dataset_keeps_split_and_leak_guard(
    dataset_directory, tmp_path, wrapper, sample_count
):
    source = f"""
        inner = dict(_base_.train_dataloader.dataset)
        train_dataloader = dict(dataset=dict(_delete_=True, {wrapper}))
    """
    config = write_config(tmp_path, source)
    best = train_tiny_model(dataset_directory, tmp_path / "run", config=config, epochs=1)
    assert read_checkpoint(best)["meta"]["iter"] == math.ceil(sample_count / 8)
    assert best.with_name("split.json").is_file()
    assert count_tested_images(config, best, data_root=dataset_directory, split="all") == 15


def write_stock_config(directory, train_arguments, test_arguments):
    source = f"""
        def create_loader(pipeline, **arguments):
            arguments.update(_delete_=True, type="CustomDataset", pipeline=pipeline)
            return dict(dataset=arguments)

        train_dataloader = create_loader(_base_.train_pipeline, {train_arguments})
        val_dataloader = test_dataloader = create_loader(_base_.test_pipeline, {test_arguments})
        del create_loader
    """
    return write_config(directory, source)


@pytest.fixture
def stock_directory(dataset_directory, tmp_path):
    """Return a directory of three classes, with `train/` and `val/` and their annotation files."""
    for split, selection in dict(train=slice(7), val=slice(7, None)).items():
        lines = []
        for label, source in enumerate(sorted(dataset_directory.glob("*/"))[-3:]):
            target = tmp_path / split / source.name
            target.mkdir(parents=True)
            for path in sorted(source.iterdir())[selection]:
                shutil.copy(path, target)
                lines.append(f"{split}/{source.name}/{path.name} {label}")
        (tmp_path / f"{split}.txt").write_text("\n".join(lines))
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "classes"),
    [
        ("data_prefix='{}'", ("late_blight", "leaf_mold", "septoria_leaf_spot")),
        ("ann_file='{}.txt', classes=['a', 'b', 'c']", ("a", "b", "c")),
        ("ann_file='{}.txt'", ("0", "1", "2", "3", "4")),
    ],
)
def test_stock_dataset_trains_and_tests(stock_directory, arguments, classes):
    config = write_stock_config(stock_directory, arguments.format("train"), arguments.format("val"))
    best = train_tiny_model(stock_directory, stock_directory / "run", config=config, epochs=1)
    assert read_checkpoint(best)["meta"]["dataset_meta"]["classes"] == classes
    assert count_tested_images(config, best, data_root=stock_directory, work_dir=best.parent) == 9


def test_stock_dataset_excludes_training_images(stock_directory):
    duplicate = min((stock_directory / "train/leaf_mold").iterdir())
    shutil.copy(duplicate, stock_directory / "val/leaf_mold/duplicate.jpg")
    config = write_stock_config(stock_directory, "data_prefix='train'", "data_prefix='val'")
    best = train_tiny_model(stock_directory, stock_directory / "run", config=config, epochs=1)
    assert count_tested_images(config, best, data_root=stock_directory) == 9


def test_stock_dataset_with_shifted_labels_is_rejected(stock_directory):
    (stock_directory / "val/late_blight").rename(stock_directory / "val/other")
    config = write_stock_config(stock_directory, "data_prefix='train'", "data_prefix='val'")
    with pytest.raises(UserError, match="val_dataloader.dataset labels its directories"):
        train_tiny_model(stock_directory, stock_directory / "run", config=config, epochs=1)
