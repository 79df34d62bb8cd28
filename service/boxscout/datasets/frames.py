"""Convert boxes from the annotation's coordinate frame to that of the displayed image."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxscout.datasets.samples import LabelledBox, Sample, Size, stack_boxes
from boxscout.errors import DatasetError, InvalidInputError
from boxscout.pipeline.images import Header, read_header
from boxscout.pipeline.images.headers import get_oriented_size
from boxscout.pipeline.results import Proposals

# The EXIF orientations that mirror x, that mirror y, and that then swap the two axes.
_MIRRORS_X, _MIRRORS_Y, _SWAPS = (2, 3, 7, 8), (3, 4, 6, 7), (5, 6, 7, 8)


class _CoordinateFrame(NamedTuple):
    displayed: Size
    orientation: int
    is_stored: bool | None  # True if the boxes ignore the EXIF orientation; None if unknown


def convert_to_displayed(
    samples: list[Sample], ignores_exif: bool, is_normalized: bool = False
) -> list[Sample]:
    """Convert the boxes, and replace each sample's declared ``size`` with its displayed size.

    A size cannot reveal a mirror or a 180° rotation, so such an image follows the convention of the
    other images, or else ``ignores_exif``. With ``is_normalized``, input coordinates are in [0, 1].
    """
    frames = [
        _detect_frame(sample, is_normalized) if sample.objects else None for sample in samples
    ]
    conventions = {frame.is_stored for frame in frames if frame and frame.orientation != 1} - {None}
    default, converted = bool(next(iter(conventions), ignores_exif)), []
    for sample, frame in zip(samples, frames, strict=True):
        if not frame:
            converted.append(replace(sample, size=None))
            continue
        if frame.is_stored is None and len(conventions) > 1:
            raise DatasetError(
                f"{sample.path}: cannot determine whether its boxes follow its EXIF orientation, "
                "since those of some other images do and those of some do not"
            )
        is_stored = default if frame.is_stored is None else frame.is_stored
        declared = (1, 1) if is_normalized else sample.size
        converted.append(_convert_sample(sample, frame, is_stored, declared))
    return converted


def orient_result(result: Proposals, sample: Sample) -> Proposals:
    """Apply the sample's EXIF orientation to boxes that were computed in stored pixels."""
    if not sample.size or sample.orientation == 1:
        return result
    stored = get_oriented_size(sample.size, sample.orientation)
    boxes = _orient_boxes(result.boxes, stored, sample.orientation).astype(np.float32)
    return replace(result, width=sample.size[0], height=sample.size[1], boxes=boxes)


def _orient_boxes(boxes: ArrayLike, stored: Size, orientation: int) -> NDArray[np.float64]:
    corners = _orient_points(np.reshape(boxes, (-1, 2, 2)), stored, orientation)
    return np.sort(corners, axis=1).reshape(-1, 4)


def _orient_points(points: NDArray[Any], stored: Size, orientation: int) -> NDArray[np.float64]:
    mirrored = [orientation in _MIRRORS_X, orientation in _MIRRORS_Y]
    points = np.where(mirrored, np.subtract(stored, points), points).astype(np.float64)
    return points[..., ::-1] if orientation in _SWAPS else points


def read_image_header(path: Path) -> Header:
    """Like ``read_header``, but any failure is a ``DatasetError`` that names ``path``."""
    if not path.is_file():
        raise DatasetError(f"{path}: no such file")
    try:
        return read_header(path)
    except (InvalidInputError, OSError) as error:
        raise DatasetError(f"{path}: {error}") from error


def _detect_frame(sample: Sample, is_normalized: bool) -> _CoordinateFrame:
    header = read_image_header(sample.path)
    stored = header.width, header.height
    displayed = get_oriented_size(stored, header.orientation)
    matches = [True, True] if is_normalized else _match_sizes(sample, [displayed, stored])
    is_stored = None if all(matches) and header.orientation != 1 else not matches[0]
    return _CoordinateFrame(displayed, header.orientation, is_stored)


def _match_sizes(sample: Sample, sizes: list[Size]) -> list[bool]:
    """For each of ``sizes``, whether it is consistent with the annotation."""
    actual = "{} x {}".format(*sizes[0])
    if sample.size:
        equal = [size == sample.size for size in sizes]
        matches = equal if any(equal) else [_is_scaled(size, sample.size) for size in sizes]
        cause = "its annotation is for {} x {} pixels".format(*sample.size)
    else:
        corners = stack_boxes(sample.objects).max(0)
        inside = [bool((corners[2:] <= size).all()) for size in sizes]
        matches = inside if any(inside) else [bool((corners[:2] <= size).all()) for size in sizes]
        cause = "its annotation states no size and has a box outside it"
    if not any(matches):
        raise DatasetError(
            f"{sample.path} is {actual}, but {cause}. It may have been cropped, stretched or "
            "rotated since: use the image that was labelled, or correct the annotation"
        )
    return matches


def _is_scaled(first: Size, second: Size) -> bool:
    """Whether the two aspect ratios are equal, to within a pixel."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= max(*first, *second)


def _convert_sample(
    sample: Sample, frame: _CoordinateFrame, is_stored: bool, declared: Size | None
) -> Sample:
    orientation = frame.orientation if is_stored else 1
    source_size = get_oriented_size(frame.displayed, orientation)
    scale = np.divide(source_size, declared or source_size)

    def convert_object(obj: LabelledBox, box: list[float]) -> LabelledBox:
        polygons = (np.reshape(polygon, (-1, 2)) * scale for polygon in obj.outline or ())
        oriented = (_orient_points(points, source_size, orientation) for points in polygons)
        outline = obj.outline and [points.ravel().tolist() for points in oriented]
        return obj._replace(box=(box[0], box[1], box[2], box[3]), outline=outline)

    objects = sample.objects
    if orientation != 1 or declared not in (None, source_size):
        scaled = [obj.box for obj in objects] * np.tile(scale, 2)
        boxes = _orient_boxes(scaled, source_size, orientation)
        objects = list(map(convert_object, objects, boxes.tolist(), strict=False))
    return replace(sample, objects=objects, size=frame.displayed, orientation=frame.orientation)
