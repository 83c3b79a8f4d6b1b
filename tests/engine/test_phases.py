"""The settings of each phase, recorded from real runs."""

import math

import pytest
import torch
from mmengine.runner import Runner
from tiny import (
    QUICK_CFG_OPTIONS,
    TINY_CONFIG,
    InterruptHook,
    build_tiny_runner,
    record_training,
    write_config,
)

from mmpretrain_mambacnn.apis.config import load_config
from mmpretrain_mambacnn.engine import MambaRunner, PhaseSchedulerHook
from mmpretrain_mambacnn.engine.phases import Phase, allocate_epochs
from mmpretrain_mambacnn.errors import UserError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def recording(dataset_directory, tmp_path_factory):
    return record_training(
        build_tiny_runner(dataset_directory, tmp_path_factory.mktemp("phases"), epochs=5)
    )


def list_head_rates(steps):
    return [step["lr"]["head.fc.weight"] for step in steps]


@pytest.mark.parametrize(
    ("epochs", "lengths"),
    [
        (100, [10, 70, 20]),
        (10, [1, 7, 2]),
        (5, [1, 3, 1]),
        (3, [1, 1, 1]),
        (2, [0, 1, 1]),
        (1, [0, 1, 0]),
    ],
)
def test_epoch_count_scales_phases(epochs, lengths):
    spans = allocate_epochs([Phase("", 1, share) for share in (10, 70, 20)], epochs)
    assert [len(span) for span in spans] == lengths
    assert [epoch for span in spans for epoch in span] == list(range(epochs))


def test_warm_up_raises_lr_linearly(recording):
    steps = recording.select_steps(0)
    assert list_head_rates(steps) == pytest.approx(torch.linspace(1e-4, 3e-4, len(steps)).tolist())
    for step in steps:
        assert step["decay"]["head.fc.weight"] == 0.01
        assert type(step["loss"]).__name__ == "SoftmaxFocalLoss"
        assert step["loss"].gamma == 2
        assert step["augment"] is None
        assert not step["has_soft_labels"]


def test_joint_phase_mixes_on_cosine_schedule(recording):
    steps = recording.select_steps(1, 2, 3)
    angles = (math.pi * i / (len(steps) - 1) for i in range(len(steps)))
    assert list_head_rates(steps) == pytest.approx(
        [1e-5 + 29e-5 * (1 + math.cos(a)) / 2 for a in angles]
    )
    for step in steps:
        assert len(set(step["lr"].values())) == 1
        assert step["decay"]["head.fc.weight"] == 0.05
        assert type(step["loss"]).__name__ == "SoftmaxFocalLoss"
        assert step["has_soft_labels"]
        assert type(step["augment"]).__name__ == "MambaMix"
        assert step["augment"].alpha == 0.8


def test_fine_tune_decays_lr_by_depth(recording):
    depths = {
        "head.fc.weight": 0,
        "neck.gate.weight": 0,
        "backbone.mamba.layers.0.mixer.D": 1,
        "backbone.mamba.pos_embed": 2,
        "backbone.cnn.model.conv_head.weight": 1,
        "backbone.cnn.model.bn1.weight": 7,
    }
    for step in recording.select_steps(4):
        assert [step["lr"][n] for n in depths] == pytest.approx(
            [1e-5 * 0.8**d for d in depths.values()]
        )
        assert step["decay"]["head.fc.weight"] == 0.05
        assert step["loss"].label_smooth_val == 0.1
        assert step["augment"] is None
        assert not step["has_soft_labels"]


def test_only_matrices_and_kernels_decay(recording):
    for name, decay in recording.steps[-1]["decay"].items():
        exempt = (
            name.endswith(("bias", "_log", ".D", ".D_b", "pos_embed"))
            or ".bn" in name
            or ".norm" in name
        )
        assert (decay == 0) == exempt, name


def test_mamba_is_frozen_only_in_warm_up(recording):
    start, warm, joint = recording.parameters[:3]
    for name in start:
        assert torch.equal(start[name], warm[name]) == (".mamba." in name), name
        assert not torch.equal(warm[name], joint[name]), name


def test_resumed_run_continues_in_its_phase(dataset_directory, tmp_path, recording):
    runner = build_tiny_runner(dataset_directory, tmp_path, epochs=5)
    runner.register_hook(InterruptHook(epoch=2))
    with pytest.raises(KeyboardInterrupt):
        runner.train()
    resumed = record_training(
        build_tiny_runner(dataset_directory, tmp_path, epochs=5, cfg_options=dict(resume=True))
    )
    for key in ("epoch", "lr", "decay", "has_soft_labels", "loss_value"):
        assert [step[key] for step in resumed.steps] == [
            step[key] for step in recording.select_steps(2, 3, 4)
        ]


@pytest.mark.parametrize(
    ("backbone", "width"),
    [
        (dict(type="ResNet", depth=18, base_channels=8, stem_channels=8), 64),
        (dict(type="VisionMamba", arch="tiny"), 32),
    ],
)
def test_single_branch_is_not_frozen_with_plain_runner(
    dataset_directory, tmp_path, backbone, width
):
    cfg = load_config(
        TINY_CONFIG, data_root=dataset_directory, work_dir=tmp_path, cfg_options=QUICK_CFG_OPTIONS
    )
    cfg.model.backbone, cfg.model.neck = backbone, dict(type="GlobalAveragePooling")
    cfg.pop("runner_type")
    cfg.model.head.in_channels, cfg.train_cfg.max_epochs = width, 3
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = cfg.default_hooks.checkpoint = None
    start, warm = record_training(Runner.from_cfg(cfg)).parameters[:2]
    assert not any(torch.equal(start[name], warm[name]) for name in start)


def test_frozen_norms_keep_their_statistics(dataset_directory, tmp_path):
    phases = [dict(name="head", lr=1e-3, freeze=["backbone"])]
    runner = build_tiny_runner(dataset_directory, tmp_path, 1, {"train_phases": phases})
    runner.train()
    assert not runner.model.backbone.cnn.model.bn1.running_mean.any()


def test_misspelled_frozen_module_is_rejected(dataset_directory, tmp_path):
    phases = [dict(name="first", lr=1e-3), dict(name="second", lr=1e-3, freeze=["backbon"])]
    with pytest.raises(UserError, match="second can't freeze"):
        build_tiny_runner(dataset_directory, tmp_path, 2, {"train_phases": phases}).train()
    assert not list(tmp_path.glob("*.pth"))


def test_fused_kernels_match_reference_loss_curve(dataset_directory, tmp_path, recording):
    options = dict(precision="fp32", backend="reference")
    plain = record_training(build_tiny_runner(dataset_directory, tmp_path, epochs=5, **options))
    curves = ([step["loss_value"] for step in run.steps] for run in (recording, plain))
    assert next(curves) == pytest.approx(next(curves), rel=0.03)


# The paper's schedule in the syntax of release 0.1.0.
ABSOLUTE_PHASES = """
focal = dict(type="SoftmaxFocalLoss", gamma=2.0)
phases = [
    dict(name="warm-up", share=10, lr=1e-4, final_lr=3e-4, weight_decay=0.01, loss=focal,
         freeze_mamba=True),
    dict(name="joint", share=70, lr=3e-4, final_lr=1e-5, curve="cosine", weight_decay=0.05,
         loss=focal, batch_augments=[dict(type="MambaMix", alpha=0.8)]),
    dict(name="fine-tune", share=20, lr=1e-5, layer_decay=0.8, weight_decay=0.05,
         loss=dict(type="LabelSmoothLoss", label_smooth_val=0.1)),
]
custom_hooks = [dict(type="PhaseSchedulerHook", phases=phases)]
"""


def record_config(source, data_root, work_dir, epochs):
    cfg = load_config(
        write_config(work_dir, source),
        data_root=data_root,
        work_dir=work_dir,
        device="cpu",
        cfg_options={**QUICK_CFG_OPTIONS, "train_cfg.max_epochs": epochs},
    )
    return record_training(MambaRunner.from_cfg(cfg))


def test_default_schedule_equals_absolute_phases(dataset_directory, tmp_path, recording):
    absolute = record_config(ABSOLUTE_PHASES, dataset_directory, tmp_path, epochs=5)
    for key in ("lr", "decay", "has_soft_labels", "loss_value"):
        assert absolute.list_values(key) == recording.list_values(key)
    assert sum(isinstance(hook, PhaseSchedulerHook) for hook in absolute.runner.hooks) == 1


@pytest.mark.parametrize(
    ("head", "loss_type"),
    [("dict()", "CrossEntropyLoss"), ("dict(loss=dict(gamma=1.0))", "SoftmaxFocalLoss")],
)
def test_absolute_phase_keeps_its_defaults(dataset_directory, tmp_path, head, loss_type):
    source = f"""
        model = dict(head={head})
        custom_hooks = [dict(type="PhaseSchedulerHook", phases=[dict(name="only", lr=2e-3)])]
    """
    for step in record_config(source, dataset_directory, tmp_path, epochs=1).steps:
        assert (set(step["lr"].values()), set(step["decay"].values())) == ({2e-3}, {0})
        assert (type(step["loss"]).__name__, step["augment"]) == (loss_type, None)


@pytest.mark.parametrize("worker_count", [0, 1])
@pytest.mark.parametrize(
    "loop", [dict(max_epochs=2), dict(_delete_=True, by_epoch=False, max_iters=10)]
)
def test_phase_pipeline_reaches_wrapped_dataset(dataset_directory, tmp_path, worker_count, loop):
    pipeline = [dict(type="LoadPhoto"), dict(type="ResizeFrame", size=32), dict(type="PackInputs")]
    inner = load_config(TINY_CONFIG, data_root=dataset_directory).train_dataloader.dataset
    cfg_options = {
        "train_cfg": dict(loop),
        "train_phases": [dict(name="large"), dict(name="small", pipeline=pipeline)],
        "train_dataloader.num_workers": worker_count,
        "train_dataloader.dataset": dict(
            _delete_=True, type="RepeatDataset", times=1, dataset=inner
        ),
    }
    recording = record_training(build_tiny_runner(dataset_directory, tmp_path, 2, cfg_options))
    assert [shape[-1] for shape in recording.list_values("input_shape")] == [64] * 5 + [32] * 5
