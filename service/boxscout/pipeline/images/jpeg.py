"""JPEG files that lack their EOI marker, which some cameras and MJPEG streams omit."""

import hashlib
import io
import itertools
import re

from PIL import Image

EOI = b"\xff\xd9"
# An SOS marker with its header: the length, 1 to 4 components, Ss, Se, and Ah with Al.
SCAN_HEADER = re.compile(
    rb"\xff\xda\x00(?:\x08\x01(..)|\x0a\x02(.{4})|\x0c\x03(.{6})|\x0e\x04(.{8}))(...)", re.S
)
_MAX_SCAN_HEADER_BYTES = 16
_COEFFICIENT_COUNT = 64
# Entropy-coded data, also after each restart marker. Only an incomplete scan consumes it.
_PADDING = b"".join(b"\xa5\x5a\xc3" * 8 + bytes([0xFF, 0xD0 + index]) for index in [*range(8), 0])
# A longer run of zeros at the end is the unwritten part of a preallocated file.
_MAX_TRAILING_ZEROS = 8


def lacks_eoi(content: bytes, scan_offset: int) -> bool:
    """``scan_offset`` is where the first scan's data starts: a thumbnail has its own EOI."""
    return content.rfind(EOI, scan_offset) < 0


def check_scans_complete(content: bytes, scan_offset: int, component_count: int) -> None:
    """Raise ValueError unless ``content`` lacks nothing but EOI.

    libjpeg replaces missing data with zeros, and Pillow hides its warning. Complete scans are the
    only ones whose pixels do not depend on the bytes that follow them.
    """
    content = content[: len(content.rstrip(b"\0")) + _MAX_TRAILING_ZEROS].rstrip(b"\xff")
    if _count_final_coefficients(content, scan_offset) < component_count * _COEFFICIENT_COUNT:
        raise ValueError("the file ends before its last scan")
    if _hash_pixels(content + EOI) != _hash_pixels(content + _PADDING + EOI):
        raise ValueError("the file ends inside its scan data")


def _count_final_coefficients(content: bytes, scan_offset: int) -> int:
    """The number of (component, coefficient) pairs whose lowest bit is in some scan."""
    coefficients: set[tuple[int, int]] = set()
    start = max(0, scan_offset - _MAX_SCAN_HEADER_BYTES)
    for *selectors, (first, last, bit_positions) in set(SCAN_HEADER.findall(content, start)):
        if bit_positions & 0x0F == 0:
            indexes = range(first, min(last + 1, _COEFFICIENT_COUNT))
            coefficients.update(itertools.product(b"".join(selectors)[::2], indexes))
    return len(coefficients)


def _hash_pixels(content: bytes) -> bytes:
    with Image.open(io.BytesIO(content), formats=["JPEG"]) as image:
        return hashlib.sha256(image.tobytes()).digest()
