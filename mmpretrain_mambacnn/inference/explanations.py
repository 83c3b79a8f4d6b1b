"""Render heat maps, and save them as files."""

import io
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ..io.files import atomic_write, write_bytes
from ..io.images import ImageSource, read_image
from .inputs import EXPLANATION_SUFFIX, HEAT_MAP_ARRAY_SUFFIX, ImageInput
from .predictor import Predictor

_PANEL_SIDE = 512
_MAX_OPACITY = 0.7
_MAX_STEM_BYTES = 200  # File systems allow 255, which must also hold the suffixes.


def read_display_image(
    predictor: Predictor, source: ImageSource, loaded_image: np.ndarray, side: int = _PANEL_SIDE
) -> np.ndarray:
    """Return the RGB image that a heat map covers: `source` in its aspect ratio, or its crop."""
    return loaded_image if predictor.model.input_size is None else read_image(source, side)


def render_explanation(image: np.ndarray, heat_map: np.ndarray) -> bytes:
    """Encode a JPEG of `image` beside a copy under `heat_map`, whose zeros are transparent."""
    scale = _PANEL_SIDE / max(image.shape[:2])
    width, height = (max(round(side * scale), 1) for side in image.shape[1::-1])
    pixels = np.array(Image.fromarray(image).resize((width, height)))
    heat_map = cv2.resize(heat_map, (width, height), interpolation=cv2.INTER_CUBIC).clip(0, 1)
    colors = cv2.applyColorMap((255 * heat_map).astype(np.uint8), cv2.COLORMAP_INFERNO)
    opacity = _MAX_OPACITY * heat_map
    overlay = cv2.blendLinear(cv2.cvtColor(colors, cv2.COLOR_BGR2RGB), pixels, opacity, 1 - opacity)
    buffer = io.BytesIO()
    Image.fromarray(np.hstack([pixels, overlay])).save(buffer, "JPEG", quality=88)
    return buffer.getvalue()


class ExplanationWriter:
    """Save heat maps in a directory tree that mirrors the inputs', without overwriting any file.

    Args:
        directory: The root of the output tree.
        inputs: All images of the job. The tree starts at their common directory.
        predictor: The predictor that loaded the images.
        save_arrays: Also save each heat map as a `.npy` file.
    """

    def __init__(
        self, directory: Path, inputs: Sequence[ImageInput], predictor: Predictor, save_arrays: bool
    ) -> None:
        self.directory, self.predictor, self.save_arrays = directory, predictor, save_arrays
        self._name_counts: Counter[Path] = Counter()
        paths = {
            path for i in inputs if i.root is not None for path in (i.root, os.path.dirname(i.name))
        }
        # Unlike `os.path.commonpath`, this accepts paths on different drives.
        parts = [Path(os.path.abspath(path)).parts for path in paths]
        self._common_depth = max(len(os.path.commonprefix(parts)), 1)

    def write_heat_map(
        self, item: ImageInput, loaded_image: np.ndarray, heat_map: np.ndarray
    ) -> str:
        """Save the heat map of `item`, and return the path of its JPEG."""
        assert not isinstance(item.source, Exception)
        image = read_display_image(self.predictor, item.source, loaded_image)
        prefix = self._choose_path_prefix(item)
        write_bytes(Path(prefix + EXPLANATION_SUFFIX), render_explanation(image, heat_map))
        if self.save_arrays:
            with atomic_write(Path(prefix + HEAT_MAP_ARRAY_SUFFIX)) as file:
                np.save(file, heat_map)
        return prefix + EXPLANATION_SUFFIX

    def _choose_path_prefix(self, item: ImageInput) -> str:
        """Return an output path, without suffix, that no existing file uses."""
        if item.root is None:
            base = self.directory / item.name.strip("<>").replace(" ", "_")
        else:
            path = Path(os.path.abspath(item.name))
            stem = os.fsencode(path.stem)[:_MAX_STEM_BYTES].decode(errors="ignore")
            base = self.directory.joinpath(
                *path.parts[self._common_depth : -1], stem.strip(".") or "_"
            )
        while True:
            self._name_counts[base] += 1
            count = self._name_counts[base]
            prefix = f"{base}-{count}" if count > 1 else str(base)
            suffixes = (EXPLANATION_SUFFIX, HEAT_MAP_ARRAY_SUFFIX)
            if not any(os.path.lexists(prefix + suffix) for suffix in suffixes):
                return prefix
