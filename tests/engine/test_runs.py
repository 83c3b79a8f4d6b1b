"""No run is lost, and a resumed run equals an uninterrupted one."""

import errno
import multiprocessing
import os
import random
import shutil
import time

import pytest
import torch
from mmengine.hooks import Hook
from tiny import (
    REPOSITORY_ROOT,
    InterruptHook,
    assert_same_weights,
    build_tiny_runner,
    train_tiny_model,
)

from mmpretrain_mambacnn.apis.config import load_config
from mmpretrain_mambacnn.engine import recipe, stored_model
from mmpretrain_mambacnn.engine.work_dir import lock_work_dir
from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.io.checkpoint import read_checkpoint
from mmpretrain_mambacnn.io.history import read_history

pytestmark = pytest.mark.slow

KILL_COUNT = int(os.environ.get("MAMBACNN_TEST_KILLS", 3))
RELEASED = REPOSITORY_ROOT / "tests" / "released" / "fixtures"


def read_files(directory):
    return {
        p.name: p.read_bytes() for p in directory.iterdir() if p.is_file() and p.name != ".lock"
    }


def read_log(work_dir):
    return "".join(path.read_text() for path in work_dir.glob("*/*.log"))


def train_until(hook, data_root, work_dir, cfg_options=None):
    runner = build_tiny_runner(data_root, work_dir, 3, cfg_options)
    runner.register_hook(hook)
    with pytest.raises(KeyboardInterrupt):
        runner.train()
    return work_dir


@pytest.fixture(scope="module")
def shared_interrupted_work_dir(dataset_directory, tmp_path_factory):
    return train_until(InterruptHook(epoch=1), dataset_directory, tmp_path_factory.mktemp("run"))


@pytest.fixture
def interrupted_work_dir(shared_interrupted_work_dir, tmp_path):
    """Return a writable copy of a run that was interrupted in its second epoch."""
    return shutil.copytree(shared_interrupted_work_dir, tmp_path / "interrupted")


def test_run_writes_history_checkpoint_and_log(finished_work_dir):
    history = read_history(finished_work_dir)
    assert [record["phase"] for record in history] == ["warm-up", "joint", "fine-tune"]
    assert all(record["val/loss"] > 0 for record in history)
    best = max(reversed(history), key=lambda record: record["val/accuracy/top1"])
    meta = read_checkpoint(finished_work_dir / "best.pth")["meta"]
    assert (meta["epoch"], meta["synthetic"]) == (best["epoch"], True)
    log = read_log(finished_work_dir)
    assert all(text in log for text in ("Phase joint", "scan backend numba", "eta:", "synthetic"))


def test_killed_run_resumes_exactly(dataset_directory, finished_work_dir, tmp_path):
    def start_process(work_dir):
        arguments = (dataset_directory, work_dir)
        process = multiprocessing.get_context("fork").Process(
            target=train_tiny_model, args=arguments
        )
        process.start()
        while process.is_alive() and not (work_dir / "split.json").exists():
            time.sleep(0.01)
        return process

    process, start_time = start_process(tmp_path / "timed"), time.perf_counter()
    process.join()
    duration, generator = time.perf_counter() - start_time, random.Random(0)
    for index in range(KILL_COUNT):
        process = start_process(work_dir := tmp_path / f"killed{index}")
        time.sleep(generator.uniform(0, duration))
        process.kill()
        process.join()
        train_tiny_model(dataset_directory, work_dir, resume=(work_dir / "last.pth").exists())
        for name in ("last.pth", "best.pth"):
            assert_same_weights(work_dir / name, finished_work_dir / name)
        assert len(read_history(work_dir)) == 3
        assert not list(work_dir.glob(".*.partial"))


class InterruptAtStepHook(Hook):
    def before_train_iter(self, runner, **_):
        if runner.iter == 7:
            raise KeyboardInterrupt


ITERATIONS = {
    "train_cfg": dict(_delete_=True, by_epoch=False, max_iters=12, val_interval=4),
    "train_dataloader.sampler.type": "InfiniteSampler",
}
RESUMABLE_SETTINGS = dict(
    iterations=ITERATIONS,
    iterations_without_validation={
        "train_cfg": ITERATIONS["train_cfg"],
        **dict.fromkeys(["val_cfg", "val_dataloader", "val_evaluator"]),
    },
    accumulation_ema_and_scheduler={
        "optim_wrapper.accumulative_counts": 2,
        "custom_hooks": [dict(type="EMAHook", momentum=0.1)],
        "param_scheduler": dict(type="OneCycleLR", eta_max=1e-3, total_steps=15, by_epoch=False),
    },
    early_stopping={
        "custom_hooks": [dict(type="EarlyStoppingHook", monitor="loss", min_delta=9, patience=1)]
    },
    stock_checkpoint_hook={
        "default_hooks.checkpoint": dict(
            _delete_=True, interval=1, max_keep_ckpts=2, save_best="auto"
        )
    },
)


@pytest.mark.parametrize("name", RESUMABLE_SETTINGS)
def test_resume_equals_uninterrupted_run(dataset_directory, tmp_path, name):
    cfg_options, expected = RESUMABLE_SETTINGS[name], tmp_path / "expected"
    build_tiny_runner(dataset_directory, expected, 3, cfg_options).train()
    actual = train_until(InterruptAtStepHook(), dataset_directory, tmp_path / "actual", cfg_options)
    build_tiny_runner(dataset_directory, actual, 3, {**cfg_options, "resume": True}).train()
    assert read_files(actual).keys() == read_files(expected).keys()
    for filename in ("last.pth", "best.pth"):
        assert_same_weights(actual / filename, expected / filename)
    losses = [[record["train/loss"] for record in read_history(d)] for d in (actual, expected)]
    assert losses[0] == losses[1]


def test_workers_persist_and_resume_is_exact(dataset_directory, tmp_path):
    process_ids = set()

    class WorkerRecordingHook(Hook):
        def after_train_iter(self, runner, **_):
            process_ids.update(worker.pid for worker in runner.train_dataloader._iterator._workers)

    runner = build_tiny_runner(
        dataset_directory, tmp_path / "expected", 3, {"train_dataloader.num_workers": 2}
    )
    runner.register_hook(WorkerRecordingHook())
    runner.train()
    assert len(process_ids) == 2
    cfg_options = {"train_dataloader.num_workers": 1}  # The number of workers changes no sample.
    actual = train_until(InterruptAtStepHook(), dataset_directory, tmp_path / "actual", cfg_options)
    train_tiny_model(dataset_directory, actual, cfg_options, resume=True)
    assert_same_weights(actual / "last.pth", tmp_path / "expected" / "last.pth")


def test_full_disk_keeps_last_checkpoint(
    dataset_directory, interrupted_work_dir, finished_work_dir, monkeypatch
):
    def fail_on_large_file(descriptor):
        if os.fstat(descriptor).st_size > 10**6:
            raise OSError(errno.ENOSPC, "No space left on device")

    path = interrupted_work_dir / "last.pth"
    content = path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_on_large_file)
        with pytest.raises(UserError, match="No space left"):
            train_tiny_model(dataset_directory, interrupted_work_dir, resume=True)
    assert path.read_bytes() == content
    train_tiny_model(dataset_directory, interrupted_work_dir, resume=True)
    assert_same_weights(path, finished_work_dir / "last.pth")


def test_non_finite_loss_stops_run(dataset_directory, interrupted_work_dir):
    class NanInjectionHook(Hook):
        def before_train_iter(self, runner, **_):
            runner.model.head.fc.bias.data.fill_(torch.nan)

    content = (interrupted_work_dir / "last.pth").read_bytes()
    runner = build_tiny_runner(dataset_directory, interrupted_work_dir, 3, dict(resume=True))
    runner.register_hook(NanInjectionHook())
    with pytest.raises(UserError, match="loss is not finite in epoch 2"):
        runner.train()
    assert (interrupted_work_dir / "last.pth").read_bytes() == content


def test_resume_into_new_directory_keeps_old_run(
    dataset_directory, interrupted_work_dir, finished_work_dir, tmp_path
):
    files = read_files(interrupted_work_dir)
    moved = shutil.copytree(dataset_directory, tmp_path / "moved")
    train_tiny_model(moved, tmp_path / "new", resume=interrupted_work_dir / "last.pth")
    assert read_files(interrupted_work_dir) == files
    for name in ("last.pth", "best.pth"):
        assert_same_weights(tmp_path / "new" / name, finished_work_dir / name)


@pytest.mark.parametrize("is_packaged_changed", [False, True])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(resume=False), "already holds a run"),
        (dict(epochs=10), "differ: epochs"),
        (dict(lr=1.0), r"optimizer.lr is 1.0, and was 0.0003"),
        (dict(cfg_options={"train_phases.1.share": 1}), "differ: phases"),
        (dict(cfg_options={"train_dataloader.dataset.train_fraction": 0.5}), "differ: data"),
        (dict(cfg_options={"data_preprocessor.mean": [0, 0, 0]}), "differ: model"),
        (dict(cfg_options={"load_from": "other/best.pth"}), "differ: first weights"),
        (dict(cfg_options={"default_hooks.run_checkpoint.select_by": None}), "differ: choice"),
    ],
)
def test_changed_setting_is_rejected(
    dataset_directory, interrupted_work_dir, monkeypatch, options, message, is_packaged_changed
):
    if is_packaged_changed:
        monkeypatch.setattr(recipe, "compute_packaged_hash", lambda: "changed")
    files = read_files(interrupted_work_dir)
    with pytest.raises(UserError, match=message):
        train_tiny_model(dataset_directory, interrupted_work_dir, **{"resume": True, **options})
    assert read_files(interrupted_work_dir) == files


def test_resume_follows_run_after_packaged_config_changes(
    dataset_directory, interrupted_work_dir, finished_work_dir, monkeypatch, capsys
):
    changes = {"optim_wrapper.optimizer.lr": 1.0, "model.neck.mode": "concat"}
    upgraded = load_config("mambacnn_synthetic", cfg_options=changes)
    monkeypatch.setattr(recipe, "compute_packaged_hash", lambda: "changed")
    monkeypatch.setattr(stored_model, "load_reference_config", lambda *_: upgraded.to_dict())
    options = dict(config=upgraded, resume=True)
    with pytest.raises(recipe.ConfigMismatchError):
        train_tiny_model(dataset_directory, interrupted_work_dir, follow_run=False, **options)
    train_tiny_model(dataset_directory, interrupted_work_dir, **options)
    assert "optim_wrapper.optimizer.lr=0.0003" in capsys.readouterr().out
    assert_same_weights(interrupted_work_dir / "last.pth", finished_work_dir / "last.pth")


def test_released_run_config_trains_like_packaged_config_with_unscaled_gate(
    dataset_directory, tmp_path
):
    config = RELEASED / "run" / "run_config.py"
    train_tiny_model(dataset_directory, tmp_path / "released", config=config, precision="auto")
    neck_options = load_config("mambacnn_tomato_unscaled_gate").model.neck
    cfg_options = {
        f"model.neck.{key}": neck_options[key] for key in ("scale_gate", "branch_drop_rates")
    }
    train_tiny_model(dataset_directory, tmp_path / "packaged", cfg_options)
    assert_same_weights(tmp_path / "released" / "last.pth", tmp_path / "packaged" / "last.pth")


def test_resume_rejects_changed_negatives(dataset_directory, tmp_path):
    negatives = shutil.copytree(dataset_directory / "healthy", tmp_path / "negatives" / "grape")
    data = shutil.copytree(
        dataset_directory, tmp_path / "data", ignore=shutil.ignore_patterns("healthy")
    )
    cfg_options = {
        "model.head.unknown_output": True,
        "train_dataloader.dataset": dict(
            type="MixedLeafDataset", unknown_root=[str(negatives.parent)]
        ),
    }
    options = dict(cfg_options=cfg_options, epochs=1, classes="all")
    train_tiny_model(data, tmp_path / "run", **options)
    for path in sorted(negatives.iterdir())[:4]:
        path.unlink()
    with pytest.raises(UserError, match="differ: negatives"):
        train_tiny_model(data, tmp_path / "run", resume=True, **options)


def test_resume_without_checkpoint_is_rejected(dataset_directory, tmp_path):
    with pytest.raises(UserError, match="nothing to resume"):
        train_tiny_model(dataset_directory, tmp_path, resume=True)


def test_locked_work_dir_is_rejected(dataset_directory, tmp_path):
    with lock_work_dir(tmp_path, None), pytest.raises(UserError, match="Another run"):
        train_tiny_model(dataset_directory, tmp_path)


def test_all_classes_and_last_batch_of_one_train(dataset_directory, tmp_path):
    data = shutil.copytree(dataset_directory, tmp_path / "data")
    (data / "healthy").rename(data / "Target Spot")
    cfg_options = {"train_dataloader.batch_size": 17}
    runner = build_tiny_runner(data, tmp_path / "run", 1, cfg_options, classes="all")
    runner.train()
    assert len(runner.train_dataloader.dataset) % 17 == 1
    classes = read_checkpoint(tmp_path / "run" / "best.pth")["meta"]["dataset_meta"]["classes"]
    assert set(classes) == {"target_spot", *(path.name for path in data.glob("[a-z]*/"))}


def test_extend_appends_new_classes(dataset_directory, finished_work_dir, tmp_path):
    data = shutil.copytree(dataset_directory / "healthy", tmp_path / "data" / "Target Spot").parent
    cfg_options = dict(load_from=str(finished_work_dir))
    runner = build_tiny_runner(data, tmp_path / "run", 1, cfg_options, classes="extend")
    known = read_checkpoint(finished_work_dir / "best.pth")["meta"]["dataset_meta"]["classes"]
    assert runner.cfg.val_dataloader.dataset.classes == [*known, "target_spot"]
    assert runner.model.head.fc.out_features == 6


def test_validation_on_another_directory_excludes_training_images(dataset_directory, tmp_path):
    copy = shutil.copytree(dataset_directory, tmp_path / "copy")
    cfg_options = {"val_dataloader.dataset": dict(data_root=str(copy), split="all")}
    runner = build_tiny_runner(dataset_directory, tmp_path / "run", 1, cfg_options)
    runner.train()
    assert len(runner.val_dataloader.dataset) == 15


def test_missing_data_error_names_its_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="(?s)PlantVillage.*data.root"):
        train_tiny_model(None, "run", config="efficientnet_b0_tomato")


def test_variant_ignores_only_seed(dataset_directory, tmp_path):
    changes = [{}, {"randomness.seed": 1}, {"optim_wrapper.optimizer.betas": (0.5, 0.9)}]
    runners = (build_tiny_runner(dataset_directory, tmp_path, 1, change) for change in changes)
    first, reseeded, changed = (recipe.compute_recipe_hash(runner.recipe) for runner in runners)
    assert first == reseeded != changed
