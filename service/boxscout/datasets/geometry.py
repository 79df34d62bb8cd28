"""Validated coordinates, and the boxes of rotated rectangles, polygons and COCO's RLE masks."""

import math
import re
from collections.abc import Iterator
from typing import Annotated

import msgspec

from boxscout.datasets.samples import Size

type Box = tuple[float, float, float, float]  # x1, y1, x2, y2 in pixels

# msgspec rejects NaN and infinity only through bounds.
Finite = Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)]
# Enough for any mask's pixel count.
_MAX_RUN_BITS = 60


class RunLengthMask(msgspec.Struct):
    """Alternating runs of background and object pixels, in column-major order."""

    size: tuple[int, int]  # height, width
    counts: list[int] | str


Segmentation = list[list[Finite]] | RunLengthMask


def describe_error(error: Exception) -> str:
    return re.sub(r"`float` [<>]= -?1e\+30", "a finite number", str(error))


def enclose_rotated_box(box: Box, rotation: object, image_size: Size | None) -> Box:
    """The bounds of ``box`` after CVAT's ``rotation``, in degrees about the box's centre."""
    try:
        angle = math.radians(float(str(rotation)) % 180)
    except ValueError:  # No attribute, or a user-defined one with the same name.
        return box
    if not angle > 0:
        return box
    x1, y1, x2, y2 = box
    cosine, sine = (abs(round(function(angle), 12)) for function in (math.cos, math.sin))
    half_width = ((x2 - x1) * cosine + (y2 - y1) * sine) / 2
    half_height = ((x2 - x1) * sine + (y2 - y1) * cosine) / 2
    x, y = (x1 + x2) / 2, (y1 + y2) / 2
    width, height = image_size or (math.inf, math.inf)
    x1, x2 = (min(max(value, 0), width) for value in (x - half_width, x + half_width))
    y1, y2 = (min(max(value, 0), height) for value in (y - half_height, y + half_height))
    return x1, y1, x2, y2


def compute_coco_box(bbox: list[float] | None, segmentation: object, size: Size | None) -> Box:
    """From an entry's ``bbox``, or from its ``segmentation`` if ``bbox`` is missing or all 0.

    ``size`` is the image's, if known. Raises ValueError with a message that starts with the key.
    """
    if segmentation and not any(bbox or ()):
        try:
            return _enclose_segmentation(segmentation, size)
        except ValueError as error:
            raise ValueError(f"segmentation: {error}") from error
    if not bbox:
        raise ValueError("bbox is missing, and so is segmentation")
    if len(bbox) != 4:
        raise ValueError(f"bbox has {len(bbox)} values, not x, y, width and height")
    x, y, width, height = bbox
    if min(width, height) < 0:
        raise ValueError(f"bbox[{2 if width < 0 else 3}] is negative")
    return x, y, x + width, y + height


def _enclose_segmentation(segmentation: object, image_size: Size | None) -> Box:
    shape: Segmentation = msgspec.convert(segmentation, Segmentation, strict=False)
    if isinstance(shape, RunLengthMask):
        if image_size and shape.size[::-1] != image_size:
            raise ValueError(f"size is {shape.size}, but the image's is {image_size[::-1]}")
        return _enclose_mask(shape)
    if not any(shape) or any(len(polygon) % 2 for polygon in shape):
        raise ValueError("a polygon must be a list of x, y pairs")
    xs, ys = ([value for polygon in shape for value in polygon[axis::2]] for axis in (0, 1))
    return min(xs), min(ys), max(xs), max(ys)


def _enclose_mask(mask: RunLengthMask) -> Box:
    height, width = mask.size
    lengths = list(_decode_counts(mask.counts)) if isinstance(mask.counts, str) else mask.counts
    if min(height, width) < 1 or sum(lengths) != height * width or min(lengths) < 0:
        raise ValueError(f"counts do not cover {width} x {height} pixels")
    xs, ys, offset = list[int](), list[int](), 0
    for index, length in enumerate(lengths):
        if index % 2 and length:
            (x1, y1), (x2, y2) = divmod(offset, height), divmod(offset + length - 1, height)
            xs += x1, x2
            ys += (y1, y2) if x1 == x2 else (0, height - 1)
        offset += length
    return (min(xs), min(ys), max(xs) + 1, max(ys) + 1) if xs else (0, 0, 0, 0)


def _decode_counts(text: str) -> Iterator[int]:
    """Each character is 48 plus a continuation bit and 5 bits of a little-endian signed value.

    From the fourth on, a value is the difference from the run length two before it.
    """
    previous = [0, 0]
    index = value = bit_count = 0
    for character in text:
        continues, bits = divmod(ord(character) - 48, 32)
        value, bit_count = value | bits << bit_count, bit_count + 5
        if continues not in (0, 1) or bit_count > _MAX_RUN_BITS:
            raise ValueError("counts is not a compressed RLE string")
        if not continues:
            value -= (bits >> 4) << bit_count
            previous[index % 2] = value + (previous[index % 2] if index > 2 else 0)
            yield previous[index % 2]
            index, value, bit_count = index + 1, 0, 0
