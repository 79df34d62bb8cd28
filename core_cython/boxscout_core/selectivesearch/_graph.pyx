"""The graph of neighbouring pixels, sorted by weight once for every threshold k."""

cimport cython
from libc.math cimport sqrtf

import numpy as np

# An edge that would leave the image keeps this weight, which no two colours reach, and so sorts
# last.
cdef int MISSING = 443 * WEIGHT_STEPS


@cython.final
cdef class PixelGraph:
    def __init__(self, const float[:, :, ::1] planes, bint diagonals):
        cdef int direction, directions = 4 if diagonals else 2
        cdef int[4] dx = [1, 0, 1, -1], dy = [0, 1, 1, 1]
        self.height, self.width = planes.shape[1], planes.shape[2]
        cdef unsigned short[:, :, ::1] weights = np.full(
            (directions, self.height, self.width), MISSING, np.uint16
        )
        cdef Py_ssize_t pixel_count = self.height * self.width
        cdef int[::1] starts = np.zeros(MISSING + 1, np.int32)
        self.weights = np.zeros(directions * pixel_count, np.uint16)
        self.edges = np.empty(directions * pixel_count, np.uint32)
        with nogil:
            for direction in range(directions):
                self.offsets[direction] = dy[direction] * self.width + dx[direction]
                _compute_weights(planes, dx[direction], dy[direction], &weights[direction, 0, 0])
            # A constant direction count lets the compiler unroll the inner loops.
            if diagonals:
                _sort_edges(&weights[0, 0, 0], 4, pixel_count, &starts[0], &self.edges[0])
            else:
                _sort_edges(&weights[0, 0, 0], 2, pixel_count, &starts[0], &self.edges[0])
            self.edge_count = starts[MISSING]
            _expand_weights(&starts[0], &self.weights[0])


cdef void _compute_weights(
    const float[:, :, ::1] planes, int dx, int dy, unsigned short* weights
) noexcept nogil:
    cdef Py_ssize_t row, index, width = planes.shape[2], plane = planes.shape[1] * width
    cdef Py_ssize_t offset = dy * width + dx
    cdef const float* values = &planes[0, 0, 0]
    cdef bint grey = planes.shape[0] == 1
    cdef float squared
    for row in range(planes.shape[1] - dy):
        for index in range(row * width + (dx < 0), (row + 1) * width - (dx > 0)):
            squared = _get_squared_difference(values + index, offset)
            if not grey:
                squared += _get_squared_difference(values + plane + index, offset)
                squared += _get_squared_difference(values + 2 * plane + index, offset)
            weights[index] = <int>(sqrtf(squared) * WEIGHT_STEPS + <float>0.5)


cdef inline float _get_squared_difference(const float* value, Py_ssize_t offset) noexcept nogil:
    return (value[offset] - value[0]) * (value[offset] - value[0])


cdef void _expand_weights(const int* starts, unsigned short* sorted_weights) noexcept nogil:
    """Mark each weight's first edge in a zeroed array, then take the running maximum."""
    cdef Py_ssize_t index
    cdef unsigned short weight = 0
    for index in range(MISSING):
        sorted_weights[starts[index]] = index
    for index in range(starts[MISSING]):
        weight = sorted_weights[index] = max(weight, sorted_weights[index])


cdef inline void _sort_edges(
    const unsigned short* weights,
    int directions,
    Py_ssize_t pixels,
    int* starts,
    unsigned int* edges,
) noexcept nogil:
    """Counting sort. Edges of one weight stay in raster order, which suits the cache."""
    cdef Py_ssize_t index, weight
    cdef int direction, position = 0
    for index in range(pixels):
        for direction in range(directions):
            starts[weights[direction * pixels + index]] += 1
    for weight in range(MISSING + 1):
        position = starts[weight] = position + starts[weight]
    for index in range(pixels - 1, -1, -1):
        for direction in range(directions - 1, -1, -1):
            weight = weights[direction * pixels + index]
            position = starts[weight] = starts[weight] - 1
            edges[position] = index << DIRECTION_BITS | direction
