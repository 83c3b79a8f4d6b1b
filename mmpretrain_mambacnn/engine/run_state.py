"""The training state that a checkpoint stores: saving it, and restoring it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmengine.hooks import EarlyStoppingHook, EMAHook

from ..errors import UserError
from ..io.checkpoint import Checkpoint
from .data_setup import find_datasets
from .hooks.history import get_history
from .loops import is_iteration_based
from .recipe import compute_packaged_hash, compute_recipe_hash
from .stored_model import compute_config_hash, get_model_config, to_builtin_types

if TYPE_CHECKING:
    from .runner import MambaRunner

# What mmengine's `CheckpointHook` keeps in the message hub.
_HUB_KEY_PREFIXES = ("best_score", "best_ckpt", "keep_ckpt_ids")


def create_checkpoint(runner: "MambaRunner", step_count: int, is_resumable: bool) -> Checkpoint:
    """Return the weights with their metadata, and with the training state if `is_resumable`.

    Args:
        runner: The runner, during training.
        step_count: The number of completed steps.
        is_resumable: Include the state of the optimizer, the schedulers and the hooks.
    """
    cfg, history = runner.cfg, get_history(runner)
    test_loader = cfg.get("test_dataloader") or cfg.get("val_dataloader") or {}
    resumed_meta = runner.initial_meta if runner._resume else {}
    meta = dict(
        name=resumed_meta.get("name") or Path(cfg.filename or runner.work_dir).stem,
        model=get_model_config(cfg),
        test_pipeline=to_builtin_types(
            next(find_datasets(test_loader.get("dataset", {}))).get("pipeline")
        ),
        dataset_meta=dict(classes=tuple(runner.data.classes), synthetic=runner.is_synthetic),
        synthetic=runner.is_synthetic,
        trained_on=runner.data.training_record,
        config_hash=resumed_meta.get("config_hash") if runner._resume else compute_config_hash(cfg),
        epoch=history[-1]["epoch"] if history else runner.epoch + 1,
        iter=step_count,
        seed=int(runner.seed),
        variant=resumed_meta.get("variant") or compute_recipe_hash(runner.recipe),
    )
    weights = {name: value.cpu() for name, value in runner.classifier.state_dict().items()}
    checkpoint = Checkpoint(meta=meta, state_dict=weights)
    if is_resumable:
        _add_training_state(runner, checkpoint)
        meta["packaged_hash"] = (
            resumed_meta.get("packaged_hash", "") if runner._resume else compute_packaged_hash()
        )
    for hook in runner.hooks:
        # The average's copy of the buffers predates the calibration of the last validation.
        if isinstance(hook, EMAHook) and not hook.ema_model.update_buffers:
            for name, buffer in hook.ema_model.module.named_buffers():
                buffer.copy_(runner.classifier.get_buffer(name))
    runner.call_hook("before_save_checkpoint", checkpoint=checkpoint)
    if not is_resumable:
        checkpoint.pop("ema_state_dict", None)
    return checkpoint


def _add_training_state(runner: "MambaRunner", checkpoint: Checkpoint) -> None:
    hub = runner.message_hub.runtime_info
    hook_state = dict(
        hub={key: value for key, value in hub.items() if key.startswith(_HUB_KEY_PREFIXES)},
        early_stopping=[(h.wait_count, h.best_score) for h in _list_early_stopping_hooks(runner)],
        stop_training=runner.train_loop.stop_training,
    )
    checkpoint["meta"].update(
        recipe=runner.recipe,
        history=get_history(runner),
        inherited=runner.data.inherited_record,
        hook_state=hook_state,
    )
    checkpoint["optimizer"] = runner.optim_wrapper.state_dict()
    # `OneCycleLR` has a bound method in its state, which a checkpoint can't hold.
    checkpoint["param_schedulers"] = [
        {key: value for key, value in scheduler.state_dict().items() if not callable(value)}
        for scheduler in runner.param_schedulers or []
    ]
    # With `accumulative_counts`, an epoch can end between two optimizer steps.
    parameters = runner.classifier.named_parameters()
    checkpoint["gradients"] = {name: p.grad.cpu() for name, p in parameters if p.grad is not None}


def restore_training_state(runner: "MambaRunner", checkpoint: Checkpoint, source: str) -> None:
    """Restore the progress, optimizer, schedulers and hooks of `runner` from `checkpoint`."""
    meta, loop = checkpoint["meta"], runner.train_loop
    if not is_iteration_based(runner):
        if meta["iter"] != meta["epoch"] * len(loop.dataloader):
            raise UserError(f"{source} was saved within an epoch. Resume from the end of one.")
        loop._epoch = meta["epoch"]
    loop._iter = meta["iter"]
    runner.message_hub.update_info("history", meta["history"])
    runner.optim_wrapper.load_state_dict(checkpoint["optimizer"])
    states = checkpoint["param_schedulers"]
    for scheduler, state in zip(runner.param_schedulers or [], states, strict=True):
        scheduler.load_state_dict(state)
    for name, gradient in checkpoint.get("gradients", {}).items():
        runner.classifier.get_parameter(name).grad = gradient.to(runner.device)
    if hook_state := meta.get("hook_state"):
        _restore_hook_state(runner, hook_state)


def _restore_hook_state(runner: "MambaRunner", state: dict[str, Any]) -> None:
    runner.train_loop.stop_training = state["stop_training"]
    for hook, values in zip(
        _list_early_stopping_hooks(runner), state["early_stopping"], strict=True
    ):
        hook.wait_count, hook.best_score = values
    for key, value in state["hub"].items():
        # `CheckpointHook` deletes the files that these name, so they stay in this run's directory.
        if key.startswith("best_ckpt"):
            value = str(Path(runner.work_dir, Path(value).with_suffix(".pth").name))
        elif key == "keep_ckpt_ids":
            value = list(map(int, value))
        runner.message_hub.update_info(key, value)


def _list_early_stopping_hooks(runner: "MambaRunner") -> list[EarlyStoppingHook]:
    return [hook for hook in runner.hooks if isinstance(hook, EarlyStoppingHook)]
