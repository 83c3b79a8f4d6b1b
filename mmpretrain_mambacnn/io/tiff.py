"""A decoder for TIFFs of more than 8 bits per sample, which Pillow truncates or rejects."""

from typing import IO

import cv2
import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageFile
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from .color import scale_to_uint8

_Tag = ExifTags.Base
_BLACK_IS_ZERO, _RGB, _PLANAR = 1, 2, 2


def is_high_bit_depth_tiff(file: IO[bytes]) -> bool:
    """Return whether `file` is a grayscale or RGB TIFF with more than 8 bits per sample."""
    file.seek(0)
    if file.read(4) not in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
        return False
    tags = _read_tags(file)
    is_supported = tags.get(_Tag.PhotometricInterpretation) in (_BLACK_IS_ZERO, _RGB)
    return is_supported and np.max(tags.get(_Tag.BitsPerSample, 1)) > 8


def _read_tags(file: IO[bytes]) -> Image.Exif:
    file.seek(0)
    tags, header = Image.Exif(), file.read(16)
    tags.endian, tags.bigtiff = "<" if header.startswith(b"II") else ">", b"+" in header[:4]
    tags.load_from_fp(file, ImageFileDirectory_v2(header if tags.bigtiff else header[:8]).next)
    return tags


class HighBitDepthTiffFile(ImageFile.ImageFile):
    """Reads the header on construction. `load` decodes the samples and scales them to 8 bits."""

    format = "TIFF"

    def _open(self) -> None:
        assert self.fp is not None
        self._tags = _read_tags(self.fp)
        self._size = (self._tags[_Tag.ImageWidth], self._tags[_Tag.ImageLength])
        self._mode = "RGB"
        self.info["icc_profile"] = self._tags.get(_Tag.InterColorProfile)

    def getexif(self) -> Image.Exif:
        return self._tags

    def load(self) -> "Image.core.PixelAccess | None":
        if self.fp is not None:
            self.fp.seek(0)
            image = _convert_samples(self._decode_samples(self.fp))
            self.im, self._size, self._mode, self.fp = image.im, image.size, image.mode, None
        return Image.Image.load(self)

    def _decode_samples(self, file: IO[bytes]) -> np.ndarray:
        # OpenCV misreads planar samples, and tifffile alone decodes neither LZW nor 12 bits.
        if self._tags.get(_Tag.PlanarConfiguration) == _PLANAR:
            planes = tifffile.imread(file, key=0)
            return np.moveaxis(planes, 0, 2) if planes.ndim == 3 else planes
        samples = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
        if samples is None:
            raise ValueError("the TIFF is damaged, or its sample layout is not supported")
        self._tags.pop(_Tag.Orientation, None)  # OpenCV has applied it.
        return samples[..., [2, 1, 0, 3][: samples.shape[2]]] if samples.ndim == 3 else samples


def _convert_samples(samples: np.ndarray) -> Image.Image:
    if samples.ndim == 2:
        return Image.fromarray(scale_to_uint8(samples))
    image = Image.fromarray(scale_to_uint8(samples[..., :3]))
    if samples.shape[2] == 4:
        image.putalpha(Image.fromarray(scale_to_uint8(samples[..., 3])))
    return image
