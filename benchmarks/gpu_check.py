"""Run the GPU tests and benchmarks, each in its own process, and write one results file.

python benchmarks/gpu_check.py [--out results/gpu.json]
"""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

REPOSITORY_ROOT = Path(__file__).parents[1]
_OUTPUT_TAIL_CHARACTERS = 4000


class Step(NamedTuple):
    """Arguments of one Python process. Each JSON object that it prints is a measurement."""

    name: str
    arguments: Sequence[str]
    timeout_seconds: float


# The timeouts add up to less than ten minutes.
STEPS = (
    Step("tests", ["-m", "pytest", "-q", "-n", "4", "-m", "gpu", "--tb=short"], 270),
    Step("scan", ["benchmarks/gpu.py", "scan"], 120),
    Step("training", ["benchmarks/gpu.py", "training"], 180),
)


def run_step(step: Step) -> dict[str, Any]:
    """Return the step's status (`passed`, `failed` or `timeout`), measurements and output."""
    start_time = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-u", *step.arguments],
        cwd=REPOSITORY_ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        output = process.communicate(timeout=step.timeout_seconds)[0]
        status = "failed" if process.returncode else "passed"
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)  # Worker processes hold the pipe open too.
        output, status = process.communicate()[0], "timeout"
    lines = output.strip().splitlines()
    return dict(
        status=status,
        seconds=round(time.perf_counter() - start_time),
        measurements=[json.loads(line) for line in lines if line.startswith('{"')],
        output=lines[-1:] if status == "passed" else output[-_OUTPUT_TAIL_CHARACTERS:].splitlines(),
    )


def run_steps(steps: Sequence[Step], device_name: str, output_path: Path) -> bool:
    """Run every step, save the results after each, and return whether all passed."""
    results: dict[str, Any] = {}
    versions = dict(python=platform.python_version(), torch=torch.__version__)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    for step in steps:
        results[step.name] = result = run_step(step)
        print(f"{step.name}: {result['status']} in {result['seconds']} s", flush=True)
        document = dict(device=device_name, **versions, steps=results)
        output_path.write_text(json.dumps(document, indent=1) + "\n")
    return all(result["status"] == "passed" for result in results.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=REPOSITORY_ROOT / "results" / "gpu.json")
    output_path = parser.parse_args().out
    if not torch.cuda.is_available():
        sys.exit("error: torch finds no CUDA device, so no GPU test can run.")
    has_passed = run_steps(STEPS, torch.cuda.get_device_name(), output_path)
    print(f"Results: {output_path}")
    return int(not has_passed)


if __name__ == "__main__":
    sys.exit(main())
