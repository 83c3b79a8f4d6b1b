"""Synthetic leaves of the five classes, for running the pipeline without a download."""

from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

MARKER = "SYNTHETIC.txt"


def write_synthetic_leaves(root: Path, per_class: int = 60, size: int = 96, seed: int = 0) -> Path:
    """Write a synthetic dataset with one directory per class.

    Args:
        root: The output directory, which also receives the `MARKER` file.
        per_class: The number of images of each class.
        size: The side length of the images.
        seed: The random seed.

    Returns:
        `root`.
    """
    root.mkdir(parents=True, exist_ok=True)
    # The marker is written first, so that an interrupted run leaves no unmarked images.
    (root / MARKER).write_text("These leaves are drawn. A model trained on them is only a demo.\n")
    for label, name in enumerate(_SYMPTOMS):
        (root / name).mkdir(exist_ok=True)
        for index in range(per_class):
            rng = np.random.default_rng((seed, label, index))
            # The final letter keeps the name from being parsed as a frame number of a burst.
            path = root / name / f"synthetic_{rng.bytes(6).hex()}f.jpg"
            Image.fromarray(draw_leaf(name, rng, size)).save(path, quality=95)
    return root


def is_synthetic(directory: Path | str) -> bool:
    """Return whether `directory` or one of its ancestors contains the `MARKER` file."""
    directory = Path(directory).resolve()
    return any((path / MARKER).is_file() for path in (directory, *directory.parents))


def draw_leaf(name: str, rng: Generator, size: int = 96) -> np.ndarray:
    """Draw a leaf of the class `name`, as RGB uint8 of (size, size, 3)."""
    if name not in _SYMPTOMS:
        raise ValueError(f"name must be one of {tuple(_SYMPTOMS)}: {name!r}")
    leaf = _Leaf(rng, size)
    _SYMPTOMS[name](leaf)
    background = (
        rng.uniform(70, 190) + rng.uniform(-14, 14, 3) + 22 * leaf.generate_noise(5)[..., None]
    )
    image = background + leaf.alpha[..., None] * (leaf.color - background)
    light = rng.uniform(0.88, 1.12) + 0.05 * leaf.generate_noise(2)
    image = image * light[..., None] + rng.normal(0, 3, image.shape)
    return image.clip(0, 255).astype(np.uint8)


class _Leaf:
    """A green leaf blade in a random pose, with coordinates from -1 to 1 along the midrib."""

    def __init__(self, rng: Generator, size: int) -> None:
        self.rng, self.size = rng, size
        y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
        pose = rng.uniform(0.88, 1.1) * np.exp(1j * rng.uniform(0, 2 * np.pi))
        self.position = (x + 1j * y - complex(*rng.uniform(-0.12, 0.12, 2))) / pose
        along = self.position.real
        across = np.abs(self.position.imag - rng.uniform(-0.25, 0.25) * along**2)

        width = rng.uniform(0.5, 0.7) * (1 - along**2) * (1 - rng.uniform(0.1, 0.4) * along)
        teeth = (along * rng.uniform(2.5, 5) + rng.random()) % 1
        margin = width * (1 + rng.uniform(0.08, 0.22) * (teeth - 0.5)) - across
        self.alpha = (margin * size / 2).clip(0, 1)
        self.inner = self.position[margin >= 0.25 * margin.max()]

        green = np.array([58, 132, 52]) + rng.uniform(-12, 12, 3)
        self.color = green + 4 * self.generate_noise(8)[..., None]
        side_veins = np.abs(((along - across) * rng.uniform(2.5, 3.5)) % 1 - 0.5) / 3
        self.blend_color(0.4 * (1 - np.minimum(across, side_veins) / 0.025), (120, 178, 100))

    def generate_noise(self, cells: int) -> np.ndarray:
        """Generate Gaussian noise on a `cells` × `cells` grid, upsampled to the image size."""
        coarse = self.rng.normal(size=(cells, cells))
        return cv2.resize(coarse, (self.size, self.size), interpolation=cv2.INTER_CUBIC)

    def sample_lesions(self, count: int, radius: float, roughness: float = 0.0) -> np.ndarray:
        """Sample `count` lesions, and return the distance to the nearest, in lesion radii."""
        centers = self.rng.choice(self.inner, count)
        radii = radius * self.rng.uniform(0.8, 1.2, count)
        distance = (np.abs(self.position[..., None] - centers) / radii).min(-1)
        return distance + roughness * self.generate_noise(10)

    def blend_color(self, opacity: np.ndarray, color: Sequence[int]) -> None:
        tint = np.array(color) + self.rng.uniform(-8, 8, 3)
        self.color += opacity.clip(0, 1)[..., None] * (tint - self.color)


def _draw_concentric_rings(leaf: _Leaf) -> None:
    distance = leaf.sample_lesions(int(leaf.rng.integers(3, 6)), radius=0.26, roughness=0.04)
    inside = (8 * (1 - distance)).clip(0, 1)
    leaf.blend_color(inside, (176, 104, 44))
    leaf.blend_color(inside * np.cos(distance * 4.5 * np.pi), (96, 44, 18))


def _draw_water_soaked_lesions(leaf: _Leaf) -> None:
    distance = leaf.sample_lesions(int(leaf.rng.integers(2, 4)), radius=0.42, roughness=0.14)
    leaf.blend_color(3 * (1.2 - distance), (104, 126, 104))
    leaf.blend_color(5 * (1 - distance), (38, 40, 40))


def _draw_yellow_and_purple_patches(leaf: _Leaf) -> None:
    distance = leaf.sample_lesions(int(leaf.rng.integers(4, 8)), radius=0.3, roughness=0.12)
    leaf.blend_color(2.5 * (1.15 - distance), (222, 208, 58))
    leaf.blend_color(4 * (0.4 - distance), (128, 78, 140))


def _draw_dark_edged_spots(leaf: _Leaf) -> None:
    distance = leaf.sample_lesions(int(leaf.rng.integers(20, 32)), radius=0.09)
    leaf.blend_color(5 * (1.1 - distance), (52, 34, 26))
    leaf.blend_color(5 * (0.72 - distance), (226, 220, 204))


_SYMPTOMS: dict[str, Callable[[_Leaf], None]] = {
    "healthy": lambda leaf: None,
    "early_blight": _draw_concentric_rings,
    "late_blight": _draw_water_soaked_lesions,
    "leaf_mold": _draw_yellow_and_purple_patches,
    "septoria_leaf_spot": _draw_dark_edged_spots,
}
