"""The runner that configs name: it owns the device, the DDP wrapper, loading and saving."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config, ConfigDict
from mmengine.dist import is_distributed, is_main_process, master_only
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.optim import OptimWrapper
from mmengine.registry import RUNNERS
from mmengine.runner import BaseLoop, Runner
from mmpretrain.models import ImageClassifier
from torch import nn

from .. import compat
from ..data.synthetic.leaves import is_synthetic
from ..errors import UserError
from ..io.checkpoint import (
    SYNTHETIC_WARNING,
    Checkpoint,
    get_checkpoint_classes,
    read_checkpoint,
    write_checkpoint,
)
from ..io.files import write_bytes
from ..models import MambaMixer
from ..ops import resolve_backend, use_backend
from . import run_state, runtime, work_dir
from .config import list_phases, resolve_config
from .config_validation import BUILD_ERRORS, describe_build_error, validate_custom_keys
from .data_setup import DATALOADER_KEYS, DataResolver, find_dataset_configs, make_paths_absolute
from .hooks.buffer_broadcast import BufferBroadcastHook
from .hooks.device_transfer import DeviceTransferHook
from .hooks.metric_check import MetricCheckHook
from .hooks.seed import SeedHook
from .loops import AutocastTestLoop, count_outputs, unwrap_model
from .recipe import Recipe, apply_resumed_run_config, create_recipe, validate_recipe
from .run_data import RunData
from .sampling import StepIterator, add_sample_seeds
from .stored_model import get_model_config, read_run_config, validate_model_config
from .testing import apply_checkpoint_config
from .weights import load_weights, transfer_weights, validate_init_cfg

_RUN_NUMBERS = count(1)


# In the root registry, which is the only one that mmpretrain's tools search.
@RUNNERS.register_module()
class MambaRunner(Runner):
    """mmengine's `Runner`, with a locked work directory, checked loading and exact resuming.

    It reads two more config keys. `runtime` has `device`, `precision`, `backend`, `threads` and
    `keep_freed_memory`. `downloads` maps public datasets to their directories.
    """

    cfg: Config
    device: torch.device
    precision: str
    resolver: DataResolver
    _load_from: str | None
    _is_training = False
    _has_started = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # mmengine's default name is a timestamp in seconds, so two runners could share a logger.
        kwargs["experiment_name"] = kwargs.get("experiment_name") or f"run{next(_RUN_NUMBERS)}"
        super().__init__(*args, **kwargs)
        self.register_custom_hooks(
            [SeedHook(), BufferBroadcastHook(), DeviceTransferHook(), MetricCheckHook()]
        )
        self._log_runtime()

    @classmethod
    def from_cfg(cls, cfg: Config | dict) -> "MambaRunner":
        """Resolve `cfg`, and build a runner from it."""
        cfg = cfg if isinstance(cfg, Config) else Config(cfg)
        if cfg.get("resume") and cfg.get("follow_run", True):
            cfg = apply_resumed_run_config(cfg, cfg.work_dir, cfg.get("load_from"))
        resolver = DataResolver(cfg.get("downloads", {}))
        try:
            runner = super().from_cfg(resolve_config(cfg, resolver))
        except BUILD_ERRORS as error:
            raise UserError(describe_build_error(cfg, error)) from error
        runner.resolver = resolver
        return runner

    @property
    def classifier(self) -> ImageClassifier:
        """The model without its wrappers."""
        return unwrap_model(self.model)

    def setup_env(self, env_cfg: dict) -> None:
        settings = self.cfg.runtime
        if settings.get("keep_freed_memory"):
            runtime.keep_freed_memory()
        self.device = runtime.choose_device(settings.get("device"))
        self.precision = runtime.choose_precision(settings.get("precision", "auto"), self.device)
        compat.set_mmengine_device(self.device.type)
        if settings.get("threads"):
            torch.set_num_threads(settings["threads"])
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        elif self.launcher == "pytorch" and not is_distributed():
            torch.distributed.init_process_group("gloo")  # mmengine would look for a GPU.
        super().setup_env(env_cfg)

    def use_backend(self) -> AbstractContextManager:
        """Return a context that forces `runtime.backend`. `'auto'` keeps the user's setting."""
        name = self.cfg.runtime.get("backend", "auto")
        return use_backend(None if name == "auto" else name)

    def _log_env(self, env_cfg: dict) -> None:
        self.logger.info(f"Seed {self.seed}. The log and the full config are in {self.log_dir}")

    def _log_runtime(self) -> None:
        forms = {m.discretization for m in self.model.modules() if isinstance(m, MambaMixer)}
        with self.use_backend():
            scans = {resolve_backend(self.device, discretization=form) for form in forms}
        self.logger.info(
            f"Device {self.device}, {torch.get_num_threads()} threads, precision {self.precision}, "
            f"scan backend {', '.join(sorted(scans)) or 'not needed'}, torch {torch.__version__}"
        )

    def register_default_hooks(self, hooks: dict | None = None) -> None:
        # mmengine accepts `None` only for the hooks that it knows by name.
        stock = ("runtime_info", "timer", "sampler_seed", "logger", "param_scheduler", "checkpoint")
        enabled = {name: hook for name, hook in (hooks or {}).items() if hook or name in stock}
        super().register_default_hooks({"checkpoint": None, **enabled})

    def get_hooks_info(self) -> str:
        return ", ".join(type(hook).__name__ for hook in self.hooks)

    def dump_config(self) -> None:
        """Write nothing: the work directory is not locked yet."""

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        model = model.to(self.device)
        if not self.distributed:
            return revert_sync_batchnorm(model)
        # Phases freeze parameters after this wrap, and DDP must not wait for their gradients.
        options = dict(model_wrapper_cfg or {})
        options.setdefault("find_unused_parameters", self.cfg.get("find_unused_parameters", True))
        if not options["find_unused_parameters"] and any(
            phase.get("freeze") or phase.get("freeze_mamba") for phase in list_phases(self.cfg)
        ):
            raise UserError("find_unused_parameters must be True: a phase freezes parameters.")
        options.setdefault("broadcast_buffers", False)
        if self.device.type == "cuda":
            return super().wrap_model(options, model)
        has_sync_norms = any(isinstance(module, nn.SyncBatchNorm) for module in model.modules())
        if has_sync_norms or self.cfg.get("sync_bn") or "type" in options:
            raise UserError("SyncBN, sync_bn and model_wrapper_cfg.type need CUDA devices.")
        return MMDistributedDataParallel(module=model, device_ids=None, **options)

    def build_model(self, model: nn.Module | dict) -> nn.Module:
        model = super().build_model(model)
        classifier = unwrap_model(model)
        if getattr(classifier.data_preprocessor, "to_onehot", False):
            classifier.data_preprocessor.num_classes = count_outputs(classifier)
        return model

    def build_optim_wrapper(self, optim_wrapper: OptimWrapper | dict) -> OptimWrapper:
        stock = (None, "OptimWrapper", "AmpOptimWrapper")
        if isinstance(optim_wrapper, dict) and optim_wrapper.get("type") in stock:
            types = dict(fp32="OptimWrapper", bf16="AutocastOptimWrapper", fp16="AmpOptimWrapper")
            optim_wrapper = ConfigDict({**optim_wrapper, "type": types[self.precision]})
            if self.precision != "fp16":
                optim_wrapper.pop("loss_scale", None)
            optim_wrapper.pop("dtype", None)  # `precision` has replaced it.
            optimizer = optim_wrapper.optimizer
            is_default_lion = optimizer.get("type") == "Lion" and "use_triton" not in optimizer
            if self.device.type == "cuda" and is_default_lion:
                optim_wrapper.optimizer = {**optimizer, "type": "ForeachLion"}
            validate_custom_keys(self.cfg, dict(self.classifier.named_parameters()))
        return super().build_optim_wrapper(optim_wrapper)

    @cached_property
    def initial_checkpoint(self) -> Checkpoint | None:
        """The checkpoint that is resumed, fine-tuned or tested."""
        return read_checkpoint(self._load_from) if self._load_from else None

    @property
    def initial_meta(self) -> dict[str, Any]:
        """The metadata of `initial_checkpoint`, which is empty without one."""
        return self.initial_checkpoint["meta"] if self.initial_checkpoint else {}

    @cached_property
    def data(self) -> RunData:
        """The run's classes, manifests and record of training images."""
        # A fine-tuned model has a new split, and a resumed or tested one keeps its run's.
        source = self._load_from if self._resume or not self._is_training else None
        classes = (dataset.get("classes") for dataset in find_dataset_configs(self.cfg))
        return RunData(
            self.resolver,
            next(classes, ()) or (),
            Path(source).with_name(work_dir.SPLIT_FILE) if source else None,
            self.initial_meta.get("inherited" if self._resume else "trained_on"),
        )

    @cached_property
    def recipe(self) -> Recipe:
        """The settings that a resumed run must share with this one."""
        return create_recipe(self.cfg, self.data.compute_fingerprints(), len(self.train_dataloader))

    @property
    def is_synthetic(self) -> bool:
        """Whether the weights are trained on synthetic images."""
        roots = (root for manifest in self.data.train_manifests for root in manifest.roots)
        return bool(self.initial_meta.get("synthetic")) or any(map(is_synthetic, roots))

    def train(self) -> nn.Module:
        self._is_training, directory, resume_path = True, Path(self.work_dir), None
        if self._resume:
            resume_path = work_dir.find_resume_checkpoint(directory, self._load_from)
            self._load_from = str(resume_path)
            if self._randomness_cfg.get("seed") is None:  # The run drew its own seed.
                self.set_randomness(
                    **{**self._randomness_cfg, "seed": self.initial_meta.get("seed")}
                )
        with (
            work_dir.lock_work_dir(directory, resume_path) if is_main_process() else nullcontext(),
            self.use_backend(),
            self._report_build_errors(),
        ):
            return super().train()

    def val(self) -> dict:
        with self.use_backend(), self._report_build_errors():
            return super().val()

    def test(self) -> dict:
        with self.use_backend(), self._report_build_errors():
            return super().test()

    def call_hook(self, fn_name: str, **kwargs: Any) -> None:
        self._has_started |= fn_name in ("before_train_epoch", "before_val", "before_test")
        super().call_hook(fn_name, **kwargs)

    @contextmanager
    def _report_build_errors(self) -> Iterator[None]:
        """Convert an error from before the first batch into a `UserError` that names its key."""
        try:
            yield
        except BUILD_ERRORS as error:
            if self._has_started:
                raise
            raise UserError(describe_build_error(self.cfg, error)) from error

    def build_train_loop(self, loop: BaseLoop | dict) -> BaseLoop:
        if not isinstance(loop, dict):
            return loop
        loader, is_infinite = self._train_dataloader, loop.get("by_epoch") is False
        known = get_checkpoint_classes(self.initial_checkpoint) if self.initial_checkpoint else ()
        self.data.bind_training_dataset(loader.dataset, known)
        if is_infinite or loader.get("num_workers"):
            add_sample_seeds(loader, is_infinite)
        built = super().build_train_loop(loop)
        if built.dataloader.num_workers:  # Starting them must not draw from the model's generator.
            built.dataloader.generator = torch.Generator()
        if is_infinite:
            built.dataloader_iterator, built.dataloader._iterator = StepIterator(built), None
        if not len(built.dataloader):
            raise UserError("train_dataloader has no batch. Lower batch_size, or unset drop_last.")
        return built

    def build_val_loop(self, loop: BaseLoop | dict) -> BaseLoop:
        if isinstance(loop, dict):
            self.data.bind_evaluation_dataset(
                self._val_dataloader.dataset, "val_dataloader.dataset"
            )
        return super().build_val_loop(loop)

    def build_test_loop(self, loop: BaseLoop | dict) -> BaseLoop:
        with self._report_build_errors():
            if isinstance(loop, dict):
                if self.initial_checkpoint and not self._is_training:
                    self._apply_checkpoint_config(self.initial_checkpoint)
                dataset = self._test_dataloader.dataset
                self.data.bind_evaluation_dataset(dataset, "test_dataloader.dataset")
            return super().build_test_loop(loop)

    def _apply_checkpoint_config(self, checkpoint: Checkpoint) -> None:
        """Use the tested run's model and data, for tools that pass only a config."""
        cfg = apply_checkpoint_config(self.cfg, checkpoint, str(self._load_from))
        if cfg is self.cfg:
            return
        cfg.merge_from_dict(dict.fromkeys(DATALOADER_KEYS[:2]))  # The classes are the test data's.
        previous, self.cfg = self.cfg, resolve_config(cfg, self.resolver)
        self._test_dataloader = copy.deepcopy(self.cfg.test_dataloader)
        if get_model_config(self.cfg) != get_model_config(previous):
            model = copy.deepcopy(self.cfg.model)
            model.get("module", model).setdefault("data_preprocessor", self.cfg.data_preprocessor)
            self.model = self.wrap_model(None, self.build_model(copy.deepcopy(model)))

    def build_other_test_loop(self, dataset: dict) -> AutocastTestLoop:
        """Build a test loop like the config's, over the dataset config `dataset`."""
        loader = ConfigDict({**self.cfg.test_dataloader, "dataset": dataset})
        self.data.bind_evaluation_dataset(loader.dataset, "test_dataloader.dataset")
        return AutocastTestLoop(self, loader, copy.deepcopy(self.cfg.test_evaluator))

    def _init_model_weights(self) -> None:
        # Pretrained weights that a checkpoint replaces are not downloaded.
        if self.initial_checkpoint is None:
            validate_init_cfg(self.classifier)
            super()._init_model_weights()

    def load_or_resume(self) -> None:
        super().load_or_resume()
        if self.is_synthetic:
            self.logger.warning(SYNTHETIC_WARNING)
        if self._is_training:
            self._write_run_files()

    @master_only
    def _write_run_files(self) -> None:
        directory, cfg = Path(self.work_dir), copy.deepcopy(self.cfg)
        make_paths_absolute(cfg)
        if self._resume:  # The file describes the run from its start.
            source = Path(str(self._load_from)).parent
            path = source / work_dir.CONFIG_FILE
            stored = read_run_config(path) if path.is_file() else {}
            cfg.resume, cfg.load_from = (
                False,
                None if stored.get("resume") else stored.get("load_from"),
            )
            cfg.pop("follow_run", None)
            work_dir.copy_best_checkpoint(source, directory, self.initial_meta["epoch"])
        write_bytes(directory / work_dir.CONFIG_FILE, cfg.pretty_text.encode())
        for manifest in self.data.train_manifests[:1]:
            manifest.save_split_file(directory / work_dir.SPLIT_FILE)

    def _read_checkpoint(self, filename: str) -> Checkpoint:
        return (filename == self._load_from and self.initial_checkpoint) or read_checkpoint(
            filename
        )

    def load_checkpoint(self, filename: str, *_: Any, **__: Any) -> Checkpoint:
        checkpoint, classes = self._read_checkpoint(filename), tuple(self.data.classes)
        if self._is_training and not self._resume:
            transfer_weights(self.classifier, checkpoint, filename, classes)
            # `EMAHook` starts its average from these weights.
            loaded = {**checkpoint, "state_dict": self.classifier.state_dict()}
            loaded.pop("ema_state_dict", None)
            self.call_hook("after_load_checkpoint", checkpoint=loaded)
        else:
            stored = get_checkpoint_classes(checkpoint)
            if stored and classes and stored != classes:
                raise UserError(
                    f"{filename} knows the classes {', '.join(stored)}, and the data has "
                    f"{', '.join(classes)}. Set classes to those of the checkpoint."
                )
            if not self._is_training:
                validate_model_config(self.cfg, checkpoint, filename)
            self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
            load_weights(self.classifier, checkpoint, filename)
            self.logger.info(f"Loaded {filename}")
        self._has_loaded = True
        return checkpoint

    def resume(self, filename: str, *_: Any, **__: Any) -> None:
        validate_recipe(self.recipe, self._read_checkpoint(filename), filename)
        run_state.restore_training_state(self, self.load_checkpoint(filename), filename)
        self.logger.info(f"Resuming after epoch {self.epoch}, step {self.iter} of {self.max_iters}")

    @master_only
    def save_checkpoint(
        self,
        out_dir: str | Path,
        filename: str,
        *_: Any,
        save_optimizer: bool = True,
        meta: dict | None = None,
        **__: Any,
    ) -> None:
        step_count = meta["iter"] if meta and "iter" in meta else self.iter
        checkpoint = run_state.create_checkpoint(self, step_count, is_resumable=save_optimizer)
        write_checkpoint(Path(out_dir, filename), checkpoint)
