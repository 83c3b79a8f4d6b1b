"""The driver behind `make test-gpu`, with steps that need no GPU."""

import json
import runpy

import pytest
import torch
from tiny import REPOSITORY_ROOT


@pytest.fixture(scope="module")
def driver():
    return runpy.run_path(str(REPOSITORY_ROOT / "benchmarks" / "gpu_check.py"))


def test_steps_after_a_failure_and_a_timeout_still_run(driver, tmp_path):
    steps = [
        driver["Step"]("failing", ["-c", "raise RuntimeError('illegal memory access')"], 60),
        driver["Step"]("hanging", ["-c", "import os, time; os.fork(); time.sleep(600)"], 0.5),
        driver["Step"]("passing", ["-c", """print('log'); print('{"step_ms": 1.5}')"""], 60),
    ]
    output_path = tmp_path / "results" / "gpu.json"

    assert not driver["run_steps"](steps, "test device", output_path)

    results = json.loads(output_path.read_text())["steps"]
    assert [result["status"] for result in results.values()] == ["failed", "timeout", "passed"]
    assert results["failing"]["output"][-1] == "RuntimeError: illegal memory access"
    assert results["passing"]["measurements"] == [{"step_ms": 1.5}]
    assert driver["run_steps"](steps[2:], "test device", output_path)


def test_missing_gpu_is_an_error_and_keeps_the_results_file(driver, tmp_path, monkeypatch):
    output_path = tmp_path / "gpu.json"
    output_path.write_text("earlier results")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("sys.argv", ["gpu_check.py", "--out", str(output_path)])
    with pytest.raises(SystemExit, match="no CUDA device"):
        driver["main"]()
    assert output_path.read_text() == "earlier results"
