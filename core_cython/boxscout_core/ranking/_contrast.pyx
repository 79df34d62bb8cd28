"""The contrast of an image, without its sensor noise."""

from libc.math cimport lrintf

cdef enum:
    BLOCK_SIDE = 4  # pixels, over which sensor noise averages out


def measure_contrast(const unsigned char[:, :, :] pixels, double limit):
    """The largest range of a channel's block means, in grey levels; at most ``limit``.

    ``pixels`` has shape (height, width, channels). The search stops once it reaches ``limit``.
    """
    cdef Py_ssize_t channel, row, column, y, x
    cdef long total, mean, low, high, contrast = 0
    with nogil:
        for channel in range(pixels.shape[2]):
            low, high = 255, 0
            for row in range(pixels.shape[0] // BLOCK_SIDE):
                if contrast >= limit:
                    break
                for column in range(pixels.shape[1] // BLOCK_SIDE):
                    total = 0
                    for y in range(row * BLOCK_SIDE, (row + 1) * BLOCK_SIDE):
                        for x in range(column * BLOCK_SIDE, (column + 1) * BLOCK_SIDE):
                            total += pixels[y, x, channel]
                    mean = lrintf(<float>total / (BLOCK_SIDE * BLOCK_SIDE))
                    low, high = min(low, mean), max(high, mean)
                contrast = max(contrast, high - low)
    return min(<double>contrast, limit)
