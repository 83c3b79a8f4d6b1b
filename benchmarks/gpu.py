"""Time the scan and the training step on a GPU, against mamba-ssm, mambapy and timm.

python benchmarks/gpu.py scan|training

Each measurement is printed as one JSON line. mamba-ssm is excluded if it is not installed.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import peers
import timm
import torch
import torch.nn.functional as F
from lion_pytorch.foreach import Lion
from torch import Tensor, nn

from mmpretrain_mambacnn.apis import train_model
from mmpretrain_mambacnn.data.synthetic.leaves import write_synthetic_leaves
from mmpretrain_mambacnn.io.history import read_history
from mmpretrain_mambacnn.ops import selective_scan

HAS_MAMBA_SSM = find_spec("mamba_ssm") is not None
BATCH_SIZE, CHANNELS, STATE_SIZE = 32, 512, 16
SCAN_SHAPES = ((32, 196), (1, 196), (256, 196), (32, 784))
_ROUNDS = 5


def measure_milliseconds(run_step: Callable[[], object], step_count: int = 20) -> float:
    """Return the median over rounds of the wall time of one step, after a warm-up round."""
    durations = []
    for _ in range(1 + _ROUNDS):
        torch.cuda.synchronize()
        start_time = time.perf_counter()
        for _ in range(step_count):
            run_step()
        torch.cuda.synchronize()
        durations.append(1000 * (time.perf_counter() - start_time) / step_count)
    return round(statistics.median(durations[1:]), 4)


def build_scan_step(implementation: str, batch_size: int, length: int) -> Callable[[], object]:
    """Return a forward and backward pass of the gated scan, on bfloat16 sequences."""
    create_random = partial(torch.randn, device="cuda")
    u, delta, z, grad_y, B, C = (
        create_random(batch_size, length, width).bfloat16()
        for width in [CHANNELS] * 4 + [STATE_SIZE] * 2
    )
    A, D = -create_random(CHANNELS, STATE_SIZE).exp(), create_random(CHANNELS)
    inputs = dict(u=u, delta=delta, A=A, B=B, C=C, D=D, z=z, delta_bias=create_random(CHANNELS) - 3)
    scan: Callable[..., Tensor] = partial(selective_scan, discretization=implementation)
    if implementation == "mamba-ssm":  # It gets its own layout, with the length last.
        from mamba_ssm import selective_scan_fn as scan

        inputs = {name: x.mT.contiguous() if x.ndim == 3 else x for name, x in inputs.items()}
        grad_y = grad_y.mT.contiguous()
    leaves = [tensor.requires_grad_() for tensor in inputs.values()]
    return lambda: torch.autograd.grad(scan(**inputs, delta_softplus=True), leaves, grad_y)


def benchmark_scan() -> Iterator[dict[str, Any]]:
    """Yield each scan's time when launched from Python, and when replayed from a CUDA graph."""
    for batch_size, length in SCAN_SHAPES:
        for implementation in ["zoh", "euler", *["mamba-ssm"] * HAS_MAMBA_SSM]:
            run_step = build_scan_step(implementation, batch_size, length)
            eager_ms = measure_milliseconds(run_step)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                run_step()
            yield dict(
                implementation=implementation,
                shape=[batch_size, length, CHANNELS],
                eager_ms=eager_ms,
                device_ms=measure_milliseconds(graph.replay),
            )


def build_peer(name: str) -> nn.Module:
    if name == "efficientnet_b0":
        return timm.create_model(name, num_classes=5)
    model = peers.StockHybrid()
    if name == "timm with mamba-ssm":
        from mamba_ssm import Mamba

        for layer in model.mamba.layers:
            layer.mixer = Mamba(256)
    return model


def measure_peer_training(name: str) -> float:
    """Return a step's milliseconds in bfloat16 and channels-last, on tensors already on the GPU."""
    model = build_peer(name).to("cuda", memory_format=torch.channels_last)
    optimizer = Lion(model.parameters(), 1e-4, weight_decay=0.05)
    images = torch.randn(BATCH_SIZE, 224, 224, 3, device="cuda").permute(0, 3, 1, 2)
    labels = torch.randint(5, (BATCH_SIZE,), device="cuda")

    def run_step() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return measure_milliseconds(run_step)


def measure_training(directory: Path) -> float:
    """Return a joint-phase step's milliseconds in a real run, with data loading and mixing."""
    data_root = write_synthetic_leaves(directory / "leaves", per_class=240, size=256)
    options = {"model.backbone.cnn.pretrained": False, "log_level": "WARNING"}
    checkpoint = train_model(
        "mambacnn_tomato",
        data_root=data_root,
        work_dir=directory / "run",
        epochs=10,
        validate=False,
        cfg_options=options,
    )
    images_per_second = statistics.median(
        epoch["train/images_per_second"]
        for epoch in read_history(checkpoint.parent)
        if epoch["phase"] == "joint"
    )
    return round(1000 * BATCH_SIZE / images_per_second, 4)


def benchmark_training() -> Iterator[dict[str, Any]]:
    """Yield the milliseconds of a training step at batch 32 and 224 pixels."""
    with tempfile.TemporaryDirectory() as directory:
        yield dict(implementation="Mamba-CNN", step_ms=measure_training(Path(directory)))
    for name in [*["timm with mamba-ssm"] * HAS_MAMBA_SSM, "timm with mambapy", "efficientnet_b0"]:
        yield dict(implementation=name, step_ms=measure_peer_training(name))


def main() -> None:
    benchmarks = dict(scan=benchmark_scan, training=benchmark_training)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    for measurement in benchmarks[parser.parse_args().benchmark]():
        print(json.dumps(measurement), flush=True)


if __name__ == "__main__":
    main()
