import numpy as np
import pytest
from PIL import Image
from sklearn.ensemble import RandomForestClassifier

from mmpretrain_mambacnn.data.synthetic.leaves import (
    draw_leaf,
    is_synthetic,
    write_synthetic_leaves,
)

NAMES = ("healthy", "early_blight", "late_blight", "leaf_mold", "septoria_leaf_spot")


def read_files(root):
    return {path.relative_to(root): path.read_bytes() for path in root.glob("*/*")}


def test_writes_distinct_images_and_a_marker(tmp_path):
    root = write_synthetic_leaves(tmp_path / "leaves", per_class=3, size=40)
    files = read_files(root)
    assert sorted(path.parent.name for path in files) == sorted(NAMES * 3)
    assert len(set(files.values())) == 15
    assert all("synthetic" in path.name for path in files)
    assert {np.asarray(Image.open(root / path)).shape for path in files} == {(40, 40, 3)}
    assert is_synthetic(root)
    assert is_synthetic(root / "healthy")
    assert not is_synthetic(tmp_path)


def test_seed_determines_the_files(tmp_path):
    first, repeated, other = (
        read_files(write_synthetic_leaves(tmp_path / name, per_class=1, size=32, seed=seed))
        for name, seed in (("first", 0), ("repeated", 0), ("other", 1))
    )
    assert first == repeated
    assert not set(first.values()) & set(other.values())


def test_classes_are_separable_by_color_histogram():
    rng = np.random.default_rng(0)
    labels = NAMES * 30
    colors = [draw_leaf(name, rng, 48).reshape(-1, 3) // 43 @ [36, 6, 1] for name in labels]
    histograms = [np.bincount(color, minlength=216) for color in colors]
    forest = RandomForestClassifier(50, random_state=0).fit(histograms[:100], labels[:100])
    assert forest.score(histograms[100:], labels[100:]) >= 0.9


def test_unknown_class_raises_value_error():
    with pytest.raises(ValueError, match="early_blight"):
        draw_leaf("rust", np.random.default_rng(0))
