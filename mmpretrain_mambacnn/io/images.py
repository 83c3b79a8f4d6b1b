"""The image decoder that training, testing, the audit and prediction share."""

import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from typing import IO

import cv2
import numpy as np
import pi_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import UserError
from .color import convert_to_srgb, normalize_mode
from .jpeg import MAX_JPEG_PIXELS, JpegFile
from .tiff import HighBitDepthTiffFile, is_high_bit_depth_tiff

pi_heif.register_heif_opener()

# The limit on decoded pixels. It admits 64-megapixel cameras, and Pillow warns above 89.
# A JPEG of up to `MAX_JPEG_PIXELS` is decoded at reduced scale.
MAX_PIXELS = 80_000_000
# An explicit list excludes Pillow's other decoders, one of which runs Ghostscript.
_PILLOW_FORMATS = ("PNG", "WEBP", "TIFF", "BMP", "AVIF", "HEIF")
# Decoders and the EXIF parser report invalid data with all of these types.
_DECODER_ERRORS = (
    *(OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError),
    *(LookupError, ArithmeticError, struct.error, zlib.error, cv2.error),
)
_TRANSPOSE_BY_ORIENTATION: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

ImageSource = str | os.PathLike[str] | IO[bytes] | Image.Image | np.ndarray


def read_image(source: ImageSource, min_side: int | None = None) -> np.ndarray:
    """Decode an image to upright sRGB.

    Args:
        source: A path, a binary file, a PIL image, or a uint8 array of shape (height, width) or
            (height, width, 3 or 4) in RGB(A) order. It is not modified.
        min_side: Allows an antialiased reduction that keeps the short side at least this long.

    Returns:
        uint8 of shape (height, width, 3), with at most `MAX_PIXELS` pixels if read from a file.

    Raises:
        UserError: If the image is unreadable or exceeds the pixel limit.
    """
    with open_image(source) as opened:
        if opened is not source:
            _set_draft_scale(opened, min_side)
        opened.load()
        image, orientation = normalize_mode(opened), None
        with suppress(*_DECODER_ERRORS):
            orientation = opened.getexif().get(ExifTags.Base.Orientation)
        # `ImageOps.exif_transpose` also serializes all tags again, and fails on unusual ones.
        if orientation in _TRANSPOSE_BY_ORIENTATION:
            image = image.transpose(_TRANSPOSE_BY_ORIENTATION[orientation])
        if min_side and (factor := min(image.size) // min_side) > 1:
            image = image.reduce(factor)
        return np.array(convert_to_srgb(image, opened.info.get("icc_profile")))


@contextmanager
def open_image(source: ImageSource) -> Iterator[Image.Image]:
    """Open an image without decoding it. A decoder error inside the block becomes `UserError`."""
    is_path = isinstance(source, str | os.PathLike)
    name = source if is_path else getattr(source, "name", "the image")
    try:
        with ExitStack() as stack:
            if isinstance(source, str | os.PathLike):
                source = stack.enter_context(open(source, "rb"))
            if isinstance(source, np.ndarray):
                source = _convert_array(source)
            yield source if isinstance(source, Image.Image) else _open_file(source)
    except Image.DecompressionBombError as error:
        raise UserError(
            f"{name} has more than {MAX_PIXELS // 10**6} megapixels "
            f"({MAX_JPEG_PIXELS // 10**6} for a JPEG). Save a smaller copy."
        ) from error
    except UnidentifiedImageError as error:
        raise UserError(
            f"Cannot read {name}: it is not a JPEG, PNG, WebP, TIFF, BMP, AVIF or HEIC image."
        ) from error
    except _DECODER_ERRORS as error:
        reason = getattr(error, "strerror", "") or error
        raise UserError(f"Cannot read {name}: {reason}.") from error


def _convert_array(array: np.ndarray) -> Image.Image:
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if array.dtype != np.uint8 or not has_image_shape or not array.size:
        raise ValueError(
            "an array must be uint8 RGB of shape (height, width, 3), "
            f"not {array.dtype} of shape {array.shape}"
        )
    return Image.fromarray(array)


def _open_file(file: IO[bytes]) -> Image.Image:
    file.seek(0)
    is_jpeg, is_tiff = file.read(3) == b"\xff\xd8\xff", is_high_bit_depth_tiff(file)
    file.seek(0)
    if is_jpeg or is_tiff:
        image: Image.Image = JpegFile(file) if is_jpeg else HighBitDepthTiffFile(file)
    else:
        image = Image.open(file, formats=_PILLOW_FORMATS)
    if image.width * image.height > (MAX_JPEG_PIXELS if is_jpeg else MAX_PIXELS):
        raise Image.DecompressionBombError
    return image


def _set_draft_scale(
    image: Image.Image, min_side: int | None
) -> tuple[int, int, float, float] | None:
    """Let a JPEG decode at reduced scale, and return the frame's box in the decoded image."""
    if image.width * image.height > MAX_PIXELS:
        min_side = min(min_side or image.width, image.width // 2, image.height // 2)
    draft = image.draft("RGB", (min_side, min_side)) if min_side else None
    if image.width * image.height > MAX_PIXELS:  # A lossless JPEG has no reduced scale.
        raise Image.DecompressionBombError
    return draft[1] if draft else None


def shrink_to_square(image: Image.Image, side: int) -> Image.Image:
    """Decode an opened image to an sRGB square of the whole frame, without EXIF rotation."""
    # A JPEG decoded at reduced scale gains a partial row and column, which the box excludes.
    box = _set_draft_scale(image, 2 * side)
    image.load()
    square = normalize_mode(image).resize((side, side), Image.Resampling.BILINEAR, box, 4)
    return convert_to_srgb(square, image.info.get("icc_profile"))


def _read_exif_directory(image: Image.Image, directory: ExifTags.IFD) -> Mapping[int, object]:
    """Return the tags of one EXIF directory, or no tags if it is malformed."""
    with suppress(*_DECODER_ERRORS):
        return image.getexif().get_ifd(directory)
    return {}


def read_capture_time(image: Image.Image) -> str:
    """Return EXIF's `DateTimeOriginal` as `YYYY:MM:DD HH:MM:SS`, or an empty string."""
    return str(
        _read_exif_directory(image, ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal, "")
    )


def read_capture_datetime(image: Image.Image) -> datetime | None:
    """Return the capture time in the camera's local time, if EXIF has a valid one."""
    # The separators vary between cameras, and an unset clock is written as zeros.
    digits = "".join(filter(str.isdigit, read_capture_time(image)))[:14]
    with suppress(ValueError):
        return datetime.strptime(digits, "%Y%m%d%H%M%S")
    return None


def read_gps_position(image: Image.Image) -> tuple[float, float] | None:
    """Return EXIF's latitude and longitude in degrees north and east, if they are valid."""
    tags, gps = _read_exif_directory(image, ExifTags.IFD.GPSInfo), ExifTags.GPS
    with suppress(*_DECODER_ERRORS):
        latitude, longitude = (
            float(np.array(tags[tag], float) @ (1, 1 / 60, 1 / 3600))
            * {"N": 1, "S": -1, "E": 1, "W": -1}[str(tags[hemisphere_tag])[:1].upper()]
            for tag, hemisphere_tag in (
                (gps.GPSLatitude, gps.GPSLatitudeRef),
                (gps.GPSLongitude, gps.GPSLongitudeRef),
            )
        )
        # A phone without a position fix writes zeros, or 0/0, which is NaN.
        if abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude or longitude):
            return latitude, longitude
    return None


def resize_image(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize with the antialiased bilinear filter that torch and ONNX also implement."""
    if image.shape[:2] == (height, width):
        return image
    return np.array(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))
