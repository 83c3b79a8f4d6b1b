"""Loading, the test-time resize, and the paper's augmentation."""

from collections.abc import Sequence

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmpretrain.registry import TRANSFORMS

from ...io.images import read_image, resize_image

# `cv2.warpAffine` does not antialias, so larger reductions than this factor are resized first.
_WARP_SHRINK = 1.5


def set_image(results: dict, image: np.ndarray) -> dict:
    """Set `img` and `img_shape` in `results`, and return `results`."""
    results.update(img=image, img_shape=image.shape[:2])
    return results


@TRANSFORMS.register_module()
class LoadPhoto(BaseTransform):
    """Read `img_path` with `read_image`, unless an inferencer has already supplied `img`.

    Args:
        min_side: Large images are decoded at a reduced size, with a short side of at least this.
    """

    def __init__(self, min_side: int | None = 448) -> None:
        self.min_side = min_side

    def transform(self, results: dict) -> dict:
        if "img" not in results:
            image = cv2.cvtColor(read_image(results["img_path"], self.min_side), cv2.COLOR_RGB2BGR)
            set_image(results, image)["ori_shape"] = image.shape[:2]
        return results


@TRANSFORMS.register_module()
class ResizeFrame(BaseTransform):
    """Resize the whole frame, because a center crop would discard lesions at the edge.

    Args:
        size: The side length, or (height, width), of the result.
    """

    def __init__(self, size: int | Sequence[int] = 224) -> None:
        self.size = size

    def transform(self, results: dict) -> dict:
        return set_image(
            results, resize_image(results["img"], *np.broadcast_to(self.size, 2)[::-1])
        )


@TRANSFORMS.register_module()
class RandomRotateScale(BaseTransform):
    """Resize the frame with a random rotation and zoom, and reflect it at the borders.

    Args:
        size: The side length, or (height, width), of the result.
        degrees: The maximum rotation angle, in either direction.
        scale: The range of the zoom factor.
        shift: The maximum translation, as a fraction of `size`.
        stretch: The maximum change of the aspect ratio, as a factor.
    """

    def __init__(
        self,
        size: int | Sequence[int] = 224,
        degrees: float = 180,
        scale: tuple[float, float] = (0.85, 1.2),
        shift: float = 0.0,
        stretch: float = 1.0,
    ) -> None:
        self.size, self.degrees, self.scale = size, degrees, scale
        self.shift, self.stretch = shift, stretch

    def transform(self, results: dict) -> dict:
        # The runner seeds numpy's global generator, so the draws must come from it.
        size, uniform = np.broadcast_to(self.size, 2)[::-1], np.random.uniform
        angle = uniform(-self.degrees, self.degrees)
        sides, center = uniform(*self.scale) * size, (size - 1) / 2
        if self.shift or self.stretch != 1:
            sides *= self.stretch ** (uniform(-0.5, 0.5) * np.array([1, -1]))
            center += uniform(-self.shift, self.shift, 2) * size
        image = results["img"]
        if (image.shape[1::-1] > _WARP_SHRINK * sides).any():
            image = resize_image(image, *sides.round().astype(int))
        extent = np.array(image.shape[1::-1])
        rotation = cv2.getRotationMatrix2D((0, 0), angle, 1)[:, :2] * (sides / extent)
        matrix = np.column_stack([rotation, center - rotation @ (extent - 1) / 2])
        return set_image(
            results, cv2.warpAffine(image, matrix, size.tolist(), borderMode=cv2.BORDER_REFLECT)
        )
