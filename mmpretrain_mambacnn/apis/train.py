"""Train a model from a config."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.logging import print_log

from ..data.manifest import MANIFEST_OPTIONS
from ..engine import MambaRunner
from ..engine.overrides import TrainingOptions
from ..engine.recipe import apply_resumed_run_config
from ..engine.work_dir import BEST_CHECKPOINT, SPLIT_FILE
from .config import load_config, read_config
from .test import test


def train(
    config: str | Path | Config,
    *,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    img_size: int | Sequence[int] | None = None,
    resume: bool | str | Path = False,
    follow_run: bool = True,
    validate: bool = True,
    auto_scale_lr: bool = False,
    persistent_workers: bool = True,
    **options: Any,
) -> Path:
    """Train a model.

    Args:
        config: A config, its file, or a packaged config's name.
        epochs: The number of epochs, which the phases divide.
        lr: The peak learning rate, `optim_wrapper.optimizer.lr`.
        batch_size: The batch size of each process, in all dataloaders.
        img_size: The input size of all pipelines and of the model: a side, or (height, width).
        resume: Continue from the work directory's last checkpoint, or from this checkpoint.
        follow_run: If the packaged configs have changed since the resumed run started, use its
            stored settings. If false, any difference raises `ConfigMismatchError`.
        validate: Validate after each epoch, which also calibrates the model.
        auto_scale_lr: Scale the learning rate linearly with the total batch size.
        persistent_workers: Whether dataloader workers may persist across epochs.
        **options: Those of `load_config`.

    Returns:
        The path of the best checkpoint.
    """
    overrides = TrainingOptions(
        epochs, lr, batch_size, img_size, validate, auto_scale_lr, persistent_workers
    )
    file_cfg = config if isinstance(config, Config) else read_config(config)
    cfg = load_config(file_cfg, **options)
    initial_checkpoint = None if cfg.get("resume") else cfg.get("load_from")
    resume_path = None if resume is True else str(resume) if resume else cfg.get("load_from")
    is_resumed = bool(resume or cfg.get("resume"))
    if is_resumed and follow_run:
        cfg = load_config(apply_resumed_run_config(file_cfg, cfg.work_dir, resume_path), **options)
    overrides.apply_to_config(cfg, [] if is_resumed else list(options.get("cfg_options") or ()))
    if is_resumed:
        cfg.resume, cfg.load_from, cfg.follow_run = True, resume_path, False

    runner = MambaRunner.from_cfg(cfg)
    runner.train()
    best = Path(runner.work_dir, BEST_CHECKPOINT)
    outcome = f"The best checkpoint is {best}" if best.is_file() else "It has no best checkpoint."
    runner.logger.info(f"Training is finished. {outcome}")
    if initial_checkpoint and cfg.get("compare_with_start"):
        _compare_checkpoints(cfg, initial_checkpoint, best)
    return best


def _compare_checkpoints(cfg: Config, initial_checkpoint: str, best: Path) -> None:
    """Log the accuracy of the initial and of the trained model on the run's test split."""
    # The initial model is tested with its own settings, on this run's data.
    options = {
        f"test_dataloader.dataset.{key}": value
        for key, value in cfg.test_dataloader.dataset.items()
        if key in MANIFEST_OPTIONS - {"classes"}
    }
    options["test_dataloader.dataset.split_file"] = str(best.with_name(SPLIT_FILE))
    options["runtime"] = cfg.runtime
    after = test(best, cfg_options=options)
    before = test(initial_checkpoint, work_dir=best.parent, cfg_options=options)
    image_count = sum(map(sum, after["confusion_matrix"]))
    print_log(
        f"Top-1 accuracy on {image_count} held-out images: {before['accuracy/top1']:.1f}% before, "
        f"{after['accuracy/top1']:.1f}% after. Uncertain: {before['uncertain']:.1f}% before, "
        f"{after['uncertain']:.1f}% after.",
        "current",
    )
