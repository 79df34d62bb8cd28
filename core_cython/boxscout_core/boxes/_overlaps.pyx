"""Overlaps between boxes, and greedy suppression by them."""

from libc.math cimport expf
from libcpp.algorithm cimport sort
from libcpp.pair cimport pair

from boxscout_core.boxes._geometry cimport compute_area, compute_intersection, compute_iou, fit_box

import numpy as np

# Long enough to fill vector registers, short enough to stop soon after the first overlap.
cdef enum:
    BLOCK_SIZE = 32


def compute_pairwise_iou(const float[:, ::1] boxes, const float[:, ::1] others):
    cdef float[:, ::1] ious = np.empty((boxes.shape[0], others.shape[0]), np.float32)
    cdef Py_ssize_t row, column
    with nogil:
        for row in range(boxes.shape[0]):
            for column in range(others.shape[0]):
                ious[row, column] = compute_iou(&boxes[row, 0], &others[column, 0])
    return ious.base


def fit_boxes(boxes, float width, float height, float min_side):
    cdef float[:, ::1] fitted = np.array(boxes, np.float32, order="C")
    cdef Py_ssize_t index
    for index in range(fitted.shape[0]):
        fit_box(&fitted[index, 0], width, height, min_side)
    return fitted.base


def run_greedy_nms(
    const float[:, ::1] boxes,
    const float[::1] scores,
    float threshold,
    float decay,
    Py_ssize_t limit,
):
    cdef Indexes kept
    if boxes.shape[0]:
        with nogil:
            kept = suppress_greedily(
                &boxes[0, 0], &scores[0], boxes.shape[0], threshold, decay, limit
            )
    return _to_array(kept)


def run_iou_guided_nms(
    const float[:, ::1] boxes,
    float[::1] scores,
    const float[::1] ious,
    float merge_iou,
    float softness,
    Py_ssize_t limit,
):
    cdef Indexes kept
    if boxes.shape[0]:
        with nogil:
            kept = suppress_by_iou(
                &boxes[0, 0], &scores[0], &ious[0], boxes.shape[0], merge_iou, softness, limit
            )
    return _to_array(kept)


cdef Indexes suppress_greedily(
    const float* boxes,
    const float* scores,
    Py_ssize_t count,
    float threshold,
    float decay,
    Py_ssize_t limit,
) noexcept nogil:
    """Return the indexes of the kept boxes, best first. The lower index wins a tie."""
    cdef Py_ssize_t rank, index, side, kept_count, step = min(limit, count) + BLOCK_SIZE
    cdef vector[pair[float, int]] order
    cdef vector[float] kept  # five rows: the coordinates and the area
    cdef Indexes kept_indexes
    cdef const float* box
    order.resize(count)
    kept.resize(5 * step)
    for index in range(count):
        order[index].first, order[index].second = -scores[index], index
    sort(order.begin(), order.end())
    for rank in range(count):
        index, kept_count = order[rank].second, kept_indexes.size()
        if kept_count == limit:
            break
        box = boxes + 4 * index
        if _overlaps_any(box, kept.data(), step, kept_count, threshold):
            continue
        for side in range(4):
            kept[side * step + kept_count] = box[side]
        kept[4 * step + kept_count] = compute_area(box)
        kept_indexes.push_back(index)
        if threshold > 0.5:
            threshold = max(<float>0.5, threshold * decay)
    return kept_indexes


cdef Indexes suppress_by_iou(
    const float* boxes,
    float* scores,
    const float* ious,
    Py_ssize_t count,
    float merge_iou,
    float softness,
    Py_ssize_t limit,
) noexcept nogil:
    """Return each cluster's box of highest IoU, and write the cluster score to ``scores``."""
    cdef Indexes remaining, kept_indexes
    cdef Py_ssize_t index, top, best, survivor_count
    cdef float overlap
    for index in range(count):
        remaining.push_back(index)
    while not remaining.empty() and <Py_ssize_t>kept_indexes.size() < limit:
        top = remaining[0]
        for index in remaining:
            if scores[index] > scores[top]:
                top = index
        best = top
        for index in remaining:
            if ious[index] > ious[best]:
                if compute_iou(boxes + 4 * index, boxes + 4 * top) > merge_iou:
                    best = index
        scores[best] = scores[top]
        kept_indexes.push_back(best)
        survivor_count = 0
        for index in remaining:
            overlap = compute_iou(boxes + 4 * index, boxes + 4 * best)
            if overlap > merge_iou or index == best:
                continue
            if overlap > 0 and softness > 0:
                scores[index] *= expf(-softness * overlap * overlap * overlap)
            remaining[survivor_count] = index
            survivor_count += 1
        remaining.resize(survivor_count)
    return kept_indexes


cdef object _to_array(const Indexes& indexes):
    cdef Py_ssize_t[::1] array = np.empty(indexes.size(), np.intp)
    cdef Py_ssize_t position
    for position in range(array.shape[0]):
        array[position] = indexes[position]
    return array.base


cdef inline bint _overlaps_any(
    const float* box, const float* kept, Py_ssize_t step, Py_ssize_t count, float threshold
) noexcept nogil:
    # The latest boxes score most like this one, so they are the likeliest to overlap it.
    cdef Py_ssize_t index, start = count - count % BLOCK_SIZE
    cdef float intersection, area = compute_area(box)
    cdef int hits = 0
    while start >= 0 and not hits:
        for index in range(start, start + BLOCK_SIZE):
            intersection = compute_intersection(
                box, kept[index], kept[step + index], kept[2 * step + index], kept[3 * step + index]
            )
            hits |= intersection > threshold * (area + kept[4 * step + index] - intersection)
        start -= BLOCK_SIZE
    return hits
