"""The hook that applies each phase of training."""

from collections.abc import Sequence
from dataclasses import dataclass

from mmengine.dataset import Compose
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmpretrain.models import ImageClassifier
from mmpretrain.models.utils.batch_augments import RandomBatchAugment
from mmpretrain.registry import HOOKS, MODELS
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...errors import UserError
from ...models import MambaCNN
from ...models.losses import encode_labels_on_device
from ..data_setup import find_datasets
from ..loops import count_outputs, is_iteration_based, unwrap_model
from ..param_groups import split_param_groups
from ..phases import Phase, allocate_epochs
from ..sampling import restart_dataloader


@dataclass(frozen=True)
class _BuiltPhase:
    """A phase with absolute rates, its zero-based steps, and its built components."""

    phase: Phase
    steps: range
    frozen_modules: dict[str, nn.Module]
    loss: nn.Module
    batch_augments: RandomBatchAugment | None
    pipeline: Compose | None


@HOOKS.register_module()
class PhaseSchedulerHook(Hook):
    """Set the frozen modules, learning rate, weight decay, loss and augmentation of each phase.

    The phase depends only on the step, so resuming needs no state from this hook. A value that a
    `param_scheduler` schedules is left to that scheduler.

    Args:
        phases: The arguments of each `Phase`, in order. By default, the config's `train_phases`,
            unless another `PhaseSchedulerHook` is registered.
    """

    priority = "HIGHEST"  # Before `RuntimeInfoHook` logs the learning rate.

    def __init__(self, phases: Sequence[dict] | None = None) -> None:
        self.reads_config = phases is None
        self.phases = [Phase(**phase) for phase in phases or ()]
        self._schedule: list[_BuiltPhase] = []
        self._current: _BuiltPhase | None = None
        self._pipeline: Compose | None = None

    def before_run(self, runner: Runner) -> None:
        if self.reads_config and sum(isinstance(h, type(self)) for h in runner.hooks) == 1:
            self.phases = [Phase(**phase) for phase in runner.cfg.get("train_phases") or ()]
        # In a test, no optimizer is built. In a resumed run, its state is loaded after this.
        if self.phases and hasattr(runner.optim_wrapper, "get_lr"):
            self._build_schedule(runner)

    def before_train_epoch(self, runner: Runner) -> None:
        self._select_pipeline(runner, runner.iter)

    def before_train_iter(self, runner: Runner, batch_idx: int, **_: object) -> None:
        if (built := self._find_phase(runner.iter)) is None:
            return
        if built is not self._current:
            self._enter_phase(built, runner)
        for module in self._eval_modules:
            if module.training:  # The loop has switched the whole model to training mode.
                module.eval()
        phase, wrapper = built.phase, runner.optim_wrapper
        lr = phase.compute_learning_rate(runner.iter - built.steps.start, len(built.steps))
        for group in wrapper.param_groups:  # With `paramwise_cfg`, the last has no parameters.
            if "lr" not in self._scheduled_keys:
                group["lr"] = (
                    lr * group.get("lr_scale", 1) * phase.layer_decay ** group.get("depth", 0)
                )
            if not group.get("decays"):
                group["weight_decay"] = 0.0
            elif "weight_decay" not in self._scheduled_keys:
                group["weight_decay"] = phase.weight_decay * group.get("decay_scale", 1)

    def after_train_iter(self, runner: Runner, **_: object) -> None:
        if is_iteration_based(runner):  # The loop loads the next batch before it calls any hook.
            self._select_pipeline(runner, runner.iter + 1)

    def _build_schedule(self, runner: Runner) -> None:
        """Build every phase now, so that a config error stops the run before its first step."""
        model, optimizer = unwrap_model(runner.model), runner.optim_wrapper.optimizer
        schedulers = runner.param_schedulers or []
        self._scheduled_keys = {scheduler.param_name for scheduler in schedulers}
        if absolute_names := [phase.name for phase in self.phases if phase.lr is not None]:
            if "lr" in self._scheduled_keys:
                raise UserError(
                    f"Phase {absolute_names[0]} has an absolute lr, which param_scheduler would "
                    "replace. Remove one of the two."
                )
            runner.logger.info(
                "Phases with an absolute lr do not use optim_wrapper.optimizer.lr or "
                f"weight_decay: {', '.join(absolute_names)}"
            )
        rules = runner.cfg.get("optim_wrapper", {}).get("paramwise_cfg") or {}
        split_param_groups(optimizer, model, rules, schedulers)
        self._trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._datasets = [(d, d.pipeline) for d in find_datasets(runner.train_dataloader.dataset)]

        unit = 1 if is_iteration_based(runner) else len(runner.train_dataloader)
        spans = allocate_epochs(self.phases, runner.max_iters // unit)
        defaults = optimizer.defaults
        self._schedule = [
            _BuiltPhase(
                phase.apply_factors(defaults["lr"], defaults.get("weight_decay", 0.0)),
                range(span.start * unit, span.stop * unit),
                _find_frozen_modules(phase, model),
                _build_loss(phase, model, runner),
                _build_batch_augments(phase, model),
                Compose(phase.pipeline) if phase.pipeline else None,
            )
            for phase, span in zip(self.phases, spans, strict=True)
        ]

    def _find_phase(self, step: int) -> _BuiltPhase | None:
        return next((built for built in self._schedule if step in built.steps), None)

    def _select_pipeline(self, runner: Runner, step: int) -> None:
        if (built := self._find_phase(step)) and built.pipeline is not self._pipeline:
            self._pipeline = built.pipeline
            for dataset, default_pipeline in self._datasets:
                dataset.pipeline = built.pipeline or default_pipeline
            restart_dataloader(runner.train_loop)

    def _enter_phase(self, built: _BuiltPhase, runner: Runner) -> None:
        self._current, model = built, unwrap_model(runner.model)
        # Freezing only now keeps the parameters in the optimizer, and in DDP's reducer.
        for parameter in self._trainable:
            parameter.requires_grad_(True)
        for module in built.frozen_modules.values():
            module.requires_grad_(False).zero_grad()
        norms = [
            m for m in model.modules() if built.phase.freeze_norms and isinstance(m, _BatchNorm)
        ]
        self._eval_modules = [*built.frozen_modules.values(), *norms]
        model.head.loss_module = built.loss
        preprocessor = model.data_preprocessor
        preprocessor.batch_augments = built.batch_augments
        is_requested = (runner.cfg.get("data_preprocessor") or {}).get("to_onehot", False)
        preprocessor.to_onehot = is_requested or built.batch_augments is not None
        preprocessor.num_classes = count_outputs(model)
        runner.message_hub.update_info("phase", built.phase.name)
        runner.logger.info(self._describe_phase(built, runner))

    def _describe_phase(self, built: _BuiltPhase, runner: Runner) -> str:
        phase, scale = built.phase, runner.optim_wrapper.param_groups[0]["lr_scale"]
        rates = " to ".join(
            f"{lr * scale:g}" for lr in (phase.lr, phase.final_lr) if lr is not None
        )
        rates += f", {phase.curve}" * (phase.final_lr is not None)
        rates += f"; layer decay {phase.layer_decay:g}"
        unit = 1 if is_iteration_based(runner) else len(runner.train_dataloader)
        augments = built.batch_augments.augments if built.batch_augments else ()
        return (
            f"Phase {phase.name}, {'iterations' if is_iteration_based(runner) else 'epochs'} "
            f"{built.steps.start // unit + 1} to {built.steps.stop // unit}: "
            f"learning rate {'from param_scheduler' if 'lr' in self._scheduled_keys else rates}; "
            f"weight decay {phase.weight_decay:g}; loss {type(built.loss).__name__}; "
            f"mixing {', '.join(type(a).__name__ for a in augments if a) or 'none'}; "
            f"frozen {', '.join(built.frozen_modules) or 'nothing'}"
        )


def _find_frozen_modules(phase: Phase, model: ImageClassifier) -> dict[str, nn.Module]:
    freezes_branch = phase.freeze_mamba and isinstance(model.backbone, MambaCNN)
    names = [*phase.freeze, *["backbone.mamba"] * freezes_branch]
    try:
        return {name: model.get_submodule(name) for name in names}
    except AttributeError as error:
        raise UserError(f"Phase {phase.name} can't freeze {phase.freeze}: {error}.") from error


def _build_loss(phase: Phase, model: ImageClassifier, runner: Runner) -> nn.Module:
    loss = model.head.loss_module
    if phase.loss:
        base = runner.cfg.get("model", {}).get("head", {}).get("loss") or dict(type=type(loss))
        if "type" in phase.loss:
            base = {key: base[key] for key in ("class_weight", "loss_weight") if key in base}
        loss = MODELS.build({**base, **phase.loss}).to(next(model.parameters()).device)
    return encode_labels_on_device(loss)


def _build_batch_augments(phase: Phase, model: ImageClassifier) -> RandomBatchAugment | None:
    augments = model.data_preprocessor.batch_augments
    if phase.batch_augments is not None:
        augments = RandomBatchAugment(list(phase.batch_augments)) if phase.batch_augments else None
    if augments and getattr(model.head, "cal_acc", False):
        raise UserError(
            f"model.head.cal_acc needs unmixed labels, and phase {phase.name} mixes them. Remove "
            "cal_acc or model.train_cfg.augments."
        )
    return augments
