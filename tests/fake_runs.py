"""Work directories with constructed predictions, whose scores are known in advance."""

from itertools import count

import numpy as np

from mmpretrain_mambacnn.apis.runs import load_run
from mmpretrain_mambacnn.io.checkpoint import write_checkpoint
from mmpretrain_mambacnn.io.files import compute_file_digest, read_json, write_json

CLASSES = ("healthy", "early_blight", "late_blight")
# An image is an integer. Four consecutive images form a group, and groups cycle through classes.
TEST_IMAGES, VAL_IMAGES, TRAIN_IMAGES = range(120), range(200, 212), range(300, 348)
_result_numbers = count()


def get_label(image):
    return image // 4 % 3


def write_run(work_dir, name="net", seed=0, classes=CLASSES, synthetic=False, **options):
    """Write format 1 files. `options` are `splits`, `fold`, `phases` and `config_hash`."""
    splits = {"train": TRAIN_IMAGES, "val": VAL_IMAGES, "test": TEST_IMAGES}
    splits |= options.get("splits", {})
    rows = [(image, split, None) for split, images in splits.items() for image in images]
    entries = [
        {
            "root": 0,
            "path": f"{image}.jpg",
            "class": classes[get_label(image)],
            "part": split,
            "left_out": left_out,
            "group": f"leaf{image // 4}",
            "digest": f"{image:016x}" * 2,
        }
        for image, split, left_out in [*rows, (9999, "train", "spare")]
    ]
    split_file = dict(format_version=1, classes=classes, train_fraction=1, photos=entries)
    write_json(work_dir / "split.json", split_file | options.get("fold", {}))
    history = []
    for epoch, phase in enumerate(options.get("phases", ["warm-up", "joint", "fine-tune"]), 1):
        record = {"train/loss": 1 / epoch, "train/images_per_second": 10.0 * epoch**2}
        if splits["val"]:
            record |= {"val/loss": 1.2 / epoch, "train/accuracy/top1": 100 - 9 / epoch}
            record["val/accuracy/top1"] = 99 - (14 + seed) / epoch
        history.append({"epoch": epoch, "phase": phase, **record})
    write_json(work_dir / "history.json", history)
    meta = dict(name=name, seed=seed, synthetic=synthetic, variant=options.get("config_hash", ""))
    write_checkpoint(work_dir / "best.pth", dict(meta=meta, state_dict={}))
    (work_dir / "run_config.py").write_text("raise SystemExit('A config was executed.')")
    return work_dir


def write_result(work_dir, errors, images=TEST_IMAGES, mamba_weights=None, **fields):
    """`errors` maps each condition to the images that are predicted as the next class."""
    classes = read_json(work_dir / "split.json")["classes"]

    def build_predictions(condition):
        probabilities = np.zeros((len(images), len(classes)))
        for row, image in zip(probabilities, images, strict=True):
            label = get_label(image)
            first, second = np.roll([label, (label + 1) % 3], image in errors[condition])
            row[first], row[second] = 0.6 + image / 5000, 0.4 - image / 5000
        beta = mamba_weights and mamba_weights[condition]
        return dict(
            path=[str(work_dir.parent / "images" / f"{image}.jpg") for image in images],
            digest=[f"{image:016x}" for image in images],
            group=[f"leaf{image // 4}" for image in images],
            label=[get_label(image) for image in images],
            probabilities=probabilities.tolist(),
            branch_weights=[beta and [1 - beta, beta]] * len(images),
        )

    result = dict(
        format_version=1,
        checkpoint=compute_file_digest(work_dir / "best.pth"),
        split="test",
        tta=False,
        classes=classes,
        synthetic=False,
        cost=dict(parameters=5_500_000, macs=700_000_000),
        conditions={
            name: dict(metrics={}, images_per_second=1.0, photos=build_predictions(name))
            for name in errors
        },
    )
    path = work_dir / f"test-20250101-000000-{next(_result_numbers):06}.json"
    write_json(path, result | fields)
    return work_dir


def create_run(work_dir, errors=(), **options):
    """Write and load a run that misclassifies the clean images in `errors`."""
    images = options.get("splits", {}).get("test", TEST_IMAGES)
    return load_run(write_result(write_run(work_dir, **options), {"clean": errors}, images))
