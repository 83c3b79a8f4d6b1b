import io
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps

from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.io.images import (
    MAX_PIXELS,
    open_image,
    read_capture_time,
    read_gps_position,
    read_image,
    shrink_to_square,
)

RED, BLUE = (200, 30, 30), (30, 30, 200)
# `draw_two_color_image` as HEIC, with orientation 1 and 6. pi-heif has no encoder.
FIXTURES = Path(__file__).with_name("fixtures")
NOISE = np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8)


def draw_two_color_image():
    image = Image.new("RGB", (64, 32), RED)
    image.paste(BLUE, (32, 0, 64, 32))
    return image


def encode_image(image, image_format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def read_bytes(content, min_side=None):
    return read_image(io.BytesIO(content), min_side)


def build_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes()


@pytest.mark.parametrize("suffix", [".JPG", ".png", ".webp", ".tiff", ".bmp", ".avif", ".heic"])
def test_formats_decode_to_rgb_under_unicode_names(tmp_path, suffix):
    path = tmp_path / f"番茄 ورقة é{suffix}"
    if suffix == ".heic":
        path.write_bytes((FIXTURES / "upright.heic").read_bytes())
    else:
        draw_two_color_image().save(path)
    for source in (path, str(path), io.BytesIO(path.read_bytes())):
        pixels = read_image(source)
        assert (pixels.shape, pixels.dtype) == ((32, 64, 3), np.uint8)
        np.testing.assert_allclose(pixels[16, [8, 56]], [RED, BLUE], atol=6)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("min_side", [None, 16])
def test_exif_rotation_is_applied_once(image_format, min_side):
    if image_format == "HEIF":
        content = (FIXTURES / "rotated.heic").read_bytes()
    else:
        content = encode_image(draw_two_color_image(), image_format, exif=build_exif(6))
    pixels = read_bytes(content, min_side)
    assert pixels.shape == ((32, 16, 3) if min_side else (64, 32, 3))
    np.testing.assert_allclose(pixels[[2, -2], 8], [RED, BLUE], atol=6)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations_agree_with_pillow(orientation):
    content = encode_image(Image.fromarray(NOISE), exif=build_exif(orientation))
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    np.testing.assert_array_equal(read_bytes(content), expected)


def test_exif_tag_of_unusual_type_keeps_rotation():
    # Orientation 6, and YCbCrPositioning as a LONG that does not fit its standard type, SHORT.
    entries = struct.pack("<HHHIHH", 2, 274, 3, 1, 6, 0) + struct.pack("<HHII", 531, 4, 1, 70000)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + entries + bytes(4)
    assert read_bytes(encode_image(draw_two_color_image(), exif=exif)).shape == (64, 32, 3)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
def test_corrupt_exif_never_prevents_decoding(image_format):
    exif, rng = Image.Exif(), np.random.default_rng(0)
    exif[ExifTags.Base.Orientation] = 3
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: "2024:05:01 10:00:00"}
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (1.0, 2.0, 3.0), 3: "E", 4: (1.0, 2.0, 3.0)}
    for _ in range(150):
        corrupt = np.frombuffer(exif.tobytes(), np.uint8).copy()
        corrupt[rng.integers(6, len(corrupt), 3)] = rng.integers(0, 14, 3)
        content = encode_image(draw_two_color_image(), image_format, exif=corrupt.tobytes())
        assert read_bytes(content).size == 64 * 32 * 3
        with open_image(io.BytesIO(content)) as image:
            assert isinstance(read_capture_time(image), str)
            assert np.isfinite(read_gps_position(image) or 0).all()


@pytest.mark.parametrize(
    ("image", "image_format", "expected"),
    [
        (Image.new("L", (8, 8), 90), "JPEG", (90, 90, 90)),
        (Image.new("RGB", (8, 8), RED).quantize(), "PNG", RED),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("LA", (8, 8), (0, 128)), "PNG", (127, 127, 127)),
        (Image.new("RGB", (8, 8), RED).convert("CMYK"), "JPEG", RED),
        (Image.new("I;16", (8, 8), 90 * 257), "PNG", (90, 90, 90)),
        (Image.new("I;16", (8, 8), 90 * 257), "TIFF", (90, 90, 90)),
        (Image.new("I", (8, 8), 90), "TIFF", (90, 90, 90)),
    ],
)
def test_color_modes(image, image_format, expected):
    pixels = read_bytes(encode_image(image, image_format))
    np.testing.assert_allclose(pixels[4, 4], expected, atol=2)


@pytest.mark.parametrize(
    "options",
    [
        {},
        dict(byteorder=">", compression="zlib"),
        dict(bigtiff=True),
        dict(planarconfig="separate"),
    ],
)
@pytest.mark.parametrize("is_gray", [False, True])
@pytest.mark.parametrize(
    ("dtype", "full_scale"),
    [("u2", 4095), ("u2", 65535), ("i4", 255), ("i4", 65535), ("u4", 2**32 - 1), ("f4", 1)]
    + [("f4", 255), ("f8", 1)],
)
def test_high_bit_depth_tiff_equals_8_bit_image(tmp_path, dtype, full_scale, is_gray, options):
    expected = NOISE[..., :1].repeat(3, 2) if is_gray else NOISE
    samples = (expected / 255 * full_scale).astype(dtype)
    if is_gray:
        tifffile.imwrite(tmp_path / "a.tif", samples[..., 0], **options | dict(planarconfig=None))
    else:
        samples = samples.transpose(2, 0, 1) if "planarconfig" in options else samples
        tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", **options)
    np.testing.assert_allclose(read_image(tmp_path / "a.tif"), expected, atol=1)


def test_packed_12_bit_tiff():
    bits = np.unpackbits((NOISE[..., :1].astype(">u2") * 16).astype(">u2").view(np.uint8), 2)
    data = np.packbits(bits[..., 4:]).tobytes()
    tags = {256: 56, 257: 40, 258: 12, 259: 1, 262: 1, 273: 110, 278: 40, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    content = b"II*\0\x08\0\0\0\x08\0" + entries + bytes(4) + data
    np.testing.assert_allclose(read_bytes(content)[..., 0], NOISE[..., 0], atol=1)


def test_high_bit_depth_tiff_is_rotated_once(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", NOISE * np.uint16(257), extratags=[(274, "H", 1, 6)])
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), np.rot90(NOISE, -1))


@pytest.mark.parametrize("value", [np.nan, np.inf, -3.0, 5.0])
def test_float_tiff_without_standard_range_is_rejected(value):
    with pytest.raises(UserError, match="no standard range"):
        read_bytes(encode_image(Image.new("F", (8, 8), value), "TIFF"))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF"])
def test_icc_profile_is_applied(image_format):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # Exchanging the red and blue primaries exchanges those channels.
    swapped = srgb.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
    image = draw_two_color_image()
    content = encode_image(image, image_format, icc_profile=swapped)
    np.testing.assert_allclose(read_bytes(content)[16, [8, 56]], [BLUE, RED], atol=6)
    with open_image(io.BytesIO(content)) as opened:
        np.testing.assert_allclose(shrink_to_square(opened, 8).getpixel((1, 4)), BLUE, atol=6)
    expected = read_bytes(encode_image(image, image_format))
    for profile in (srgb, b"invalid profile"):
        actual = read_bytes(encode_image(image, image_format, icc_profile=profile))
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
def test_min_side_averages_fine_detail(image_format):
    stripes = Image.fromarray(np.tile(np.uint8([0, 255]), (1000, 800)))
    pixels = read_bytes(encode_image(stripes, image_format), min_side=224)
    assert pixels.shape == (250, 400, 3)
    np.testing.assert_allclose(pixels, 127, atol=4)


@pytest.mark.filterwarnings("error")
def test_200_megapixel_jpeg_is_decoded_at_reduced_scale():
    content = encode_image(Image.new("L", (16320, 12240), 90))
    pixels = read_bytes(content, min_side=512)
    assert pixels.shape == (765, 1020, 3)
    assert (pixels == 90).all()
    assert read_bytes(content).shape == (6120, 8160, 3)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("height", [MAX_PIXELS // 10_000 + 1, 100_000])
def test_pixel_limit_is_checked_on_the_header(height):
    content = bytearray(encode_image(draw_two_color_image(), "BMP"))
    content[18:26] = struct.pack("<ii", 10_000, height)
    with pytest.raises(UserError, match="more than 80 megapixels"):
        read_bytes(content)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_jpeg_pixel_limit_is_checked_on_the_header():
    content = encode_image(draw_two_color_image())
    content = content.replace(struct.pack(">BHH", 8, 32, 64), struct.pack(">BHH", 8, 16000, 16000))
    with pytest.raises(UserError, match="250 for a JPEG"):
        read_bytes(content)


@pytest.mark.parametrize("options", [{}, dict(progressive=True), dict(restart_marker_rows=1)])
def test_jpeg_may_lack_its_end_marker_but_no_image_data(options):
    content = encode_image(Image.fromarray(NOISE), **options)
    for min_side in (None, 5):
        for variant in (content[:-1], content[:-2], content + b"trailer"):
            np.testing.assert_array_equal(
                read_bytes(variant, min_side), read_bytes(content, min_side)
            )
    for length in range(len(content) - 4):
        with pytest.raises(UserError, match="Cannot read"):
            read_bytes(content[:length], 5)


@pytest.mark.parametrize("content", [b"", b"\xff\xd8\xff", b"II*\0", None])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_or_missing_file_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(UserError, match="bad.jpg"):
        read_image(tmp_path / "bad.jpg")


def test_pil_image_is_rotated_and_not_modified():
    content = encode_image(draw_two_color_image(), exif=build_exif(6))
    image = Image.open(io.BytesIO(content))
    assert read_image(image, min_side=16).shape == (32, 16, 3)
    assert image.size == (64, 32)
    np.testing.assert_array_equal(read_image(image), read_bytes(content))


@pytest.mark.parametrize("array", [NOISE / 255, NOISE.transpose(2, 0, 1), NOISE[:0]])
def test_array_of_wrong_dtype_or_shape_is_rejected(array):
    with pytest.raises(UserError, match="must be uint8 RGB"):
        read_image(array)
