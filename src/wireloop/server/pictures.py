"""Arrays and PIL images as PNG. NumPy is imported only for a value that is already an array."""

import struct
import zlib
from base64 import b64encode
from typing import Any

from wireloop.kernel.jsonable import is_a

MIN_PHOTO_SIDE = 16
MIN_BASE64_LENGTH = 101
COLOUR_TYPE_OF_CHANNELS = {1: 0, 3: 2, 4: 6}


def is_array(value: object) -> bool:
    return is_a(value, "numpy", "ndarray")


def is_drawable(value: Any) -> bool:
    """Whether this can be drawn: an image, or numbers shaped H x W with at most four channels."""
    if not is_array(value):
        return is_a(value, "PIL.Image", "Image") and value.width * value.height > 0
    has_channels = value.ndim == 2 or (value.ndim == 3 and value.shape[2] in (1, 3, 4))
    return bool(has_channels and value.size and value.dtype.kind in "biuf")


def looks_like_picture(value: Any) -> bool:
    """For values whose wire type is unknown: a small array is more likely a table than a picture."""
    return is_drawable(value) and (not is_array(value) or min(value.shape[:2]) >= MIN_PHOTO_SIDE)


def as_base64(value: Any) -> str | None:
    """A PNG of what is drawable; a long string is taken to be one already."""
    if isinstance(value, str):
        return value if len(value) >= MIN_BASE64_LENGTH else None
    if not is_drawable(value):
        return None
    if is_array(value):
        (height, width), pixels = value.shape[:2], _as_bytes(value).tobytes()
    else:
        image = value if value.mode in ("L", "RGB", "RGBA") else value.convert("RGBA")
        (width, height), pixels = image.size, image.tobytes()
    return b64encode(_png(pixels, width, height)).decode()


def _png(pixels: bytes, width: int, height: int) -> bytes:
    """With unfiltered rows. Pillow always tries filters, which was most of the cost of watching a run."""
    stride = len(pixels) // height
    header = struct.pack(">IIBBxxx", width, height, 8, COLOUR_TYPE_OF_CHANNELS[stride // width])
    rows = b"\0".join([b"", *(pixels[start : start + stride] for start in range(0, len(pixels), stride))])
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows, 1), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )


def _as_bytes(array: Any) -> Any:
    """Colours run from 0 to 1 or to 255. One channel of anything but bytes is depth, and is stretched."""
    import numpy

    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.dtype == numpy.uint8:
        return array
    levels = numpy.nan_to_num(array.astype(float), posinf=0, neginf=0)
    if array.ndim == 2:
        levels = 255 * (levels - levels.min()) / (numpy.ptp(levels) or 1)
    elif array.dtype.kind in "bf" and levels.max() <= 1:
        levels *= 255
    return levels.clip(0, 255).round().astype(numpy.uint8)
