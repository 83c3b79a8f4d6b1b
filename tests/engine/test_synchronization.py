"""A training step reads no tensor on the host between log lines."""

import pytest
import torch
from lion_pytorch import Lion
from mmengine.hooks import Hook
from tiny import build_tiny_runner
from torch.profiler import ProfilerActivity, profile

from mmpretrain_mambacnn.engine.optim_wrapper import ForeachLion

# Each of these waits for the device on a GPU.
SYNCHRONIZING_OPERATORS = {"aten::_local_scalar_dense", "aten::nonzero", "aten::equal"}


class ProfilingHook(Hook):
    """Count synchronizing operators in the third and fourth step of each epoch."""

    priority = "HIGHEST"

    def __init__(self):
        self.counts = []

    def before_train_iter(self, runner, batch_idx, **_):
        if batch_idx == 2:
            self.profiler = profile(activities=[ProfilerActivity.CPU])
            self.profiler.start()
        elif batch_idx == 4:
            self.profiler.stop()
            names = [event.name() for event in self.profiler.profiler.kineto_results.events()]
            self.counts.append(sum(name in SYNCHRONIZING_OPERATORS for name in names))


@pytest.mark.slow
@pytest.mark.parametrize(("log_interval", "is_synchronized"), [(50, False), (1, True)])
def test_only_log_steps_synchronize(dataset_directory, tmp_path, log_interval, is_synchronized):
    cfg_options = {
        "default_hooks.logger.interval": log_interval,
        "optim_wrapper.clip_grad.max_norm": 1.0,
    }
    runner = build_tiny_runner(dataset_directory, tmp_path, 3, cfg_options)
    runner.register_hook(hook := ProfilingHook())
    runner.train()
    assert [count > 0 for count in hook.counts] == [is_synchronized] * 3


def test_foreach_lion_skips_frozen_group():
    def run_steps(optimizer_class):
        frozen, trained = (torch.nn.Parameter(torch.linspace(-1, 1, 6)) for _ in range(2))
        groups = [dict(params=[frozen]), dict(params=[trained])]
        optimizer = optimizer_class(groups, lr=0.1, weight_decay=0.5)
        for _ in range(3):
            trained.grad = trained.detach().cos() - 0.8
            optimizer.step()
        assert len(optimizer.param_groups) == 2
        return frozen, trained

    torch.testing.assert_close(run_steps(ForeachLion), run_steps(Lion))
