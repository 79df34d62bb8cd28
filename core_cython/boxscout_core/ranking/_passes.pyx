"""The dense head's candidates, and the scoring and suppression around two passes of the heads."""

cimport cython
from libc.math cimport fabsf, isfinite
from libcpp.vector cimport vector

from boxscout_core.boxes._geometry cimport fit_box
from boxscout_core.boxes._overlaps cimport Indexes, suppress_by_iou, suppress_greedily

import numpy as np


def select_cells(
    const float[:, :] cell_boxes,
    const float[:] cell_scores,
    const Py_ssize_t[:] cells,
    float width,
    float height,
    float min_side,
    float nms_iou,
    Py_ssize_t limit,
):
    """Clip the boxes of the indexes ``cells``, and return the (n, 4) and (n,) results of NMS."""
    cdef Py_ssize_t index, cell, side, count = cells.shape[0]
    cdef vector[float] boxes = vector[float](4 * count), scores = vector[float](count)
    cdef Indexes kept
    _check_shapes(cell_scores.shape[0], cell_boxes, ())
    with nogil:
        for index in range(count):
            cell = cells[index]
            if not 0 <= cell < cell_scores.shape[0]:
                raise IndexError(f"cells has the index {cell}, for {cell_scores.shape[0]} cells")
            scores[index] = cell_scores[cell]
            for side in range(4):
                boxes[4 * index + side] = cell_boxes[cell, side]
            fit_box(&boxes[4 * index], width, height, min_side)
        _check_finite(boxes, scores)
        kept = suppress_greedily(boxes.data(), scores.data(), count, nms_iou, 1, limit)
    return _take(boxes, kept, 4), _take(scores, kept, 1)


def compute_scores(
    const float[:] objectness,
    const float[:] ious,
    const float[:] support,
    const float[:] priors,
    double prior_weight,
):
    """The (n,) scores that ``TwoPassRanking`` ranks by."""
    cdef float[::1] scores = np.empty(ious.shape[0], np.float32)
    cdef Py_ssize_t index
    _check_shapes(ious.shape[0], None, (objectness.shape[0], support.shape[0], priors.shape[0]))
    for index in range(ious.shape[0]):
        scores[index] = _compute_score(
            objectness[index], ious[index], support[index], priors[index], prior_weight
        )
    return scores.base


@cython.final
cdef class TwoPassRanking:
    """Ranks (n, 4) regressed ``boxes``. The other arrays have shape (n,).

    Call ``select_survivors``, run the heads on its boxes, and pass their outputs to
    ``rank_survivors``.
    """

    cdef vector[float] boxes, scores, ious, support, priors
    cdef Indexes survivors, rerun_indexes
    cdef double prior_weight

    def __init__(
        self,
        const float[:, :] boxes,
        const float[:] objectness,
        const float[:] ious,
        const float[:] support,
        const float[:] priors,
        double prior_weight,
    ):
        cdef Py_ssize_t index, side, count = ious.shape[0]
        _check_shapes(count, boxes, (objectness.shape[0], support.shape[0], priors.shape[0]))
        self.prior_weight = prior_weight
        self.scores.resize(count)
        for index in range(count):
            for side in range(4):
                self.boxes.push_back(boxes[index, side])
            self.ious.push_back(ious[index])
            self.support.push_back(support[index])
            self.priors.push_back(priors[index])
            self._update_score(index, objectness[index])

    def select_survivors(
        self,
        const float[:, :] original_boxes,
        float nms_iou,
        Py_ssize_t limit,
        float min_shift,
        Py_ssize_t min_rerun_count,
    ):
        """Keep up to ``limit`` boxes by NMS, and return those that need the second pass.

        They are the best ``min_rerun_count``, and those whose sides are together at least
        ``min_shift`` from ``original_boxes``, relative to their size.
        """
        cdef Py_ssize_t rank, index, side, count = self.scores.size()
        cdef const float* box
        cdef float shift
        _check_shapes(count, original_boxes, ())
        with nogil:
            _check_finite(self.boxes, self.scores)
            self.survivors = suppress_greedily(
                self.boxes.data(), self.scores.data(), count, nms_iou, 1, limit
            )
            self.rerun_indexes.clear()
            for rank in range(<Py_ssize_t>self.survivors.size()):
                index = self.survivors[rank]
                box, shift = &self.boxes[4 * index], 0
                for side in range(4):
                    shift += fabsf(box[side] - original_boxes[index, side]) / (
                        box[side % 2 + 2] - box[side % 2]
                    )
                if rank < min_rerun_count or shift >= min_shift:
                    self.rerun_indexes.push_back(index)
        return _take(self.boxes, self.rerun_indexes, 4)

    def rank_survivors(
        self,
        const float[:, :] regressed,
        const float[:] objectness,
        const float[:] ious,
        float regression_weight,
        float nms_iou,
        float softness,
    ):
        """Apply the second pass and IoU-guided NMS. Return boxes, scores and IoUs, best first."""
        cdef Py_ssize_t row, index, side, count = self.rerun_indexes.size()
        cdef vector[float] boxes, scores, survivor_ious
        cdef Indexes kept
        cdef float* box
        cdef float weight
        _check_shapes(count, regressed, (objectness.shape[0], ious.shape[0]))
        with nogil:
            for row in range(count):
                index = self.rerun_indexes[row]
                # Scaled by objectness, so that a low-score box's predicted IoU stays valid.
                box, weight = &self.boxes[4 * index], regression_weight * objectness[row]
                for side in range(4):
                    box[side] += weight * (regressed[row, side] - box[side])
                self.ious[index] = ious[row]
                self._update_score(index, objectness[row])
            for index in self.survivors:
                for side in range(4):
                    boxes.push_back(self.boxes[4 * index + side])
                scores.push_back(self.scores[index])
                survivor_ious.push_back(self.ious[index])
            _check_finite(boxes, scores)
            count = scores.size()
            kept = suppress_by_iou(
                boxes.data(), scores.data(), survivor_ious.data(), count, nms_iou, softness, count
            )
        return _take(boxes, kept, 4), _take(scores, kept, 1), _take(survivor_ious, kept, 1)

    cdef void _update_score(self, Py_ssize_t index, float objectness) noexcept nogil:
        self.scores[index] = _compute_score(
            objectness, self.ious[index], self.support[index], self.priors[index], self.prior_weight
        )


cdef inline float _compute_score(
    float objectness, float iou, float support, float prior, double prior_weight
) noexcept nogil:
    """The prior keeps a proposal method's box that has no objectness."""
    cdef float learned_score = <float>(1 - prior_weight) * (support * objectness)
    return iou * (learned_score + <float>prior_weight * (prior * iou))


cdef object _take(const vector[float]& values, const Indexes& rows, Py_ssize_t width):
    """An array of the given ``rows``, of shape (n,) if ``width`` is 1, else (n, width)."""
    cdef float[::1] taken = np.empty(rows.size() * width, np.float32)
    cdef Py_ssize_t row, column
    for row in range(<Py_ssize_t>rows.size()):
        for column in range(width):
            taken[row * width + column] = values[rows[row] * width + column]
    return taken.base if width == 1 else taken.base.reshape(-1, width)


cdef int _check_shapes(Py_ssize_t count, const float[:, :] boxes, tuple lengths) except -1:
    if boxes is not None and (boxes.shape[0] != count or boxes.shape[1] != 4):
        raise ValueError(f"boxes must have shape ({count}, 4), not {np.shape(boxes)}")
    if lengths.count(count) != len(lengths):
        raise ValueError(f"each array must have {count} values, one per box, not {lengths}")
    return 0


cdef int _check_finite(const vector[float]& boxes, const vector[float]& scores) except -1 nogil:
    cdef size_t index
    for index in range(boxes.size()):
        if not (isfinite(boxes[index]) and isfinite(scores[index // 4])):
            raise ValueError("boxes and scores must not contain NaN or infinity")
    return 0
