"""Conversions from any bit depth, pixel mode and ICC profile to 8-bit sRGB."""

import io
import itertools
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

# Cameras store 10, 12 or 14 significant bits in 16-bit samples, and the file rarely says so.
_BIT_DEPTHS = (8, 10, 12, 14, 16, 24, 31, 32)
# Vendors' sRGB profiles differ from each other by up to this many 8-bit levels.
_SRGB_TOLERANCE = 3


def scale_to_uint8(samples: np.ndarray) -> np.ndarray:
    """Scale samples from the smallest standard range that contains them to [0, 255].

    Raises:
        ValueError: If no standard range fits, as with NaN or negative values.
    """
    minimum, maximum = float(samples.min()), float(samples.max())
    is_float = samples.dtype.kind == "f"
    # Floating-point images use [0, 1], which filters may overshoot, or an integer range.
    full_scale = next((2**bits - 1 for bits in _BIT_DEPTHS if maximum < 2**bits), 0)
    if is_float and maximum < 16:
        full_scale = 1
    if not (full_scale and -0.25 * full_scale <= minimum and maximum <= 1.5 * full_scale):
        raise ValueError(
            f"its pixel values, from {minimum:g} to {maximum:g}, fit no standard range; "
            "save it with 8 or 16 bits per sample"
        )
    scaled = np.multiply(samples, 255 / full_scale, dtype=np.float32)
    return scaled.round(out=scaled).clip(0, 255, out=scaled).astype(np.uint8)


def normalize_mode(image: Image.Image) -> Image.Image:
    """Convert to mode L, RGB or CMYK, compositing transparent pixels over white."""
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(scale_to_uint8(np.asarray(image)))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


def convert_to_srgb(image: Image.Image, icc_profile: object) -> Image.Image:
    """Convert a result of `normalize_mode` to sRGB. A missing or invalid profile means sRGB."""
    if isinstance(icc_profile, bytes) and (transform := _build_transform(icc_profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=16)
def _build_transform(icc_profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform to sRGB, or `None` if the profile is invalid or equivalent to sRGB."""
    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(icc_profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    colors = np.array([list(itertools.product(range(0, 256, 51), repeat=3))], np.uint8)
    probe = Image.fromarray(colors).convert(mode)
    difference = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(difference).max() > _SRGB_TOLERANCE else None
