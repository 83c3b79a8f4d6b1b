"""Augmentations that make lab images resemble field images."""

from collections.abc import Sequence

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.dataset import Compose
from mmpretrain.registry import TRANSFORMS
from numpy.random import Generator

from ...data.synthetic.effects import (
    apply_shadow,
    blend_images,
    compute_leaf_mask,
    create_rng,
    generate_background,
)
from ...io.images import read_image, resize_image
from .basic import set_image


class RandomApplyTransform(BaseTransform):
    """Base class of transforms that change the image with probability `prob`."""

    def __init__(self, prob: float = 0.5) -> None:
        self.prob = prob

    def transform(self, results: dict) -> dict:
        rng = create_rng()
        if rng.random() >= self.prob:
            return results
        return set_image(results, self.transform_image(results["img"], rng, results))

    def transform_image(self, image: np.ndarray, rng: Generator, results: dict) -> np.ndarray:
        """Return the transformed `image`, BGR uint8 of shape (height, width, 3)."""
        raise NotImplementedError


@TRANSFORMS.register_module()
class ComposeScene(RandomApplyTransform):
    """Segment the leaf of a lab image, and paste it with distractor leaves on a background.

    `MixedLeafDataset` supplies `distractor_paths` and `background_path`. Without them, the leaf is
    pasted alone on a generated background. Without `is_lab_image`, every image is a lab image.

    Args:
        prob: The probability of transforming a lab image.
        size: The side length of the square result. Of (height, width), the larger is used.
        scale: The range of the main leaf's size, relative to its source image.
    """

    def __init__(
        self,
        prob: float = 0.5,
        size: int | Sequence[int] = 256,
        scale: Sequence[float] = (0.45, 1.3),
    ) -> None:
        super().__init__(prob)
        self.size, self.scale = int(np.max(size)), scale

    def transform_image(self, image: np.ndarray, rng: Generator, results: dict) -> np.ndarray:
        if not results.get("is_lab_image", True):
            return image
        mask = compute_leaf_mask(image)
        if mask.mean() < 0.04:  # The segmentation failed, so the scene would have no leaf.
            return image
        scene = self._sample_background(rng, results.get("background_path"))
        scale = np.exp(rng.uniform(*np.log(self.scale)))
        distractor_paths = results.get("distractor_paths", [])
        for path in distractor_paths[: rng.integers(len(distractor_paths) + 1)]:
            distractor = self._read_image(path)
            distractor_mask = compute_leaf_mask(distractor)
            distractor = cv2.convertScaleAbs(distractor, alpha=rng.uniform(0.55, 1.2))
            for _ in range(rng.integers(1, 3 if scale > 0.7 else 5)):
                scene = self._paste_leaf(
                    distractor, distractor_mask, scene, rng, scale * rng.uniform(0.7, 1.1), 0.5
                )
        return self._paste_leaf(
            image, mask, scene, rng, scale, max_shift=max(0.1, 0.5 - 0.4 * scale)
        )

    def _read_image(self, path: str) -> np.ndarray:
        return cv2.cvtColor(read_image(path, self.size), cv2.COLOR_RGB2BGR)

    def _sample_background(self, rng: Generator, background_path: str | None) -> np.ndarray:
        kind = rng.random()
        if kind < 0.1:
            return np.full((self.size, self.size, 3), rng.choice([0, 245, 255]), np.uint8)
        if background_path is None or kind < 0.45:
            return generate_background(rng, (self.size, self.size))
        source = self._read_image(background_path)
        side = int(min(source.shape[:2]) * rng.uniform(0.3, 0.7))
        top, left = (rng.choice([0, length - side]) for length in source.shape[:2])
        # A blurred corner excludes the leaf that is the subject of the background image.
        corner = resize_image(source[top : top + side, left : left + side], self.size, self.size)
        return cv2.GaussianBlur(corner, (0, 0), rng.uniform(0.5, 3))

    def _paste_leaf(
        self,
        leaf: np.ndarray,
        mask: np.ndarray,
        scene: np.ndarray,
        rng: Generator,
        scale: float,
        max_shift: float,
    ) -> np.ndarray:
        side = max(round(self.size * scale), 8)
        if side < 0.7 * min(mask.shape):
            leaf, mask = resize_image(leaf, side, side), cv2.resize(mask, (side, side))
        center = np.array(mask.shape[::-1]) / 2
        matrix = cv2.getRotationMatrix2D(tuple(center), rng.uniform(0, 360), side / max(mask.shape))
        matrix[:, 2] += self.size * (0.5 + rng.uniform(-max_shift, max_shift, 2)) - center
        leaf, mask = (cv2.warpAffine(x, matrix, (self.size, self.size)) for x in (leaf, mask))
        return blend_images(leaf, scene, mask)


@TRANSFORMS.register_module()
class RandomLight(RandomApplyTransform):
    """Randomize exposure, contrast, white balance and saturation."""

    def transform_image(self, image: np.ndarray, rng: Generator, results: dict) -> np.ndarray:
        # Lab images are darker and less saturated than field images, so their range is shifted.
        offset = 0.15 if results.get("is_lab_image", True) else 0.0
        gains = np.exp(rng.uniform(-0.3, 0.3 + 2 * offset) + rng.normal(0, 0.06, 3))
        saturation = np.exp(rng.uniform(-0.35, 0.35 + 2 * offset))
        mix = saturation * np.eye(3) + (1 - saturation) * np.array([[0.114, 0.587, 0.299]])
        curve = 255 * np.linspace(0, 1, 256) ** np.exp(rng.uniform(-0.35, 0.3))
        return cv2.LUT(cv2.transform(image, gains[:, None] * mix), curve.round().astype(np.uint8))


@TRANSFORMS.register_module()
class RandomShadow(RandomApplyTransform):
    """Darken random regions with blurred edges."""

    def transform_image(self, image: np.ndarray, rng: Generator, results: dict) -> np.ndarray:
        return apply_shadow(image, rng, rng.uniform(0.15, 0.6), rng.uniform(0.35, 0.8))


@TRANSFORMS.register_module()
class RandomFocus(RandomApplyTransform):
    """Apply a random Gaussian blur or unsharp mask."""

    def transform_image(self, image: np.ndarray, rng: Generator, results: dict) -> np.ndarray:
        blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 1.8))
        return blurred if rng.random() < 0.7 else cv2.addWeighted(image, 1.8, blurred, -0.8, 0)


@TRANSFORMS.register_module()
class RandomOcclusion(RandomApplyTransform):
    """Occlude the image with rectangles, ellipses or bars. The test corruptions use blobs.

    Args:
        prob: The probability of occluding an image.
        share: The range of the occluded fraction of the image.
    """

    def __init__(self, prob: float = 0.5, share: tuple[float, float] = (0.1, 0.6)) -> None:
        super().__init__(prob)
        self.share = share

    def transform_image(self, image: np.ndarray, rng: Generator, results: dict) -> np.ndarray:
        mask = np.zeros(image.shape[:2], np.uint8)
        target, kind = rng.uniform(*self.share) * mask.size, rng.integers(3)
        max_extent = max(mask.shape) * rng.uniform(0.06, 0.3) + 2
        while cv2.countNonZero(mask) < target:
            x, y, x2, y2 = rng.integers(0, mask.shape[::-1] * 2).tolist()
            width, height = (max_extent * rng.uniform(0.5, 1, 2)).astype(int).tolist()
            if kind == 0:
                cv2.rectangle(mask, (x - width, y - height), (x + width, y + height), 1, cv2.FILLED)
            elif kind == 1:
                cv2.ellipse(mask, (x, y), (width, height), x2, 0, 360, 1, cv2.FILLED)
            else:
                cv2.line(mask, (x, y), (x2, y2), 1, width)
        if rng.random() < 0.25:
            occluder = generate_background(rng, image.shape)
        else:
            grays = [0, 0, 114, 128, 255]
            color = rng.choice(grays) if rng.random() < 0.6 else rng.integers(0, 256, 3)
            occluder = np.full_like(image, color)
        return cv2.copyTo(occluder, mask, image.copy())


@TRANSFORMS.register_module()
class RandomCompression(RandomApplyTransform):
    """Reduce the resolution and apply JPEG compression, so that neither identifies a source."""

    def transform_image(self, image: np.ndarray, rng: Generator, results: dict) -> np.ndarray:
        height, width = image.shape[:2]
        scale, quality = rng.uniform(0.5, 1), int(rng.integers(35, 95))
        reduced = resize_image(image, round(width * scale), round(height * scale))
        _, encoded = cv2.imencode(".jpg", reduced, [cv2.IMWRITE_JPEG_QUALITY, quality])
        return resize_image(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)), width, height)


@TRANSFORMS.register_module()
class RepeatInGrid(RandomApplyTransform):
    """Fill a grid of 3 or 4 cells a side with differently augmented copies of the image.

    Args:
        transforms: Configs of the random transforms that make each cell.
        prob: The probability of transforming an image.
    """

    def __init__(self, transforms: Sequence[dict], prob: float = 1.0) -> None:
        super().__init__(prob)
        self.transforms = Compose(transforms)

    def transform_image(self, image: np.ndarray, rng: Generator, results: dict) -> np.ndarray:
        indices = range(rng.integers(3, 5))
        rows = [[self.transforms(dict(results))["img"] for _ in indices] for _ in indices]
        return np.vstack([np.hstack(row) for row in rows])
