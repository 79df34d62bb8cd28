from libcpp.vector cimport vector

ctypedef vector[Py_ssize_t] Indexes


cdef Indexes suppress_greedily(
    const float* boxes,
    const float* scores,
    Py_ssize_t count,
    float threshold,
    float decay,
    Py_ssize_t limit,
) noexcept nogil
cdef Indexes suppress_by_iou(
    const float* boxes,
    float* scores,
    const float* ious,
    Py_ssize_t count,
    float merge_iou,
    float softness,
    Py_ssize_t limit,
) noexcept nogil
