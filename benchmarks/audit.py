"""Measure indexing, the audit and duplicate detection on real images.

python benchmarks/audit.py speed data/plantvillage [--scale 10]
python benchmarks/audit.py growth data/plantvillage [--count 1000]
python benchmarks/audit.py duplicates data/plantvillage [--contact-sheet false_positives.png]
python benchmarks/audit.py frames data/plantvillage
python benchmarks/audit.py leaves data/plantvillage

Times are CPU seconds, without imports.
"""

import argparse
import os
import random
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from mmpretrain_mambacnn.data.audit import audit_manifest
from mmpretrain_mambacnn.data.dedup.graph import group_indices, group_items
from mmpretrain_mambacnn.data.dedup.leakage import find_overlapping_paths
from mmpretrain_mambacnn.data.manifest import build_manifest
from mmpretrain_mambacnn.io.discovery import find_images
from mmpretrain_mambacnn.io.images import read_image

DUPLICATES_PER_EDIT = 200
EDITS = {
    "re-encoded": (),
    "resized": ("resize",),
    "flipped": ("flip",),
    "rotated": ("rotate",),
    "all edits": ("resize", "flip", "rotate"),
}


def time_tasks(root: Path, scratch: Path) -> None:
    tasks: dict[str, tuple[Callable[[], object], str]] = {
        "index": (lambda: build_manifest(root), "index"),
        "index, cached": (lambda: build_manifest(root), "index"),
        "audit": (lambda: audit_manifest(build_manifest(root)).format_summary(), "audit"),
    }
    print(f"{len(find_images(root))} images")
    for name, (task, cache_name) in tasks.items():
        os.environ["MAMBACNN_CACHE"] = str(scratch / f"cache-{root.name}-{cache_name}")
        start = time.process_time()
        task()
        print(f"  {name:<14}{time.process_time() - start:7.2f} s", flush=True)


def generate_crops(path: Path, count: int, rng: random.Random) -> Iterator[Image.Image]:
    """Yield random crops, which cost as much to decode as the original."""
    image = Image.fromarray(read_image(path))
    for _ in range(count):
        left, top, right, bottom = (rng.uniform(0, 0.2) * min(image.size) for _ in range(4))
        box = (left, top, image.width - right, image.height - bottom)
        yield image.resize(image.size, Image.Resampling.NEAREST, box)


def measure_speed(args: argparse.Namespace, scratch: Path) -> None:
    audit_manifest(build_manifest(args.root))  # Load the deferred imports.
    time_tasks(args.root, scratch)
    if args.scale == 1:
        return
    rng, large = random.Random(0), scratch / "large"
    for path in find_images(args.root):
        (large / path.parent.name).mkdir(parents=True, exist_ok=True)
        for index, crop in enumerate(generate_crops(path, args.scale, rng)):
            name = f"{index}-" + path.stem.replace("___", f"___C{index}")
            crop.save(large / path.parent.name / f"{name}.jpg")
    time_tasks(large, scratch)


def measure_growth(args: argparse.Namespace, scratch: Path) -> None:
    """Time a label table whose ten file names repeat in every directory, at two sizes."""
    rng, manifest = random.Random(0), build_manifest(args.root)
    audit_manifest(manifest)  # Load the deferred imports.
    for count in (args.count, 10 * args.count):
        root, rows = scratch / f"table{count}", ["file,label"]
        for index in range(count):
            record, name = rng.choice(manifest.records), f"plot{index // 10}/IMG_{index % 10}.jpg"
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            next(generate_crops(record.path, 1, rng)).save(root / name)
            rows.append(f"{name},{manifest.classes[record.label]}")
        (root / "labels.csv").write_text("\n".join(rows))
        time_tasks(root, scratch)


def write_duplicate(source: Path, edits: tuple[str, ...], rng: random.Random) -> Path:
    name = f"{rng.getrandbits(64):x}x"
    image = Image.fromarray(read_image(source))
    if "resize" in edits:
        scale = rng.uniform(0.3, 1.5)
        size = (round(image.width * scale), round(image.height * scale))
        image = image.resize(size, rng.choice(list(Image.Resampling)))
    if "flip" in edits:
        flips = [Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.FLIP_TOP_BOTTOM]
        image = image.transpose(rng.choice(flips))
    if "rotate" in edits:
        image = image.rotate(rng.choice([90, 180, 270]), expand=True)
    path = source.with_name(name + rng.choice([".jpg", ".jpg", ".webp"]))
    image.save(path, quality=rng.randint(40, 95))
    return path


def measure_duplicates(args: argparse.Namespace, scratch: Path) -> None:
    root, rng = link_images(args.root, scratch / "images"), random.Random(0)
    original = build_manifest(root, classes="all")
    paths = find_images(root)
    source_of = {
        write_duplicate(source, edits, rng): source
        for edits in EDITS.values()
        for source in rng.sample(paths, DUPLICATES_PER_EDIT)
    }
    audit = audit_manifest(build_manifest(root, classes="all"))
    records = {record.path: record for record in audit.manifest.records}
    found = sum(records[a].duplicate_set == records[b].duplicate_set for a, b in source_of.items())
    print(f"The audit finds {found} of {len(source_of)} generated duplicates")
    others = [
        images
        for images in audit.near_duplicates
        if len({records[source_of.get(r.path, r.path)].content_hash for r in images}) > 1
    ]
    print(f"{len(others)} sets join different original files")
    if args.contact_sheet:
        others_only = replace(audit, near_duplicates=others, exact_duplicates=[])
        others_only.save_contact_sheet(args.contact_sheet)

    groups = {record.group for record in original.select("train")}
    training = {record.path for record in original.records if record.group in groups}
    overlaps = find_overlapping_paths(list(source_of), original.create_training_record())
    counts = Counter(zip((path in training for path in source_of.values()), overlaps, strict=True))
    for is_training, title in ((True, "training"), (False, "other")):
        total = counts[is_training, True] + counts[is_training, False]
        print(f"Left out: {counts[is_training, True]} of {total} duplicates of {title} images")


def measure_frames(args: argparse.Namespace, scratch: Path) -> None:
    """Group simulated handheld clips, in one directory with one frame counter for each class."""
    rng, manifest, clip_of = random.Random(0), build_manifest(args.root), {}
    leaves = rng.sample(group_items(manifest.records, lambda record: record.group), 200)
    for clip, (record, *_) in enumerate(leaves):
        image = Image.fromarray(read_image(record.path)).resize((256, 256))
        directory = scratch / "frames" / manifest.classes[record.label]
        directory.mkdir(parents=True, exist_ok=True)
        for _ in range(5):
            left, top = rng.randint(15, 35), rng.randint(15, 35)
            frame = image.rotate(rng.uniform(-2, 2)).crop((left, top, left + 200, top + 200))
            path = directory / f"IMG_{len(clip_of)}.jpg"
            ImageEnhance.Brightness(frame).enhance(rng.uniform(0.8, 1.2)).save(path)
            clip_of[path] = clip
    records = build_manifest(scratch / "frames").records
    clips = group_items(records, lambda record: clip_of[record.path])
    groups = group_items(records, lambda record: record.group)
    print(f"{sum(len({r.split for r in c}) > 1 for c in clips)} of {len(clips)} clips span splits")
    print(
        f"{sum(len({clip_of[r.path] for r in g}) > 1 for g in groups)} groups join different clips"
    )


def measure_leaves(args: argparse.Namespace, scratch: Path) -> None:
    mapped_leaves = (record.filename.leaf for record in build_manifest(args.root).records)
    leaves = group_indices(leaf if ":::" in leaf else None for leaf in mapped_leaves)
    records = build_manifest(link_images(args.root, scratch / "unmapped")).records
    print(f"Of {len(leaves)} leaves in the map, without the map:")
    print(
        f"  {sum(len({records[i].split for i in leaf}) > 1 for leaf in leaves)} are in two splits"
    )
    # Repackaged data sets split by image. Training images in a test image's group are left out.
    groups = np.array([record.group for record in records])
    is_test = np.random.default_rng(0).random(len(groups)) < 0.2
    is_kept = ~np.isin(groups, groups[is_test])
    num_tested = sum(is_test[leaf].sum() for leaf in leaves)
    for name, is_train in (("as split", ~is_test), ("after leaving out", is_kept)):
        fraction = sum(is_test[leaf].sum() for leaf in leaves if is_train[leaf].any()) / num_tested
        print(f"  80/20 by image, {name}: {is_train.sum()} train, {fraction:.0%} of test leaks")


def link_images(source: Path, target: Path) -> Path:
    ignore = shutil.ignore_patterns("*.json")
    shutil.copytree(source.resolve(), target, ignore=ignore, copy_function=os.symlink)
    for directory, _, _ in os.walk(target):
        os.chmod(directory, 0o755)  # The source may be read-only.
    return target


def main() -> None:
    benchmarks = {
        "speed": measure_speed,
        "growth": measure_growth,
        "duplicates": measure_duplicates,
        "frames": measure_frames,
        "leaves": measure_leaves,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("root", type=Path)
    parser.add_argument("--scale", type=int, default=1, help="also time this multiple of the data")
    parser.add_argument("--count", type=int, default=1000, help="rows of the smaller table")
    parser.add_argument("--contact-sheet", type=Path, help="draw the sets that were not generated")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MAMBACNN_CACHE"] = str(Path(scratch) / "cache")
        benchmarks[args.benchmark](args, Path(scratch))


if __name__ == "__main__":
    main()
