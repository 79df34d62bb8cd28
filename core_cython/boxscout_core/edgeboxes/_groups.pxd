from libcpp.vector cimport vector

# The label map is padded by this much, so that neighbours need no bounds check.
cdef enum:
    MARGIN = 2

cdef struct EdgePixel:
    short x, y
    int group
    float magnitude, angle

cdef struct Group:
    int first_pixel, end_pixel
    int x1, y1, x2, y2
    float mass, centre_x, centre_y, normal_x, normal_y


cdef class EdgeGroups:
    cdef readonly int width, height
    cdef int step
    # Groups count from 1; 0 stands for no edge.
    cdef vector[int] labels
    cdef vector[Group] groups
    cdef vector[EdgePixel] pixels

    cdef int _collect_pixels(self, const float[:, ::1], const float[:, ::1], float) except -1 nogil
    cdef int _grow_groups(self) except -1 nogil
    cdef int _assign_orphans(self) except -1 nogil
    cdef int _compute_statistics(self, int count) except -1 nogil


cdef inline int get_padded_index(int x, int y, int step) noexcept nogil:
    return (y + MARGIN) * step + x + MARGIN
