from libcpp.vector cimport vector

from boxscout_core.edgeboxes._contours cimport Link, LinkLists
from boxscout_core.edgeboxes._groups cimport EdgeGroups

ctypedef Py_ssize_t Index

# Boxes lie on a lattice of cells this many pixels wide.
cdef enum:
    CELL = 2

cdef enum:
    LEFT, TOP, RIGHT, BOTTOM

# Lattice lines, indexed by LEFT, TOP, RIGHT and BOTTOM.
cdef struct Window:
    int[4] sides

# A group's mass, anchored at the packed cell of one of its pixels.
cdef struct Anchor:
    double[2] masses  # indexed by whether the anchor is inside the window: 0, then the mass
    double lost_fraction  # offset by the scorer's stamp
    unsigned int cell

# A group has a pixel just inside a side, this many cells along it, and more pixels beyond it.
cdef struct Cut:
    int group, position


cdef class BoxScorer:
    cdef int width, height, columns, rows, lines
    cdef float unit
    cdef vector[unsigned int] anchored_sums, pixel_sums
    cdef vector[float] size_weights
    cdef vector[Anchor] anchors
    cdef LinkLists contours
    # Cuts are sorted by side, line and section of the line; see _get_cut_key.
    cdef int section_shift
    cdef vector[int] cut_starts
    cdef vector[Cut] cuts
    # Buffers for the current window.
    cdef vector[int] cut_groups, crossing_groups, crossing_stamps
    cdef vector[Link] reached_links
    cdef int stamp

    cdef int _build_integral_images(self, EdgeGroups edges) except -1 nogil
    cdef int _index_cuts(self, EdgeGroups edges) except -1 nogil
    cdef inline int _get_cut_key(self, int side, int line, int position) noexcept nogil
    cdef int _find_crossing_groups(self, const Window& window) noexcept nogil
    cdef double _subtract_crossing_mass(self, const Window& window, double mass) noexcept nogil


cdef void compute_integral_image(unsigned int* sums, int columns, int rows) noexcept nogil


cdef inline int to_pixels(int line, int extent) noexcept nogil:
    return min(line * CELL, extent)


cdef inline unsigned int sum_area(
    const unsigned int* sums, Index step, Index x1, Index y1, Index x2, Index y2
) noexcept nogil:
    return sums[y2 * step + x2] - sums[y2 * step + x1] - sums[y1 * step + x2] + sums[y1 * step + x1]


cdef inline unsigned int sum_centre(
    const unsigned int* sums, Index step, Index x1, Index y1, Index x2, Index y2
) noexcept nogil:
    cdef Index dx = (x2 - x1 + 1) >> 2, dy = (y2 - y1 + 1) >> 2
    return sum_area(sums, step, x1 + dx, y1 + dy, x2 - dx, y2 - dy)
