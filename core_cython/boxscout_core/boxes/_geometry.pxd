"""Areas and overlaps of boxes, each given as a pointer to x1, y1, x2, y2."""

from libc.float cimport FLT_MIN


cdef inline float compute_intersection(
    const float* box, float x1, float y1, float x2, float y2
) noexcept nogil:
    cdef float width = min(box[2], x2) - max(box[0], x1), height = min(box[3], y2) - max(box[1], y1)
    return max(width, <float>0) * max(height, <float>0)


cdef inline float compute_area(const float* box) noexcept nogil:
    return (box[2] - box[0]) * (box[3] - box[1])


cdef inline float compute_iou(const float* one, const float* other) noexcept nogil:
    cdef float intersection = compute_intersection(one, other[0], other[1], other[2], other[3])
    cdef float union_area = compute_area(one) + compute_area(other) - intersection
    return intersection / max(union_area, <float>FLT_MIN)


cdef inline void fit_box(float* box, float width, float height, float min_side) noexcept nogil:
    """Clip a box to an image, and keep each side at least ``min_side`` long if it fits."""
    cdef float extent, side
    cdef int axis
    for axis in range(2):
        extent = height if axis else width
        side = min(min_side, extent)
        box[axis] = min(max(box[axis], <float>0), extent - side)
        box[axis + 2] = max(min(box[axis + 2], extent), box[axis] + side)
