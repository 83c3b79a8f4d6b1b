"""Time this package and its peers in alternating rounds, each in its own process.

python benchmarks/speed.py [SUITE ...] [--data-root DIRECTORY] [--released CHECKOUT]

The default suites are scan, infer, train, busy, sizes and backbones. The others are startup,
hybrid, memory and zoo. This module doesn't import torch, so that each process can configure OpenMP
first.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
RELEASED = "ours, released"
SPINNING = "ours, OpenMP's default"
# Short steps repeat for this long, so that waking the process is a small part of their time.
ROUND_SECONDS = 0.5
DEFAULT_SUITES = ["scan", "infer", "train", "busy", "sizes", "backbones"]


class Benchmark(NamedTuple):
    workload: str  # A function of workloads.py, without `run_`.
    implementations: tuple[str, ...]  # The others are compared with the first.
    options: dict[str, Any]
    busy_implementations: tuple[str, ...] = ()  # These also run beside one busy process.


class Measurement(NamedTuple):
    seconds_per_step: float
    peak_megabytes: float


class StopWorkload(BaseException):
    """Unwinds a workload after its last round."""


class StepTimer:
    """Reports a measurement after each round, and blocks until the next round starts."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.step_count, self.start_time = connection, 0, time.perf_counter()

    def end_step(self) -> None:
        self.step_count += 1
        if (seconds := time.perf_counter() - self.start_time) >= ROUND_SECONDS:
            peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            self.connection.send((seconds / self.step_count, peak_megabytes))
            if not self.connection.recv():
                raise StopWorkload
            self.step_count, self.start_time = 0, time.perf_counter()


def run_worker(connection: Connection, name: str, args: argparse.Namespace) -> None:
    """Run the workloads that arrive on `connection`, as the implementation `name`."""
    package_root = args.released if name == RELEASED else REPOSITORY_ROOT
    os.chdir(package_root)  # For `python -m` in subprocesses.
    sys.path.insert(0, str(package_root))
    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    if name == SPINNING:
        os.environ["GOMP_SPINCOUNT"] = "300000"
    if name.startswith("ours"):
        sys.argv[0] = "mambacnn"  # Start as the command does.
        import_module("mmpretrain_mambacnn")
    workloads = import_module("workloads")
    if name.startswith("ours") or "tuned" in name:
        workloads.apply_tuning()
    while True:
        workload, options = connection.recv()
        try:
            getattr(workloads, f"run_{workload}")(name, StepTimer(connection).end_step, **options)
        except StopWorkload:
            connection.send(None)
        else:
            raise RuntimeError(f"The workload {workload} of {name!r} ended before its last round")


@contextlib.contextmanager
def run_busy_process() -> Iterator[None]:
    """Keep one core busy inside the `with` block."""
    command = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield
        finally:
            process.kill()


class WorkerPool:
    """One process for each implementation, started at its first use."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.connections: dict[str, Connection] = {}
        self.processes: list[multiprocessing.process.BaseProcess] = []

    def get_connection(self, name: str) -> Connection:
        if name not in self.connections:
            context = multiprocessing.get_context("spawn")
            self.connections[name], child = context.Pipe()
            self.processes.append(context.Process(target=run_worker, args=(child, name, self.args)))
            self.processes[-1].start()
            child.close()
        return self.connections[name]

    def run_round(self, name: str) -> Measurement:
        time.sleep(0.05)  # The previous implementation's threads may still be spinning.
        self.connections[name].send(True)
        return Measurement(*self.connections[name].recv())

    def run_benchmark(self, benchmark: Benchmark, round_count: int) -> dict[str, list[Measurement]]:
        """Return each implementation's measurement of each round after a warm-up round."""
        names = [n for n in benchmark.implementations if n != RELEASED or self.args.released]
        connections = [self.get_connection(name) for name in names]
        for connection in connections:  # One at a time: spinning threads would slow the others.
            connection.send((benchmark.workload, benchmark.options))
            connection.recv()
        measurements: dict[str, list[Measurement]] = {}
        for _ in range(round_count):
            for name in names:
                measurements.setdefault(name, []).append(self.run_round(name))
                if name in benchmark.busy_implementations:
                    with run_busy_process():
                        measurements.setdefault(f"{name}, busy", []).append(self.run_round(name))
        for connection in connections:
            connection.send(False)
            connection.recv()
        return measurements

    def stop_workers(self) -> None:
        for process in self.processes:
            process.terminate()
        self.connections, self.processes = {}, []


def list_benchmarks(suite: str, args: argparse.Namespace) -> list[Benchmark]:
    def make_inference(batch: int, size: int, *others: str) -> Benchmark:
        names = "ours", RELEASED, "stock hybrid", *others
        return Benchmark("inference", names, dict(batch=batch, size=size))

    def make_training(batch: int, size: int, *others: str, is_busy: bool = False) -> Benchmark:
        options = dict(batch=batch, size=size, data_root=str(args.data_root))
        return Benchmark("training", ("ours", *others), options, ("ours",) if is_busy else ())

    if suite == "zoo":
        from mmpretrain_mambacnn.reporting.trials import ZOO_TRIALS

        configs = dict.fromkeys(trial.config for trial in ZOO_TRIALS)
        return [Benchmark("zoo_model", ("ours",), dict(batch=16, config=c)) for c in configs]
    image = dict(image_path=str(args.image_path))
    scans = "ours", RELEASED, "mambapy, tuned", "torch loop, tuned"
    suites = dict(
        scan=[Benchmark("scan", scans, dict(batch=32, length=196, state=16))],
        infer=[make_inference(1, 224, SPINNING), make_inference(32, 224)],
        train=[make_training(32, 224, RELEASED, SPINNING, "efficientnet_b0", is_busy=True)],
        busy=[
            Benchmark("predict", ("ours", SPINNING, RELEASED), image, ("ours", RELEASED)),
            Benchmark("server", ("ours",), image, ("ours",)),
        ],
        sizes=[
            *(make_inference(*shape) for shape in [(7, 224), (64, 160), (1, 448)]),
            *(make_training(*shape, RELEASED) for shape in [(7, 224), (64, 160), (2, 448)]),
        ],
        backbones=[
            Benchmark("backbone", ("ours", "timm"), dict(model_name=n, batch=b, training=t))
            for n in ("resnet50", "vit_small_patch16_224")
            for b, t in [(1, False), (7, False), (7, True)]
        ],
        startup=[Benchmark("command", ("ours", RELEASED, "import"), image)],
        hybrid=[make_training(32, 224, "stock hybrid, tuned")],
        memory=[
            Benchmark("scan", ("ours", "mambapy"), dict(batch=2, length=length, state=16))
            for length in (2, 196, 784, 3136, 12544)
        ],
    )
    if suite not in suites:
        sys.exit(f"Unknown suite {suite!r}. Choose from zoo, {', '.join(suites)}.")
    return suites[suite]


def print_result(benchmark: Benchmark, measurements: dict[str, list[Measurement]]) -> dict:
    """Print the median, range, ratio and peak memory, and return the result as a dict."""
    paths = "data_root", "image_path"
    options = {key: value for key, value in benchmark.options.items() if key not in paths}
    print(f"\n{benchmark.workload} {options}")
    milliseconds = {
        name: sorted(round(1000 * m.seconds_per_step, 2) for m in rounds)
        for name, rounds in measurements.items()
    }
    baseline = statistics.median(milliseconds[benchmark.implementations[0]])
    for name, values in milliseconds.items():
        median, value_range = statistics.median(values), f"({values[0]:.1f} to {values[-1]:.1f})"
        print(
            f"  {name:<24}{median:9.1f} ms {value_range:<22}{median / baseline:7.2f}×"
            f"{measurements[name][-1].peak_megabytes:8.0f} MB",
            flush=True,
        )
    return dict(work=benchmark.workload, **options, milliseconds=milliseconds)


def parse_arguments() -> argparse.Namespace:
    def resolve_path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=DEFAULT_SUITES)
    parser.add_argument("--data-root", type=resolve_path, help="images (default: synthetic ones)")
    parser.add_argument("--released", type=resolve_path, help="another checkout to compare with")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, help="a JSON file for the time of every round")
    return parser.parse_args()


def main() -> None:
    args, results = parse_arguments(), []
    with tempfile.TemporaryDirectory() as directory:
        if not args.data_root:
            from mmpretrain_mambacnn.data.synthetic.leaves import write_synthetic_leaves

            args.data_root = write_synthetic_leaves(Path(directory), per_class=150, size=256)
        images = (path for path in args.data_root.rglob("*") if path.suffix.lower() == ".jpg")
        args.image_path, pool = min(images), WorkerPool(args)
        try:
            for suite in args.suites:
                if suite in ("train", "hybrid", "memory"):  # These need memory, or measure it.
                    pool.stop_workers()
                for benchmark in list_benchmarks(suite, args):
                    measurements = pool.run_benchmark(benchmark, args.rounds)
                    results.append(print_result(benchmark, measurements))
                    if args.out:
                        args.out.write_text(json.dumps(results) + "\n")
        finally:
            pool.stop_workers()


if __name__ == "__main__":
    main()
