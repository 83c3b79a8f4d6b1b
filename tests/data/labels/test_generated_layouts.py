"""A load gives the stated labels and splits, or a `UserError`, and never anything else."""

import csv
import random

import pytest
from drawn_images import (
    draw_image,
    isolated_cache,  # noqa: F401
    save_image,
)

from mmpretrain_mambacnn.data.manifest import build_manifest
from mmpretrain_mambacnn.errors import UserError

RAW_LABELS = {
    "healthy": ["healthy", "Healthy", "Tomato___healthy", "0_healthy"],
    "early_blight": ["Early Blight", "early-blight", "Tomato Early blight leaf"],
    "leaf_mold": ["Leaf mould", "Tomato_Leaf_Mold"],
    "rust": ["rust", "Rust"],
    "scab": ["scab", "SCAB"],
}
SPLIT_TEMPLATES = ["{}", "tomato_{}", "{} (50%)", "{}2024", "my {} data", "2_{}_set", "{}Set"]
SPLIT_SPELLINGS = {
    "train": ["train", "Training"],
    "val": ["val", "Valid"],
    "test": ["Test", "testing"],
}
EXTRA_LEVELS = [
    [],
    [],
    ["2024-05-01", "2024-05-02"],
    ["plant 1", "plant 2"],
    ["north", "south"],
    ["images"],
]
NUM_CASES = 150


def generate_images(rng):
    """Return the (file name, class, split) of each image, and the `classes` argument."""
    classes = rng.choice(
        [["healthy", "early_blight", "leaf_mold"], ["healthy", "rust"], ["rust", "scab"]]
    )
    splits = rng.choice([[None], ["train", "test"], ["train", "val", "test"]])
    pairs = [(name, split) for name in classes for split in splits for _ in range(2)]
    images = [(f"{index}x.jpg", *pair) for index, pair in enumerate(pairs)]
    return images, rng.choice(["all", classes])


def generate_split_names(rng):
    template = rng.choice(SPLIT_TEMPLATES)
    return {split: template.format(rng.choice(names)) for split, names in SPLIT_SPELLINGS.items()}


def write_directories(root, images, rng):
    split_names, extra = generate_split_names(rng), rng.choice(EXTRA_LEVELS)
    spellings = {name: rng.choice(options) for name, options in RAW_LABELS.items()}
    order, wrapper = rng.sample(range(3), 3), rng.choice(["", "export", "Tomato"])
    for index, (file_name, name, split) in enumerate(images):
        levels = [
            split_names.get(split, ""),
            spellings[name],
            extra[index % len(extra)] if extra else "",
        ]
        save_image(
            root.joinpath(wrapper, *(levels[i] for i in order), file_name), draw_image(index)
        )


def write_table(root, images, rng):
    split_names, prefix = (
        generate_split_names(rng),
        rng.choice(["", "images/", "D:\\survey\\images\\"]),
    )
    files, names, splits = zip(*images, strict=True)
    columns = [
        [rng.choice(["file", "Foto", "image_id"]), *(prefix + file for file in files)],
        [rng.choice(["label", "condition", "Befund"]), *(rng.choice(RAW_LABELS[n]) for n in names)],
    ]
    if splits[0]:
        columns.append(
            [rng.choice(["split", "usage", "Teil", "group"]), *map(split_names.get, splits)]
        )
    distractors = {
        "date": ["2024-05-01", "2024-05-02"],
        "severity": ["0", "1", "2"],
        "notes": ["", "", "recheck, later"],
        "diagnosis": list(names),
    }
    for heading in rng.sample(sorted(distractors), rng.randrange(3)):
        columns.append([heading, *(rng.choice(distractors[heading]) for _ in files)])
    rng.shuffle(columns)
    rows = [["Survey"]] * rng.randrange(2) + list(zip(*columns, strict=True))[rng.random() < 0.3 :]
    for index, file_name in enumerate(files):
        save_image(root / "images" / file_name, draw_image(index))
    encoding = rng.choice(["utf-8", "utf-16", "cp1252"])
    with (root / "labels.csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=rng.choice(",;\t")).writerows(rows)


@pytest.mark.parametrize("write_layout", [write_directories, write_table])
def test_load_gives_the_stated_labels_and_splits_or_an_error(tmp_path, write_layout):
    num_loaded = 0
    for seed in range(NUM_CASES):
        rng, root = random.Random(seed), tmp_path / f"case{seed}"
        images, classes = generate_images(rng)
        write_layout(root, images, rng)
        try:
            manifest = build_manifest(root, classes=classes, val_fraction=0)
        except UserError:
            continue
        num_loaded += 1
        actual = {
            (r.path.name, manifest.classes[r.label], r.user_split and r.split)
            for r in manifest.records
        }
        assert actual == set(images), f"seed {seed}"
    assert num_loaded > 0.6 * NUM_CASES
