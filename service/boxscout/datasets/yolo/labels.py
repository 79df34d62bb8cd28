"""YOLO label files: where an image's file is, and the format of its rows."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from boxscout.datasets.names import PathResolver, read_lines
from boxscout.datasets.samples import LabelledBox, Sample
from boxscout.errors import DatasetError

# A box may extend past the border by this fraction; larger values are taken to be pixels.
_MAX_OVERHANG = 0.5


def get_label_path(image_path: Path) -> Path:
    """Apply the Ultralytics rule: the last ``images`` directory becomes ``labels``."""
    text = image_path.with_suffix(".txt").as_posix()
    return Path(re.sub(r"(?i)^(.*/|)(jpeg)?images/", r"\1labels/", text))


def find_label_file(image_path: Path, resolver: PathResolver) -> Path | None:
    """Return the existing label file in ``labels/``, or else the one beside the image."""
    image_path = image_path.absolute()
    candidates = get_label_path(image_path), image_path.with_suffix(".txt")
    return next(filter(os.path.isfile, map(resolver, candidates)), None)


def read_labels(file: Path, classes: dict[int, str], has_keypoints: bool) -> list[LabelledBox]:
    """Return the file's objects, with coordinates normalised to [0, 1]."""
    objects = []
    for line_number, line in enumerate(read_lines(file), 1):
        try:
            if fields := line.split():
                objects.append(_parse_row(fields[:5] if has_keypoints else fields, classes))
        except ValueError as error:
            raise DatasetError(f"{file}, line {line_number}: {error}") from error
    return objects


def encode_labels(sample: Sample, class_ids: Mapping[str, int]) -> bytes:
    """Return the label file of a sample whose boxes are in pixels."""
    width, height = sample.size or (1, 1)
    lines = []
    for labelled_box in sample.objects:
        x1, y1, x2, y2 = labelled_box.box
        centre = f"{(x1 + x2) / 2 / width:.7f} {(y1 + y2) / 2 / height:.7f}"
        size = f"{(x2 - x1) / width:.7f} {(y2 - y1) / height:.7f}"
        lines.append(f"{class_ids[labelled_box.label]} {centre} {size}\n")
    return "".join(lines).encode()


def _parse_row(fields: list[str], classes: dict[int, str]) -> LabelledBox:
    """Parse a box, a box with a confidence or a track id, or a polygon."""
    if len(fields) == 6 and fields[5].isdecimal():  # CVAT's track id.
        fields = fields[:5]
    class_id, *values = map(float, fields)
    if not class_id.is_integer() or class_id < 0 or (classes and int(class_id) not in classes):
        raise ValueError(f"the class {fields[0]} is not among the data set's {len(classes)} names")
    if not all(-_MAX_OVERHANG <= value <= 1 + _MAX_OVERHANG for value in values):
        raise ValueError("the coordinates must be fractions of the image's size, from 0 to 1")
    if len(values) in (4, 5):
        x, y, width, height = values[:4]
        if min(width, height) < 0:
            raise ValueError("the box has a negative size")
        xs, ys = [x - width / 2, x + width / 2], [y - height / 2, y + height / 2]
    elif len(values) >= 6 and len(values) % 2 == 0:
        xs, ys = values[::2], values[1::2]
    else:
        raise ValueError(f"{len(fields)} values are neither `class x y width height` nor a polygon")
    x1, y1, x2, y2 = (min(max(value, 0), 1) for value in (min(xs), min(ys), max(xs), max(ys)))
    label = classes.get(int(class_id), str(int(class_id)))
    return LabelledBox((x1, y1, x2, y2), label, score=values[4] if len(values) == 5 else None)
