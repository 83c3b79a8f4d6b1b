"""Time the interfaces that users call, and compare ONNX exports with `predict`, on real images.

python benchmarks/interfaces.py predict|command|memory|serve|export DIRECTORY [--model M]
python benchmarks/interfaces.py onnx-speed|onnx-agreement DIRECTORY --onnx FILE... [--model M]
"""

import argparse
import itertools
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps

from mmpretrain_mambacnn.apis.export import export
from mmpretrain_mambacnn.apis.predict import predict
from mmpretrain_mambacnn.apis.predictor import Predictor
from mmpretrain_mambacnn.engine.runtime import keep_freed_memory
from mmpretrain_mambacnn.inference.onnx_classifier import create_session
from mmpretrain_mambacnn.io.discovery import find_images
from mmpretrain_mambacnn.io.images import read_image, resize_image

COMMAND = [sys.executable, "-m", "mmpretrain_mambacnn"]


def measure_median_seconds(*tasks: Callable[[], object], rounds: int = 3) -> list[float]:
    """Time the tasks in alternation, after one warm-up round."""
    durations: list[list[float]] = [[] for _ in tasks]
    for _ in range(rounds + 1):
        for task, seconds in zip(tasks, durations, strict=True):
            start = time.perf_counter()
            task()
            seconds.append(time.perf_counter() - start)
    return [statistics.median(seconds[1:]) for seconds in durations]


def sample_images(root: Path, count: int) -> list[Path]:
    """Return a seeded random sample of the images under `root`."""
    paths = find_images(root)
    return [paths[index] for index in np.random.default_rng(0).permutation(len(paths))[:count]]


def write_phone_image(image: np.ndarray, path: Path) -> Path:
    """Save `image` as a phone would: 12 megapixels, with sensor noise and an EXIF rotation."""
    pixels = resize_image(np.rot90(image), 4000, 3000).clip(0, 249)
    pixels += np.random.default_rng(0).integers(7, size=(3000, 4000, 1), dtype=np.uint8)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(pixels).save(path, quality=92, exif=exif)
    return path


def build_mosaic(paths: Sequence[Path]) -> np.ndarray:
    """Join nine images in a 3×3 grid, which stands for a whole plant."""
    tiles = [resize_image(read_image(path), 416, 416) for path in paths[:9]]
    return np.vstack([np.hstack(tiles[start : start + 3]) for start in (0, 3, 6)])


def get_resident_megabytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20


def time_predict(args: argparse.Namespace, directory: Path) -> None:
    predictor, paths = Predictor(args.model), sample_images(args.root, args.count or 32)

    def run_predict(images: object) -> None:
        list(predict(images, predictor))

    pixels = torch.from_numpy(np.stack([predictor.load_image(path) for path in paths]))
    batches = predictor.model.preprocess_pixels(pixels).split(16)
    bare, total = measure_median_seconds(
        torch.no_grad()(lambda: [predictor.model.classifier(batch) for batch in batches]),
        partial(run_predict, paths),
    )
    print(f"Images/s: bare model {len(paths) / bare:.1f}, directory {len(paths) / total:.1f}")
    images = {
        "One image": paths[0],
        "12 megapixels": write_phone_image(read_image(paths[0]), directory / "leaf.jpg"),
        "12-megapixel mosaic": write_phone_image(build_mosaic(paths), directory / "plant.jpg"),
    }
    tasks = [partial(run_predict, path) for path in images.values()]
    for name, seconds in zip(images, measure_median_seconds(*tasks, rounds=5), strict=True):
        print(f"{name}: {1000 * seconds:.0f} ms")


def time_command(args: argparse.Namespace, directory: Path) -> None:
    commands = (
        [sys.executable, "-c", "import mmpretrain.models"],
        [*COMMAND, "predict", sample_images(args.root, 1)[0], *get_model_flags(args)],
    )
    tasks = (partial(subprocess.run, item, capture_output=True, check=True) for item in commands)
    imports, total = measure_median_seconds(*tasks, rounds=1)
    print(f"Importing mmpretrain.models {imports:.1f} s, the whole command {total:.1f} s")


def get_model_flags(args: argparse.Namespace) -> list[str]:
    return ["--model", args.model] if args.model else []


def time_export(args: argparse.Namespace, directory: Path) -> None:
    start = time.perf_counter()
    print(export(directory / "model.onnx", args.model))
    print(f"{time.perf_counter() - start:.0f} s")


def measure_memory(args: argparse.Namespace, directory: Path) -> None:
    total = args.count or 10_000
    paths = list(itertools.islice(itertools.cycle(find_images(args.root)), total))
    for count, _ in enumerate(predict(paths, args.model), 1):
        if count in (total // 10, total):
            print(f"{count} images: {get_resident_megabytes(os.getpid())} MB")


def time_server(args: argparse.Namespace, directory: Path) -> None:
    paths = sample_images(args.root, args.count or 50)
    expected = {item.path: item.probabilities for item in predict(paths, args.model)}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)

    def send_request(path: Path) -> tuple[str, float]:
        start = time.perf_counter()
        response = client.post("/api/predict", content=path.read_bytes())
        outcome = "busy" if response.status_code == 503 else "incorrect"
        if actual := response.json().get("probabilities"):
            differences = (abs(actual[name] - p) for name, p in expected[str(path)].items())
            outcome = "correct" if max(differences) < 1e-4 else outcome
        return outcome, time.perf_counter() - start

    command = [*COMMAND, "serve", "--port", str(port), *get_model_flags(args)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            results, memory, start = [], [], time.perf_counter()
            with ThreadPoolExecutor(16) as clients:
                for result in clients.map(send_request, paths * 10):
                    results.append(result)
                    memory.append(get_resident_megabytes(server.pid))
            seconds = time.perf_counter() - start
        finally:
            server.terminate()
    outcomes, latencies = zip(*results, strict=True)
    print(f"{dict(Counter(outcomes))}, {len(results) / seconds:.1f} requests/s")
    print(
        f"95th percentile {1000 * np.quantile(latencies, 0.95):.0f} ms; "
        f"{memory[len(memory) // 5]} MB, then {memory[-1]} MB"
    )


def compare_onnx_files(args: argparse.Namespace, directory: Path) -> None:
    """Pass each image at full size, as the client in docs/deploy.md does."""
    paths = sample_images(args.root, args.count or 100)
    paths += [
        write_phone_image(read_image(path), directory / f"{index}.jpg")
        for index, path in enumerate(paths[::10])
    ]
    predictor = Predictor(args.model)
    expected = [(item.label, item.status == "uncertain") for item in predictor(paths)]
    for file in args.onnx:
        session, match_count = create_session(file.read_bytes()), 0
        for path, result in zip(paths, expected, strict=True):
            pixels = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
            scores, uncertain, *_ = session.run(None, {"image": pixels[None]})
            match_count += (predictor.classes[scores.argmax()], uncertain[0]) == result
        print(f"{file.name}: label and flag equal predict's on {match_count} of {len(paths)}")


def time_onnx_files(args: argparse.Namespace, directory: Path) -> None:
    paths = sample_images(args.root, 9)
    for file in args.onnx:
        predictor = Predictor(file)
        images = [predictor.load_image(source) for source in (paths[0], build_mosaic(paths))]
        tasks = [partial(predictor.classify_images, [image], [""]) for image in images]
        single, mosaic = (1000 * seconds for seconds in measure_median_seconds(*tasks))
        megabytes = file.stat().st_size / 1e6
        print(f"{file.name}: {megabytes:.1f} MB, one leaf {single:.0f} ms, mosaic {mosaic:.0f} ms")


TASKS = {
    "predict": time_predict,
    "command": time_command,
    "memory": measure_memory,
    "serve": time_server,
    "export": time_export,
    "onnx-speed": time_onnx_files,
    "onnx-agreement": compare_onnx_files,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("root", type=Path, help="a directory of images")
    parser.add_argument("--model", help="default: the shipped model")
    parser.add_argument("--onnx", nargs="+", type=Path, default=[], help="exports of the model")
    parser.add_argument("--count", type=int, help="the number of images")
    args = parser.parse_args()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as directory:
        TASKS[args.task](args, Path(directory))


if __name__ == "__main__":
    main()
