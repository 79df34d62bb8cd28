"""Find each ridge's normal, and keep the pixels that are a maximum along it."""

from libc.math cimport M_PI, atan2f, copysignf, sqrtf

# The maps come padded by this much, which the second differences need.
cdef enum:
    MARGIN = 2


def suppress_non_maxima(
    const float[:, ::1] strength,
    const float[:, ::1] smoothed,
    float floor,
    float[:, ::1] magnitude,
    float[:, ::1] orientation,
):
    cdef Py_ssize_t row, column, step = strength.shape[1]
    cdef const float* centre
    cdef const float* smooth
    cdef float cosine, sine, length, normal_x, normal_y, max_neighbour, angle
    with nogil:
        for row in range(magnitude.shape[0]):
            for column in range(magnitude.shape[1]):
                centre = &strength[row + MARGIN, column + MARGIN]
                if not centre[0] > floor:
                    continue
                # The normal is the direction of strongest curvature; these are the cosine and
                # the sine of twice its angle.
                smooth = &smoothed[row + MARGIN, column + MARGIN]
                cosine = smooth[-2 * step] + smooth[2 * step] - (smooth - 2)[0] - smooth[2]
                sine = 2 * (
                    smooth[step - 1] + smooth[1 - step] - smooth[step + 1] - smooth[-step - 1]
                )
                length = sqrtf(cosine * cosine + sine * sine)
                if not length > 1e-6:
                    continue
                # On a ridge's flank the map curves upwards.
                if (
                    smooth[-2 * step] + smooth[2 * step] + (smooth - 2)[0] + smooth[2]
                    > 4 * smooth[0]
                ):
                    cosine, sine = -cosine, -sine
                cosine = max(<float>-1, min(<float>1, cosine / length))
                normal_x = copysignf(sqrtf((1 + cosine) / 2), sine)
                normal_y = sqrtf((1 - cosine) / 2)
                max_neighbour = max(
                    _interpolate_neighbour(centre, step, normal_x, normal_y, 1),
                    _interpolate_neighbour(centre, step, normal_x, normal_y, -1),
                )
                # The tolerance keeps a ridge connected where its maximum falls between two pixels.
                if centre[0] * <float>1.01 >= max_neighbour:
                    angle = atan2f(normal_y, normal_x)
                    magnitude[row, column] = min(centre[0], <float>1)
                    orientation[row, column] = angle if angle < M_PI - 1e-6 else 0


cdef inline float _interpolate_neighbour(
    const float* centre, Py_ssize_t step, float dx, float dy, Py_ssize_t side
) noexcept nogil:
    """Interpolate at ``side * (dx, dy)``, where dy is not negative."""
    cdef Py_ssize_t right = side if dx >= 0 else -side, down = side * step
    cdef float fraction = abs(dx)
    cdef float near = centre[0] + fraction * (centre[right] - centre[0])
    cdef float far = centre[down] + fraction * (centre[down + right] - centre[down])
    return near + dy * (far - near)
