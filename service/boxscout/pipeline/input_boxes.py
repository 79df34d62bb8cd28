"""Another detector's boxes, as ``refine`` takes them."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxscout.errors import InvalidInputError, TooLargeError
from boxscout.pipeline.images.pixels import convert_to_array
from boxscout.pipeline.images.sources import SupportsArray, is_array
from boxscout.pipeline.results import Label
from boxscout_core import iou_guided_nms
from boxscout_core.arrays import Floats, as_boxes, as_scores
from boxscout_core.boxes import clip_boxes, compute_box_sizes

Labels = Iterable[Label] | SupportsArray

MAX_BOXES = 2000
# Normalised coordinates end at 1, but a detector's may exceed the image.
_MAX_NORMALISED_COORDINATE = 1.5


def validate_input_boxes(
    boxes: ArrayLike, scores: ArrayLike | None, labels: Labels | None
) -> tuple[Floats, Floats | None, list[Label] | None]:
    """Validate (n, 4) boxes, and optionally n scores and n labels, from lists or tensors.

    ``boxes`` may be a ``supervision.Detections`` or an Ultralytics result, whose own scores and
    classes are the defaults of ``scores`` and ``labels``.
    """
    boxes, own_scores, own_labels = _unpack_detections(boxes)
    scores, labels = (
        own_scores if scores is None else scores,
        own_labels if labels is None else labels,
    )
    try:
        with np.errstate(over="ignore"):  # A value that overflows is refused as infinite.
            boxes = as_boxes(_convert_to_array(boxes))
            scores = None if scores is None else as_scores(_convert_to_array(scores), len(boxes))
        label_list = None if labels is None else _convert_labels(labels)
    except (ValueError, TypeError) as error:
        raise InvalidInputError(f"cannot use these boxes: {error}") from None
    if len(boxes) > MAX_BOXES:
        raise TooLargeError(f"{len(boxes):,} boxes are over the limit of {MAX_BOXES:,}")
    _check_area(boxes, "is reversed or empty; a box is x1, y1, x2, y2 with x1 < x2 and y1 < y2")
    if label_list is not None and len(label_list) != len(boxes):
        raise InvalidInputError(f"there are {len(label_list)} labels for {len(boxes)} boxes")
    return boxes, scores, label_list


def clip_input_boxes(boxes: Floats, width: int, height: int, name: str = "boxes") -> Floats:
    """Clip (n, 4) boxes to an image. Refuse them if they are normalised, or one lies outside."""
    if len(boxes) and boxes.max() <= _MAX_NORMALISED_COORDINATE < min(width, height) / 2:
        raise InvalidInputError(
            f"{name}: the largest coordinate is {boxes.max():g}, so the boxes seem to be "
            f"normalised to 0 to 1; give pixels: multiply x by {width} and y by {height}"
        )
    boxes = clip_boxes(boxes, width, height)
    _check_area(boxes, f"lies outside the image of {width} x {height}")
    return boxes


def suppress_by_label(
    boxes: Floats, scores: Floats, ious: Floats, labels: list[Label] | None, threshold: float
) -> tuple[NDArray[np.intp], Floats]:
    """IoU-guided NMS within each label: the kept boxes' indexes, in order, and their scores."""
    indexes_by_label: dict[Label | None, list[int]] = {}
    for index in range(len(boxes)):
        indexes_by_label.setdefault(labels[index] if labels else None, []).append(index)
    is_kept, scores = np.zeros(len(boxes), np.bool_), scores.copy()
    for rows in map(np.array, indexes_by_label.values()):
        kept, kept_scores = iou_guided_nms(boxes[rows], scores[rows], ious[rows], threshold)
        is_kept[rows[kept]], scores[rows[kept]] = True, kept_scores
    return np.flatnonzero(is_kept), scores[is_kept]


def _unpack_detections(detections: Any) -> tuple[Any, Any, Any]:
    """Boxes, scores and labels. The types are told by their attributes, to import no library."""
    if hasattr(detections, "xyxy") and hasattr(detections, "class_id"):  # supervision
        labels = detections.data.get("class_name", detections.class_id)
        return detections.xyxy, detections.confidence, labels
    if hasattr(detections, "names") and hasattr(detections, "boxes"):  # Ultralytics
        if (boxes := detections.boxes) is None:
            raise InvalidInputError("boxes: this Ultralytics result has no axis-aligned boxes")
        return boxes.xyxy, boxes.conf, [detections.names[int(x)] for x in boxes.cls]
    return detections, None, None


def _convert_to_array(values: Any) -> NDArray[Any]:
    """A list may hold tensors that need a gradient or are on a GPU, which NumPy cannot read."""
    if isinstance(values, list | tuple):
        return np.asarray(
            [x if isinstance(x, int | float) else _convert_to_array(x) for x in values]
        )
    return convert_to_array(values)


def _convert_labels(labels: Any) -> list[Label]:
    if isinstance(labels, str | bytes):
        raise TypeError(f"labels must be a list with one label per box, not the string {labels!r}")
    values = convert_to_array(labels) if is_array(labels) else labels
    scalars = (convert_to_array(value).item() if is_array(value) else value for value in values)
    # Some detectors give their class ids as floats.
    return [
        int(label)
        if isinstance(label, Integral) or (isinstance(label, float) and label.is_integer())
        else str(label)
        for label in scalars
    ]


def _check_area(boxes: Floats, message: str) -> None:
    with np.errstate(over="ignore"):
        empty_indexes = np.flatnonzero((compute_box_sizes(boxes) <= 0).any(1))
    if len(empty_indexes):
        raise InvalidInputError(f"box {empty_indexes[0]} {message}")
