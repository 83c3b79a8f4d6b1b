"""Resolve the images that a user passes, and load them in batches."""

import glob
import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch
from PIL import Image

from ..errors import UserError
from ..io.discovery import find_files, has_image_suffix
from ..io.images import ImageSource

DEFAULT_BATCH_SIZE = 16
# Saved heat maps end in these, and are not inputs.
EXPLANATION_SUFFIX, HEAT_MAP_ARRAY_SUFFIX = ".explained.jpg", ".explained.npy"


class ImageInput(NamedTuple):
    """One image to classify.

    Attributes:
        name: The `path` of its prediction.
        source: The image, or the error that its argument matched none.
        root: The directory that its argument named or searched. `None` for an image in memory.
    """

    name: str
    source: ImageSource | UserError
    root: str | None = None


def is_single_image(value: object) -> bool:
    """Return whether `value` is one path, file or image, rather than a collection of them."""
    if isinstance(value, np.ndarray):
        return value.ndim != 4 and value.dtype.kind not in "OU"
    return isinstance(value, str | os.PathLike | Image.Image) or hasattr(value, "read")


def list_inputs(
    images: ImageSource | Iterable[ImageSource], expand: bool = False
) -> list[ImageInput]:
    """Name each of `images`. With `expand`, a path may also be a directory or a glob pattern."""
    is_collection = isinstance(images, Iterable) and not is_single_image(images)
    inputs = []
    for index, image in enumerate(
        cast(Iterable[ImageSource], images if is_collection else [images])
    ):
        if not is_single_image(image):
            raise UserError(
                "An image must be a path, a binary file, a PIL image or a uint8 RGB array, but "
                f"item {index} of the {type(images).__name__} is of type {type(image).__name__}."
            )
        if not isinstance(image, str | os.PathLike):
            inputs.append(ImageInput(f"<image {index}>", image))
            continue
        path = os.path.expanduser(image)
        is_file = not expand or os.path.isfile(path)
        inputs += [ImageInput(path, path, os.path.dirname(path))] if is_file else _expand_path(path)
    return inputs


def _expand_path(pattern: str) -> list[ImageInput]:
    """Return the images in a directory or glob pattern, or one error if there are none."""
    # An existing path is never a glob pattern, even if it contains brackets.
    matches, root = [pattern], pattern
    if not os.path.exists(pattern):
        matches = sorted(glob.glob(pattern, recursive=True))
        parts = itertools.takewhile(lambda part: part == glob.escape(part), Path(pattern).parts)
        root = str(Path(*parts))
    try:
        groups = (find_files(match) if os.path.isdir(match) else [Path(match)] for match in matches)
        unique_files = dict.fromkeys(file for group in groups for file in group)
    except UserError as error:
        return [ImageInput(pattern, error)]
    output_suffixes = (EXPLANATION_SUFFIX, HEAT_MAP_ARRAY_SUFFIX)
    files = [file for file in unique_files if not file.name.endswith(output_suffixes)]
    if skipped_files := [file for file in files if not has_image_suffix(file)]:
        warnings.warn(
            f"Skipped files in {pattern} that are not of a supported image type: "
            f"{len(skipped_files)}, such as {skipped_files[0]}",
            stacklevel=1,
        )
    inputs = [ImageInput(str(file), str(file), root) for file in files if has_image_suffix(file)]
    message = f"There are no images in {pattern}." if matches else f"{pattern} does not exist."
    return inputs or [ImageInput(pattern, UserError(message))]


def load_batches(
    inputs: Sequence[ImageInput], load_image: Callable[[ImageSource], np.ndarray], batch_size: int
) -> Iterator[list[tuple[ImageInput, np.ndarray | UserError]]]:
    """Yield batches of inputs, each with its loaded image or the error from loading it."""
    if batch_size < 1:
        raise UserError(f"batch_size must be at least 1, not {batch_size}.")

    def load_input(item: ImageInput) -> np.ndarray | UserError:
        try:
            return item.source if isinstance(item.source, UserError) else load_image(item.source)
        except UserError as error:
            return UserError(str(error))  # Without the traceback, which holds decoded pixels.

    # A PIL image or an open file may be listed twice, and two threads must not read it at once.
    has_shared_state = any(not isinstance(i.source, str | np.ndarray | UserError) for i in inputs)
    with ThreadPoolExecutor(1 if has_shared_state else min(torch.get_num_threads(), 8)) as executor:
        for start in range(0, len(inputs), batch_size):
            batch = inputs[start : start + batch_size]
            yield list(zip(batch, executor.map(load_input, batch), strict=True))
