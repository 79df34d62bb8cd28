"""Colour gradients for the forest's channels."""

from libc.math cimport sqrtf


def compute_gradients(const unsigned char[:, :, ::1] planes, float[:, :, ::1] out):
    """Fill ``out`` with the magnitude, and the cosine and sine of twice the gradient's angle.

    The three colour planes add up as in the structure tensor. Border pixels are invalid.
    """
    cdef Py_ssize_t index, channel, width = planes.shape[2], size = planes.shape[1] * width
    cdef const unsigned char* pixels = &planes[0, 0, 0]
    cdef float* magnitude = &out[0, 0, 0]
    cdef float* cosine = &out[1, 0, 0]
    cdef float* sine = &out[2, 0, 0]
    cdef const unsigned char* centre
    cdef float dx, dy, xx, yy, xy, inverse
    with nogil:
        for index in range(width, size - width):
            xx = yy = xy = 0
            for channel in range(3):
                centre = pixels + channel * size + index
                dx, dy = centre[1] - (centre - 1)[0], centre[width] - (centre - width)[0]
                xx, yy, xy = xx + dx * dx, yy + dy * dy, xy + dx * dy
            magnitude[index], cosine[index], sine[index] = xx + yy, xx - yy, 2 * xy
        for index in range(size):
            inverse = 1 / (magnitude[index] + <float>1e-6)
            cosine[index] *= inverse
            sine[index] *= inverse
            magnitude[index] = sqrtf(magnitude[index])


def bin_orientations(
    const float[:, :, ::1] gradient,
    const float[:, ::1] surround,
    float floor,
    float gain,
    unsigned char[:, :, ::1] out,
):
    """Fill ``out`` with the magnitude over its surround, and its split into four orientations."""
    cdef Py_ssize_t index, plane, size = surround.shape[0] * surround.shape[1]
    cdef const float* magnitude = &gradient[0, 0, 0]
    cdef const float* local_mean = &surround[0, 0]
    cdef const float* direction
    cdef unsigned char* target = &out[0, 0, 0]
    cdef float sign
    with nogil:
        for index in range(size):
            target[index] = <int>min(
                gain * magnitude[index] / (local_mean[index] + floor), <float>255
            )
        for plane in range(4):
            direction, sign = &gradient[1 + plane % 2, 0, 0], 1 if plane < 2 else -1
            for index in range(size):
                target[(plane + 1) * size + index] = <int>(
                    target[index] * max(sign * direction[index], <float>0)
                )
