"""Content hashes that identify renamed images. Models store them, so they must never change."""

import hashlib
from pathlib import Path

from boxscout.datasets.frames import read_image_header

_JPEG_START = b"\xff\xd8"
# The application segments (JFIF, EXIF, XMP, colour profiles) and comments.
_JPEG_METADATA = {bytes([0xFF, marker]) for marker in (*range(0xE0, 0xF0), 0xFE)}


def compute_fingerprint(path: str | Path) -> str:
    """Sixteen hex digits that depend on neither the file's name nor a JPEG's metadata.

    Re-encoding changes them. It alters pixels by more than adjacent video frames differ, so a hash
    that tolerated it would also merge those frames.
    """
    content = Path(path).read_bytes()
    offset = 0
    if content.startswith(_JPEG_START):
        offset = len(_JPEG_START)
        while content[offset : offset + 2] in _JPEG_METADATA:
            offset += 2 + int.from_bytes(content[offset + 2 : offset + 4])
    return hashlib.sha256(memoryview(content)[offset:]).hexdigest()[:16]


def compute_oriented_fingerprint(path: str | Path) -> str:
    """The fingerprint, with the suffix ``-N`` if the EXIF orientation N is not 1.

    Two files have the same value only if their boxes are in the same coordinate system.
    """
    orientation = read_image_header(Path(path)).orientation
    return compute_fingerprint(path) + (f"-{orientation}" if orientation != 1 else "")
