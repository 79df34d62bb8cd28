from libcpp.vector cimport vector

from boxscout_core.edgeboxes._groups cimport EdgeGroups
from boxscout_core.edgeboxes._scoring cimport CELL, BoxScorer, Index, Window, sum_centre

cdef struct Estimator:
    # One summed-area table for each corner: top left, top right, bottom left, bottom right.
    unsigned int* corners[4]
    const unsigned int* pixel_sums
    const float* size_weights
    Index step
    int max_extent

cdef int build_estimators(
    EdgeGroups edges,
    BoxScorer scorer,
    double min_side,
    vector[Estimator]& estimators,
    vector[unsigned int]& storage,
) except -1 nogil


cdef inline float estimate_score(const Estimator& tables, const Window& window) noexcept nogil:
    """Return the approximate score, in the scorer's fixed-point unit."""
    cdef Index x1 = window.sides[0], y1 = window.sides[1]
    cdef Index x2 = window.sides[2], y2 = window.sides[3]
    cdef Index top = y1 * tables.step, bottom = y2 * tables.step
    cdef int mass = (
        tables.corners[0][top + x1] - tables.corners[1][top + x2]
        - tables.corners[2][bottom + x1] + tables.corners[3][bottom + x2]
        - sum_centre(tables.pixel_sums, tables.step, x1, y1, x2, y2)
    )
    return mass * tables.size_weights[CELL * (x2 - x1 + y2 - y1)]
