"""Operations on boxes: float32 ``x1, y1, x2, y2``, with the far corner exclusive."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxscout_core.arrays import Floats, as_boxes, as_scores, check_range
from boxscout_core.boxes import _distinct, _overlaps, _tree


def box_iou(boxes: ArrayLike, others: ArrayLike) -> Floats:
    """The intersection over union of every pair, of shape (len(boxes), len(others))."""
    return _overlaps.compute_pairwise_iou(as_boxes(boxes), as_boxes(others))


def compute_box_sizes(boxes: Floats) -> Floats:
    """The widths and heights of (..., 4) boxes, of shape (..., 2)."""
    return boxes[..., 2:] - boxes[..., :2]


def clip_boxes(boxes: Floats, width: float, height: float) -> Floats:
    """Clip boxes to an image."""
    return boxes.clip(0, np.array([width, height] * 2, np.float32))


def fit_boxes(boxes: Floats, width: float, height: float, min_side: float) -> Floats:
    """Clip float32 boxes to an image, and keep each side at least ``min_side`` long if it fits.

    Examples
    --------
    >>> fit_boxes(np.float32([[-5, 3, 4, 3], [20, 0, 30, 99]]), 10, 10, 2).tolist()
    [[0.0, 3.0, 4.0, 5.0], [8.0, 0.0, 10.0, 10.0]]
    """
    if boxes.shape[1:] != (4,):
        raise ValueError(f"boxes must have shape (n, 4), not {boxes.shape}")
    return _overlaps.fit_boxes(boxes, width, height, min_side)


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    threshold: float,
    *,
    decay: float = 1.0,
    limit: int | None = None,
) -> NDArray[np.intp]:
    """The indexes, best first, of boxes whose IoU with each better one is at most ``threshold``.

    With ``decay`` under 1 the threshold shrinks by that factor after each kept box, down to 0.5:
    the adaptive NMS of Edge Boxes.

    Examples
    --------
    >>> nms([[0, 0, 10, 10], [0, 0, 10, 11], [20, 0, 30, 10]], [0.5, 0.9, 0.1], 0.5).tolist()
    [1, 2]
    """
    boxes = as_boxes(boxes)
    check_range("threshold", threshold, 0, 1)
    check_range("decay", decay, 0, 1)
    scores = as_scores(scores, len(boxes))
    return _overlaps.run_greedy_nms(boxes, scores, threshold, decay, _resolve_limit(limit, boxes))


def iou_guided_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    ious: ArrayLike,
    threshold: float,
    *,
    softness: float = 0.0,
    limit: int | None = None,
) -> tuple[NDArray[np.intp], Floats]:
    """IoU-guided NMS (Jiang et al., 2018): indexes and new scores, best first.

    Of the boxes that overlap the best-scored one by more than ``threshold``, the one with the
    highest predicted IoU stays and takes that score. Boxes that overlap it by more than
    ``threshold`` go; the others' scores fall by ``exp(-softness * overlap**3)``.
    """
    boxes = as_boxes(boxes)
    check_range("threshold", threshold, 0, 1)
    scores = as_scores(scores, len(boxes)).copy()
    ious = as_scores(ious, len(boxes), "ious")
    kept = _overlaps.run_iou_guided_nms(
        boxes, scores, ious, threshold, softness, _resolve_limit(limit, boxes)
    )
    return kept, scores[kept]


def select_distinct(
    boxes: ArrayLike, scores: ArrayLike, width: int, height: int, min_score: float = 0
) -> NDArray[np.intp]:
    """The indexes, best first, of the boxes that are no duplicate, part or group.

    ``scores`` are in descending order. A higher ``min_score`` only shortens the list.

    Examples
    --------
    >>> pair, left, right, nucleus = [0, 0, 20, 10], [0, 0, 10, 10], [10, 0, 20, 10], [2, 2, 7, 7]
    >>> select_distinct([pair, left, right, nucleus], [0.8, 0.79, 0.78, 0.6], 100, 100).tolist()
    [1, 2]
    """
    boxes = as_boxes(boxes)
    return _distinct.select_distinct(boxes, as_scores(scores, len(boxes)), width, height, min_score)


class CrossGroupIndex:
    """Compares each of (n, 4) boxes with the boxes of the other groups, in O(n log n) time.

    The boxes come group after group, and ``group_sizes`` gives each group's length.
    """

    def __init__(self, boxes: ArrayLike, group_sizes: Sequence[int]) -> None:
        boxes = as_boxes(boxes)
        groups = np.repeat(np.arange(len(group_sizes), dtype=np.int32), group_sizes)
        if len(groups) != len(boxes):
            raise ValueError(f"group_sizes must sum to {len(boxes)}, not {len(groups)}")
        self._tree, self._count = _tree.BoxTree(boxes, groups), len(boxes)

    def compute_support(self, scores: ArrayLike) -> Floats:
        """For each box, the highest ``iou**3 * score`` of a box in another group, or 0."""
        keys = as_scores(scores, self._count).astype(np.float64)
        return self._tree.find_cross_group_maxima(keys, is_weighted=True)

    def compute_iou_with_better(self, scores: ArrayLike) -> Floats:
        """Each box's highest IoU with a better box of another group. The earlier box wins a tie."""
        keys = np.empty(self._count)
        keys[np.argsort(-as_scores(scores, self._count), kind="stable")] = -np.arange(self._count)
        return self._tree.find_cross_group_maxima(keys, is_weighted=False)


def _resolve_limit(limit: int | None, boxes: Floats) -> int:
    return len(boxes) if limit is None else min(limit, len(boxes))
