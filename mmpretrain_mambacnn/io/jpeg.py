"""A JPEG decoder for very large images, and for files that lack only their end marker."""

import io
import re
import threading

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

# Phones have sensors of up to 200 megapixels.
MAX_JPEG_PIXELS = 250_000_000
_LIMIT_LOCK = threading.Lock()
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
# Arbitrary entropy-coded data, before each of the eight restart markers.
_FILLER = b"".join(bytes([*range(0xD5, 0, -3), 0xFF, marker]) for marker in range(0xD0, 0xD8)) * 2
_MAX_COMPARED_SIDE = 3000


class _LargeJpegFile(JpegImageFile):
    def _open(self) -> None:
        # Pillow's pixel limit is global, so it is raised only while this header is parsed.
        with _LIMIT_LOCK:
            previous_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_JPEG_PIXELS
            try:
                super()._open()
            finally:
                Image.MAX_IMAGE_PIXELS = previous_limit


class JpegFile(_LargeJpegFile):
    """A JPEG that decodes without its end marker, provided that no image data is missing."""

    def load_read(self, read_bytes: int) -> bytes:
        assert self.fp is not None
        if chunk := self.fp.read(read_bytes):
            return chunk
        self.fp.seek(0)
        content = self.fp.read().rstrip(b"\xff")
        # The decoder reads past the end of truncated data, so the filler changes its pixels.
        if not _has_all_scans(content) or _decode_jpeg(content) != _decode_jpeg(content + _FILLER):
            raise OSError("the image file is truncated")
        return _END_OF_IMAGE


def _has_all_scans(content: bytes) -> bool:
    """Return whether the scan headers cover all 64 coefficients of each component in full."""
    file = io.BytesIO(content)
    component_count = _LargeJpegFile(file).layers
    # Parsing stops after the first scan header, which skips the scans of embedded thumbnails.
    scans = content[content.rfind(_START_OF_SCAN, 0, file.tell()) :]
    coefficient_count = 0
    for match in re.finditer(_START_OF_SCAN, scans):
        length = int.from_bytes(scans[match.end() : match.end() + 2], "big")
        header = scans[match.end() : match.end() + length]
        if len(header) < max(length, 8):
            return False
        first_index, last_index, approximation = header[-3:]
        if approximation & 0x0F == 0:  # The scan includes the least significant bit.
            coefficient_count += header[2] * (last_index - first_index + 1)
    return coefficient_count >= 64 * component_count


def _decode_jpeg(content: bytes) -> bytes:
    image = _LargeJpegFile(io.BytesIO(content + _END_OF_IMAGE))
    image.draft(None, (min(image.width, _MAX_COMPARED_SIDE), min(image.height, _MAX_COMPARED_SIDE)))
    return image.tobytes()
