"""Measure an exported web app in headless Chromium, against `mambacnn predict`.

    mambacnn export-web app
    python benchmarks/web.py app data/field

The app must hold the model that `--model` names. Images are sampled evenly from the directory.
Every fifth is enlarged to 12 megapixels and stored sideways with an EXIF orientation, as phones do.
"""

import argparse
import csv
import shutil
import statistics
import tempfile
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from playwright.sync_api import Page, expect, sync_playwright

from mmpretrain_mambacnn.apis.predict import predict
from mmpretrain_mambacnn.io.discovery import find_images
from mmpretrain_mambacnn.io.images import read_image

# The transposition that each EXIF orientation undoes.
STORED_TRANSPOSITIONS = {
    6: Image.Transpose.ROTATE_90,
    8: Image.Transpose.ROTATE_270,
    3: Image.Transpose.ROTATE_180,
}
# The longest gap between the callbacks of a 10 ms timer bounds the longest main-thread stall.
STALL_MONITOR = """
let previousTime = performance.now();
window.longestGap = 0;
setInterval(() => {
  const now = performance.now();
  longestGap = Math.max(longestGap, now - previousTime);
  previousTime = now;
}, 10);
"""


class CountingHandler(SimpleHTTPRequestHandler):
    byte_count = 0

    def send_header(self, keyword: str, value: str) -> None:
        if keyword == "Content-Length":
            CountingHandler.byte_count += int(value)
        super().send_header(keyword, value)

    def log_message(self, *_: object) -> None:
        pass


def write_samples(data_root: Path, directory: Path, count: int) -> list[Path]:
    sources, rng, paths = find_images(data_root), np.random.default_rng(0), []
    for index, position in enumerate(np.linspace(0, len(sources) - 1, count, dtype=int)):
        source = sources[position]
        if index % 5:
            paths.append(Path(shutil.copyfile(source, directory / f"{index}{source.suffix}")))
            continue
        image = Image.fromarray(read_image(source))
        size = (4000, 3000) if image.width > image.height else (3000, 4000)
        pixels = np.array(image.resize(size, Image.Resampling.BICUBIC), np.int16)
        pixels += rng.integers(-8, 9, pixels.shape, np.int16)  # Sensor noise, for the file size.
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation = [*STORED_TRANSPOSITIONS][index % 3]
        image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        paths.append(directory / f"{index}-12mp.jpg")
        image.transpose(STORED_TRANSPOSITIONS[orientation]).save(paths[-1], quality=92, exif=exif)
    return paths


def time_image(page: Page, path: Path, result_count: int) -> float:
    """Return the seconds from selecting `path` until its result is on the page."""
    start = time.perf_counter()
    page.set_input_files("#files", path)
    page.wait_for_function(
        "text => document.getElementById('progress-text').textContent.startsWith(text)",
        arg=f"{result_count} of {result_count} ",
        polling=20,
    )
    return time.perf_counter() - start


def run_app(url: str, paths: list[Path]) -> tuple[list[dict[str, str]], list[float]]:
    """Return the app's CSV rows and the seconds for each image, and print the other measures."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport=dict(width=390, height=844), bypass_csp=True)
        page.set_default_timeout(600_000)
        page.add_init_script(STALL_MONITOR)
        page.goto(url)
        expect(page.locator("#privacy")).to_be_visible(timeout=600_000)
        print(f"Chromium {browser.version}")
        print(f"First download: {CountingHandler.byte_count / 1e6:.1f} MB, uncompressed")
        page.context.set_offline(True)
        start = time.perf_counter()
        page.reload()
        page.locator("#privacy").wait_for()
        print(f"Offline start: {time.perf_counter() - start:.1f} s")
        seconds = [time_image(page, path, index + 1) for index, path in enumerate(paths)]
        print(f"Longest main-thread stall: at most {page.evaluate('longestGap'):.0f} ms")
        with page.expect_download() as download:
            page.click("#download")
        with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file)), seconds


def print_agreement(rows: list[dict[str, str]], paths: list[Path], model: str | None) -> None:
    """An image agrees if it has the same status and, where that is `ok`, the same diagnosis."""
    agreements, differences = [], [0.0]
    for row, expected in zip(rows, predict(paths, model), strict=True):
        diagnosis = expected.label if expected.status == "ok" else ""
        agreements.append((row["status"], row["diagnosis"]) == (expected.status, diagnosis))
        if not agreements[-1]:
            print(f"{row['path']}: app {row['status']} {row['diagnosis']}; predict {expected}")
        elif diagnosis:
            differences.append(abs(float(row["confidence"]) - expected.probabilities[diagnosis]))
    print(
        f"Agreement: {sum(agreements)} of {len(agreements)}, and {sum(agreements[::5])} of "
        f"{len(agreements[::5])} at 12 megapixels. "
        f"Largest difference in confidence: {max(differences):.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("app_directory", type=Path)
    parser.add_argument("data_root", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--count", type=int, default=100, help="number of images")
    parser.add_argument("--timing-only", action="store_true", help="skip `mambacnn predict`")
    args = parser.parse_args()
    handler = partial(CountingHandler, directory=args.app_directory)
    with (
        tempfile.TemporaryDirectory() as directory,
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as host,
    ):
        threading.Thread(target=host.serve_forever, daemon=True).start()
        paths = write_samples(args.data_root, Path(directory), args.count)
        rows, seconds = run_app(f"http://127.0.0.1:{host.server_port}", paths)
        host.shutdown()
        for name, values in [("All images", seconds), ("12 megapixels", seconds[::5])]:
            print(
                f"{name}: median {statistics.median(values):.2f} s, "
                f"from {min(values):.2f} to {max(values):.2f} s"
            )
        if not args.timing_only:
            print_agreement(rows, paths, args.model)


if __name__ == "__main__":
    main()
