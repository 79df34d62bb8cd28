"""Pair ranked boxes with labelled objects, one to one, by the rules of COCO's evaluation."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxscout.datasets import LabelledBox
from boxscout.evaluation.coverage import AR_THRESHOLDS
from boxscout_core.arrays import Floats

# Bounds the size of the IoU matrix on a crowded image.
_BATCH_SIZE = 256


class Matches(NamedTuple):
    """The outcome of one image's boxes at each of ``AR_THRESHOLDS``."""

    scores: NDArray[np.floating[Any]]  # (boxes,)
    tp: NDArray[np.bool_]  # true positives; (thresholds, boxes)
    fp: NDArray[np.bool_]  # false positives; a box on a crowd or difficult object is neither
    object_count: int


def match_boxes(
    objects: Sequence[LabelledBox], boxes: Floats, scores: NDArray[np.floating[Any]]
) -> Matches:
    """Match each box, in rank order, to the unmatched object with the highest IoU."""
    # pycocotools breaks IoU ties in favour of the later object.
    objects = objects[::-1]
    is_crowd = np.array([obj.crowd for obj in objects], np.bool_)
    is_scored = np.array([not (obj.crowd or obj.difficult) for obj in objects], np.bool_)
    tp = np.zeros((len(AR_THRESHOLDS), len(boxes)), np.bool_)
    fp = ~tp
    unmatched = np.ones((len(AR_THRESHOLDS), len(objects)), np.bool_)
    for rank, overlaps in _iterate_overlaps(objects, boxes, is_crowd):
        eligible = unmatched & (overlaps >= AR_THRESHOLDS[:, None])
        rows = np.flatnonzero(eligible.any(1))
        # Scored objects take precedence over ignored ones.
        best = ((overlaps + is_scored) * eligible[rows]).argmax(1)
        tp[rows, rank], fp[rows, rank] = is_scored[best], False
        unmatched[rows, best] = is_crowd[best]
    return Matches(scores, tp, fp, int(is_scored.sum()))


def _iterate_overlaps(
    objects: Sequence[LabelledBox], boxes: Floats, is_crowd: NDArray[np.bool_]
) -> Iterator[tuple[int, NDArray[np.float64]]]:
    """Yield the rank and IoUs of each box that can match. For a crowd, the union is the box."""
    gt = np.array([obj.box for obj in objects], np.float64).reshape(-1, 4)
    gt_areas = (gt[:, 2:] - gt[:, :2]).prod(1)
    for start in range(0, len(boxes), _BATCH_SIZE):
        batch = boxes[start : start + _BATCH_SIZE, None].astype(np.float64)
        sides = np.minimum(batch[..., 2:], gt[:, 2:]) - np.maximum(batch[..., :2], gt[:, :2])
        inter, areas = sides.clip(0).prod(2), (batch[..., 2:] - batch[..., :2]).prod(2)
        overlaps = inter / np.where(is_crowd, areas, areas + gt_areas - inter).clip(1e-12)
        for row in np.flatnonzero((overlaps >= AR_THRESHOLDS[0]).any(1)):
            yield start + int(row), overlaps[row]
