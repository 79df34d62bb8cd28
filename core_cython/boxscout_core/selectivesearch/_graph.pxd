cdef enum:
    # Weights are rounded to this many steps per grey level. With far fewer, a large region would
    # stop at the next step, because k / size no longer spans it.
    WEIGHT_STEPS = 64
    DIRECTION_BITS = 2


cdef class PixelGraph:
    cdef readonly int width, height
    # An edge is its first pixel's index, then DIRECTION_BITS that index ``offsets``.
    cdef unsigned int[::1] edges
    cdef int[1 << DIRECTION_BITS] offsets
    cdef unsigned short[::1] weights
    # Edges past this count would leave the image.
    cdef Py_ssize_t edge_count
