import json
import os
import socket
import subprocess
import sys

import pytest
import torch
from tiny import REPOSITORY_ROOT, TINY_CONFIG

PROBE = """
import torch
from mmpretrain.registry import HOOKS
from mmpretrain_mambacnn.engine.hooks.predictions import PredictionHook

@HOOKS.register_module()
class Probe(PredictionHook):
    def after_val(self, runner):
        state = runner.classifier.state_dict(), len(self.pop_samples(runner.val_loop))
        torch.save(state, f"{runner.work_dir}/rank{runner.rank}-epoch{runner.epoch}.pt")
"""


@pytest.mark.slow
def test_two_processes_stay_equal_and_count_each_image_once(dataset_directory, tmp_path):
    (tmp_path / "probe.py").write_text(PROBE)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    env = dict(
        os.environ,
        PYTHON=sys.executable,
        PORT=str(port),
        PYTHONPATH=os.pathsep.join(map(str, [tmp_path, REPOSITORY_ROOT])),
    )
    config = tmp_path / "config.py"
    config.write_text(
        f"_base_ = {TINY_CONFIG!r}\ncustom_imports = dict(imports=['probe'])\n"
        "default_hooks = dict(probe=dict(type='Probe'))"
    )
    options = [
        "--data-root",
        dataset_directory,
        "--work-dir",
        tmp_path,
        "--epochs",
        "3",
        "--device",
        "cpu",
    ]
    subprocess.run(
        [REPOSITORY_ROOT / "tools" / "dist_train.sh", config, "2", *options],
        env=env,
        check=True,
        timeout=400,
    )

    entries = json.loads((tmp_path / "split.json").read_text())["photos"]
    val_count, mamba = sum(entry["part"] == "val" for entry in entries), []
    assert val_count % 2, "The sampler must pad the validation split."
    for epoch in (1, 2, 3):
        (first, count), (second, _) = (
            torch.load(tmp_path / f"rank{r}-epoch{epoch}.pt") for r in (0, 1)
        )
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        assert count == val_count
        mamba.append(first["backbone.mamba.patch_embed.weight"])
    assert not torch.equal(mamba[0], mamba[1])
