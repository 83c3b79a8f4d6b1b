"""Cross-validate the eleven-class recipe with whole sources excluded, for the model card.

python benchmarks/field.py [--config NAME] [--data DIR] [--work-dir DIR] [--model FILE] [--out F]

Each fold is trained and predicted once; a rerun reuses the files in the work directory.
"""

import argparse
import csv
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from shutil import copyfile
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import binomtest

from mmpretrain_mambacnn.apis.config import load_config
from mmpretrain_mambacnn.apis.predictor import Predictor
from mmpretrain_mambacnn.apis.train import train
from mmpretrain_mambacnn.data.manifest import build_manifest
from mmpretrain_mambacnn.data.sources.field import FILE_LIST
from mmpretrain_mambacnn.data.synthetic.no_leaf import HELD_OUT_IMAGES, crop_sample_image
from mmpretrain_mambacnn.engine.runtime import keep_freed_memory
from mmpretrain_mambacnn.evaluation.calibration import fit_calibration
from mmpretrain_mambacnn.io.files import read_json, write_json
from mmpretrain_mambacnn.io.images import read_image, resize_image

CLASSES = list(load_config("dinov2_tomato_field").classes)
SOURCES = ("taiwan", "roboflow", "plantdoc")
TILE_SIZE, MOSAIC_COUNT, SAMPLE_COUNT = 416, 25, 30


class Fold(NamedTuple):
    """What one training run omits."""

    sources: Sequence[str]
    unseen_class: str | None = None  # It has no other source, so it serves as an unseen disease.
    split_classes: Sequence[str] = ()  # Single-source classes, of which 25% of the groups test.
    unseen_crops: Sequence[str] = ()


FOLDS = dict(
    taiwan=Fold(("taiwan",), "powdery_mildew"),
    roboflow=Fold(("roboflow_web", "roboflow_plain"), "leaf_miner"),
    # The CNN branch was trained on PlantDoc's training split, so PlantDoc cannot be left out.
    split=Fold(
        (),
        split_classes=("powdery_mildew", "leaf_miner"),
        unseen_crops=("Cherry leaf", "grape leaf", "grape leaf black rot", "Peach leaf"),
    ),
)


class Case(NamedTuple):
    """One test image. `group` decides which half of the calibration it belongs to."""

    kind: str
    image: np.ndarray
    label: str = ""
    source: str = ""
    group: str = ""


def is_plantdoc_test_image(row: dict) -> bool:
    """Return whether `row` is in PlantDoc's own test split of the five classes."""
    is_test = row["source"] == "plantdoc" and row["repository_path"].startswith("test/")
    return is_test and row["label"] in CLASSES[:5]


def split_fold(fold: Fold) -> tuple[list[dict], list[dict]]:
    """Return the training rows and the test rows of the packaged image list."""
    with FILE_LIST.open(encoding="utf-8") as file:
        rows = [
            dict(r, label=r["path"].split("/")[2]) for r in csv.DictReader(file, delimiter="\t")
        ]
    test_rows = [
        row
        for row in rows
        if row["source"] in fold.sources
        or (row["label"] in fold.split_classes and zlib.crc32(row["group"].encode()) % 8 < 2)
        or (not fold.sources and is_plantdoc_test_image(row))
    ]
    test_groups = {row["group"] for row in test_rows}
    cnn_groups = {
        row["group"]
        for row in rows
        if row["source"] == "plantdoc" and not is_plantdoc_test_image(row)
    }
    return (
        [row for row in rows if row["group"] not in test_groups],
        [row for row in test_rows if row["group"] not in cnn_groups],
    )


def train_fold(fold: Fold, config: str, data: Path, work_dir: Path) -> Path:
    """Train `config` without the fold's test images, and return the checkpoint."""
    for row in split_fold(fold)[0]:
        (work_dir / row["path"]).parent.mkdir(parents=True, exist_ok=True)
        copyfile(data / "field-tomato11" / row["path"], work_dir / row["path"])
    cfg = load_config(config)
    cfg.train_dataloader.dataset.update(
        data_root=[
            str(data / "plantvillage"),
            str(data / "field-tomato11/lab"),
            str(work_dir / "field"),
        ],
        classes=[name for name in CLASSES if name != fold.unseen_class],
        unknown_root=[str(data / "field-tomato11/other-crops")],
        held_out=list(fold.unseen_crops),
    )
    cfg.test_dataloader.dataset.classes = cfg.train_dataloader.dataset.classes
    return train(cfg, work_dir=work_dir / "run", validate=False)


def generate_fold_cases(fold: Fold, data: Path) -> Iterator[Case]:
    """Yield the fold's test images, and the mosaics and grayscale copies made from them."""
    root, rng, left_out = data / "field-tomato11", np.random.default_rng(0), []
    for row in split_fold(fold)[1]:
        kind = "field" if row["source"] in fold.sources else "split by group"
        kind = "unseen disease" if row["label"] == fold.unseen_class else kind
        image = read_image(root / row["path"], 672)
        yield (case := Case(kind, image, row["label"], row["source"], row["group"]))
        left_out += [case] * (kind == "field")
    for name in fold.unseen_crops:
        for path in sorted((root / "other-crops/train" / name).iterdir()):
            yield Case("unseen crop", read_image(path, 672), source=name)

    healthy = [case for case in left_out if case.label == "healthy"]
    diseased = [case for case in left_out if case.label != "healthy"]
    diseased = [diseased[index] for index in rng.permutation(len(diseased))]
    for case in diseased[:SAMPLE_COUNT]:
        gray = case.image.mean(2, keepdims=True).astype(np.uint8).repeat(3, 2)
        yield case._replace(kind="grayscale", image=gray)
    for _ in range(SAMPLE_COUNT):
        yield Case("no leaf", crop_sample_image(rng, HELD_OUT_IMAGES)[..., ::-1])
    if len(healthy) >= 9:
        for case in diseased[: 2 * MOSAIC_COUNT] + healthy[:MOSAIC_COUNT]:
            others = [other for other in healthy if other is not case]
            tiles = [case, *(others[index] for index in rng.permutation(len(others))[:8])]
            images = [
                resize_image(tiles[i].image, TILE_SIZE, TILE_SIZE) for i in rng.permutation(9)
            ]
            mosaic = np.vstack([np.hstack(images[start : start + 3]) for start in (0, 3, 6)])
            yield case._replace(kind="mosaic", image=mosaic)


def generate_lab_cases(data: Path) -> Iterator[Case]:
    """Yield the test split of the lab images."""
    manifest = build_manifest([data / "plantvillage", data / "field-tomato11/lab"], classes=CLASSES)
    for record in manifest.select("test"):
        yield Case("lab", read_image(record.path), CLASSES[record.label], "lab", record.group)


@torch.no_grad()
def predict_cases(checkpoint: Path | str, cases: Iterator[Case]) -> list[dict]:
    """Return each case's uncalibrated logits, for the eleven classes and the unknown output."""
    predictor, results = Predictor(checkpoint), []
    classifier = predictor.model.classifier
    columns = [*map(CLASSES.index, predictor.classes), len(CLASSES)]
    for case in cases:
        pixels = torch.from_numpy(np.stack([predictor.load_image(case.image)])).to(predictor.device)
        features = classifier.extract_feat(predictor.model.preprocess_pixels(pixels))
        logits = np.full(len(CLASSES) + 1, -1e4)
        logits[columns] = classifier.head(features)[0].tolist()
        result = dict(case._asdict(), logits=logits.tolist(), image=None)
        results.append(dict(result, is_unfamiliar=bool(features.is_unfamiliar)))
    return results


def compute_percentage(is_hit: np.ndarray) -> dict:
    """Return the percentage of true values, with Wilson's 95% interval."""
    bounds = binomtest(int(is_hit.sum()), len(is_hit)).proportion_ci(method="wilson")
    return dict(value=100 * is_hit.mean(), interval=[100 * b for b in bounds], images=len(is_hit))


def compute_measures(results: list[dict]) -> dict[str, dict]:
    """Score the results. Each half of the groups uses the calibration fitted on the other half."""
    kind, label, source, group, is_unfamiliar = (
        np.array([result[key] for result in results])
        for key in ("kind", "label", "source", "group", "is_unfamiliar")
    )
    logits = torch.tensor([result["logits"] for result in results])
    labels = torch.tensor([CLASSES.index(name) if name else -1 for name in label])
    is_field = kind == "field"

    def fit_subset(mask: np.ndarray) -> tuple[float, float]:
        return fit_calibration(logits[mask], labels[mask], logits.shape[1], 0.92, (0.75, 0.96))

    half = np.array([zlib.crc32(name.encode()) % 2 for name in group])
    fits = torch.tensor([fit_subset(is_field & (half != index)) for index in (0, 1)])[half]
    confidence, predicted = (logits / fits[:, :1]).softmax(1)[:, :-1].max(1)
    is_confident = (confidence >= fits[:, 1]).numpy() & ~is_unfamiliar
    is_correct, is_healthy = (predicted == labels).numpy(), label == "healthy"
    is_called_healthy = is_confident & (predicted == 0).numpy()
    is_five, is_mosaic = np.isin(label, CLASSES[:5]), kind == "mosaic"
    is_correct_of_five = (logits[:, :5].argmax(1) == labels).numpy()

    measures = {
        "Field accuracy among the five classes": (is_correct_of_five, is_field & is_five),
        "Field accuracy, all classes": (is_correct, is_field),
        "Field images answered": (is_confident, is_field),
        "Accuracy of the answered field images": (is_correct, is_field & is_confident),
        "Diseased field images called healthy": (is_called_healthy, is_field & ~is_healthy),
        "PlantDoc test split, among the five classes": (is_correct_of_five, source == "plantdoc"),
        "PlantDoc test split, all classes": (is_correct, source == "plantdoc"),
        "Lab accuracy, five classes": (is_correct, (kind == "lab") & is_five),
        "Lab accuracy among the five classes": (is_correct_of_five, (kind == "lab") & is_five),
        "Lab accuracy, four further classes": (is_correct, (kind == "lab") & ~is_five),
        "Lab images answered": (is_confident, kind == "lab"),
        "Crops unseen by the head uncertain": (~is_confident, kind == "unseen crop"),
        "Unseen diseases uncertain": (~is_confident, kind == "unseen disease"),
        "Grayscale images uncertain": (~is_confident, kind == "grayscale"),
        "Images without a leaf uncertain": (~is_confident, kind == "no leaf"),
        "One diseased tile: its disease reported": (
            is_confident & is_correct,
            is_mosaic & ~is_healthy,
        ),
        "One diseased tile: any disease reported": (
            is_confident & ~is_called_healthy,
            is_mosaic & ~is_healthy,
        ),
        "One diseased tile: called healthy": (is_called_healthy, is_mosaic & ~is_healthy),
        "Nine healthy tiles called healthy": (is_called_healthy, is_mosaic & is_healthy),
    }
    for name in CLASSES:
        mask = (label == name) & np.isin(kind, ("field", "split by group"))
        measures[f"Recall: {name}"] = (is_correct, mask)
    report = {
        "calibration": dict(zip(("temperature", "threshold"), fit_subset(is_field), strict=True))
    }
    for name, (is_hit, mask) in measures.items():
        subsets = {key: is_hit[mask & np.char.startswith(source, key)] for key in SOURCES}
        by_source = {key: compute_percentage(hits) for key, hits in subsets.items() if len(hits)}
        if mask.any():
            report[name] = dict(compute_percentage(is_hit[mask]), by_source=by_source)
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="dinov2_tomato_field")
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/field_folds"))
    parser.add_argument("--folds", nargs="*", choices=FOLDS, default=list(FOLDS))
    parser.add_argument("--model", help="the model trained on every source, for the lab test split")
    parser.add_argument("--out", type=Path)
    args = parser.parse_args()
    keep_freed_memory()

    for name in args.folds:
        work_dir, fold = args.work_dir / name, FOLDS[name]
        if not (checkpoint := work_dir / "run/best.pth").exists():
            train_fold(fold, args.config, args.data, work_dir)
        if not (path := work_dir / "logits.json").exists():
            write_json(path, predict_cases(checkpoint, generate_fold_cases(fold, args.data)), None)
    if args.model:
        (path := args.work_dir / "lab/logits.json").parent.mkdir(parents=True, exist_ok=True)
        write_json(path, predict_cases(args.model, generate_lab_cases(args.data)), None)

    paths = sorted(args.work_dir.glob("*/logits.json"))
    report = compute_measures([result for path in paths for result in read_json(path)])
    for name, row in report.items():
        print(f"{row['value']:5.1f}% of {row['images']}: {name}" if "value" in row else row)
    if args.out:
        write_json(args.out, report)


if __name__ == "__main__":
    main()
