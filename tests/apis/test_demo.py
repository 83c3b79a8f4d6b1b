import math

import pytest
from tiny import run_python

from mmpretrain_mambacnn.apis.runs import load_run, summarise


@pytest.mark.slow
def test_demo_command_trains_a_network_that_learns(tmp_path):
    (tmp_path / "demo").mkdir()
    output = run_python("-m", "mmpretrain_mambacnn", "demo", "--work-dir", tmp_path)
    page = tmp_path / "demo-2" / "report" / "index.html"
    assert str(page) in output
    assert "Synthetic data" in page.read_text("utf-8")
    summary = summarise(load_run(tmp_path / "demo-2"))
    # The network starts from random weights. Chance is 20%, with a cross-entropy of log(5).
    assert summary["conditions"]["clean"]["top1_interval"][0] > 50
    assert summary["history"][-1]["val/loss"] < 0.7 * math.log(5)
