"""The orientation that libheif applies to a HEIC. It is the container's, and EXIF may differ."""

import io
import struct
from collections.abc import Iterator
from typing import IO

from PIL import Image

from boxscout.pipeline.images.headers import ORIENTATIONS, apply_orientation
from boxscout.pipeline.images.limits import check_chunk_count

# The EXIF orientation for each value of the rotation and mirror properties (ISO/IEC 23008-12).
_PROPERTY_ORIENTATIONS = {b"irot": (1, 8, 3, 6), b"imir": (4, 2)}
_VERSION_AND_FLAGS = 4


def read_heif_orientation(file: IO[bytes]) -> int:
    """The primary image's rotation and mirroring, as one EXIF orientation."""
    original = result = Image.frombytes("L", (2, 2), b"abcd")
    for box_type, content in _read_primary_properties(file):
        if table := _PROPERTY_ORIENTATIONS.get(box_type):
            result = apply_orientation(result, table[content[0] % len(table)])
    return next(
        orientation
        for orientation in ORIENTATIONS
        if apply_orientation(original, orientation) == result
    )


def _read_primary_properties(file: IO[bytes]) -> list[tuple[bytes, bytes]]:
    file.seek(0)
    meta = next((content for box_type, content in _iterate_boxes(file) if box_type == b"meta"), b"")
    boxes = dict(_iterate_boxes(io.BytesIO(meta[_VERSION_AND_FLAGS:])))
    if b"pitm" not in boxes:  # an image sequence
        return []
    primary_id = int.from_bytes(boxes[b"pitm"][_VERSION_AND_FLAGS:])
    boxes = dict(_iterate_boxes(io.BytesIO(boxes[b"iprp"])))
    properties, table = list(_iterate_boxes(io.BytesIO(boxes[b"ipco"]))), io.BytesIO(boxes[b"ipma"])
    version, flags, item_count = struct.unpack(">BxxBI", table.read(8))
    check_chunk_count(item_count)
    id_bytes, (index_bytes, index_mask) = 4 if version else 2, ((1, 0x7F), (2, 0x7FFF))[flags & 1]
    for _ in range(item_count):
        item_id, count = int.from_bytes(table.read(id_bytes)), table.read(1)[0]
        indexes = [int.from_bytes(table.read(index_bytes)) & index_mask for _ in range(count)]
        if item_id == primary_id:
            return [properties[index - 1] for index in indexes if index]
    return []


def _iterate_boxes(file: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    while len(box_header := file.read(8)) == 8:
        size, box_type = struct.unpack(">I4s", box_header)
        if size == 1:
            size = int.from_bytes(file.read(8)) - 8
        yield box_type, file.read(max(size - 8, -1))
