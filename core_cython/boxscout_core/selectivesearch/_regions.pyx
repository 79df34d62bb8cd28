"""Sizes, boxes and histograms of a segmentation's regions."""

from libc.math cimport M_SQRT1_2

import numpy as np

cdef enum:
    COLOUR_BINS = 25
    TEXTURE_BINS = 10
    # A derivative's sign tells apart two opposite directions, so four axes cover all eight.
    AXES = 4
    SIGNED_BINS = 2 * TEXTURE_BINS
    CODES = 1 + AXES
    # Histograms sample every second pixel of every second row.
    SAMPLE_STEP = 2

cdef float TEXTURE_BIN_WIDTH = 4  # grey levels per pixel


def compute_sample_bins(const float[:, :, ::1] planes):
    """Each sample's colour bin and signed derivative bins: (rows, channels * CODES, columns)."""
    cdef Py_ssize_t channels = planes.shape[0], height = planes.shape[1], width = planes.shape[2]
    cdef Py_ssize_t row, channel, column, x, y, columns = (width + 1) // SAMPLE_STEP
    cdef unsigned char[:, :, ::1] bins = np.empty(
        ((height + 1) // SAMPLE_STEP, channels * CODES, columns), np.uint8
    )
    cdef float[:, ::1] derivatives = np.empty((3, columns), np.float32)
    cdef const float* above
    cdef const float* current_row
    cdef const float* below
    cdef float* values = &derivatives[0, 0]
    cdef float* dx = &derivatives[1, 0]
    cdef float* dy = &derivatives[2, 0]
    cdef unsigned char* out
    with nogil:
        for row in range(bins.shape[0]):
            y = row * SAMPLE_STEP
            for channel in range(channels):
                above, current_row = &planes[channel, max(y - 1, 0), 0], &planes[channel, y, 0]
                below = &planes[channel, min(y + 1, height - 1), 0]
                for column in range(columns):
                    x = column * SAMPLE_STEP
                    values[column], dy[column] = current_row[x], below[x] - above[x]
                # Only the first and last columns need clamped indexes, so this loop vectorises.
                for column in range(1, columns - 1):
                    x = column * SAMPLE_STEP
                    dx[column] = current_row[x + 1] - current_row[x - 1]
                dx[0] = current_row[min(1, width - 1)] - current_row[0]
                x = (columns - 1) * SAMPLE_STEP
                dx[columns - 1] = current_row[min(x + 1, width - 1)] - current_row[max(x - 1, 0)]
                out = &bins[row, channel * CODES, 0]
                for column in range(columns):
                    out[column] = <int>(values[column] * <float>(COLOUR_BINS / 256.0))
                _bin_derivatives(dx, dy, 1, 0, columns, out + columns)
                _bin_derivatives(dx, dy, M_SQRT1_2, M_SQRT1_2, columns, out + 2 * columns)
                _bin_derivatives(dx, dy, 0, 1, columns, out + 3 * columns)
                _bin_derivatives(dx, dy, -M_SQRT1_2, M_SQRT1_2, columns, out + 4 * columns)
    return bins.base


cdef inline void _bin_derivatives(
    const float* dx, const float* dy, float x, float y, Py_ssize_t count, unsigned char* out
) noexcept nogil:
    cdef Py_ssize_t index
    cdef float position, scale = 0.5 / TEXTURE_BIN_WIDTH
    for index in range(count):
        position = (dx[index] * x + dy[index] * y) * scale + TEXTURE_BINS
        # SSE2 has a minimum and a maximum for 16-bit integers.
        out[index] = min(max(<short><int>position, <short>0), <short>(SIGNED_BINS - 1))


def measure_regions(const int[:, ::1] labels, Py_ssize_t count):
    """Return each region's pixel count (n,) and box (n, 4)."""
    cdef int[::1] sizes = np.zeros(count, np.int32)
    cdef int[:, ::1] boxes = np.zeros((count, 4), np.int32)
    cdef int x, y, start, label, width = labels.shape[1]
    cdef int* box
    with nogil:
        for y in range(labels.shape[0]):
            x = 0
            while x < width:
                start, label = x, labels[y, x]
                while x < width and labels[y, x] == label:
                    x += 1
                box = &boxes[label, 0]
                if not sizes[label]:
                    box[0], box[1] = start, y
                box[0], box[2], box[3] = min(box[0], start), max(box[2], x), y + 1
                sizes[label] += x - start
    return sizes.base, boxes.base


def compute_histograms(
    const int[:, ::1] labels, Py_ssize_t count, const unsigned char[:, :, ::1] bins
):
    """Each region's L1-normalised colour and texture histograms; zeros where it has no sample."""
    cdef Py_ssize_t row, column, code, label, channels = bins.shape[1] // CODES
    cdef int[:, :, ::1] region_counts = np.zeros((count, bins.shape[1], COLOUR_BINS), np.int32)
    cdef float[:, ::1] colour = np.empty((count, channels * COLOUR_BINS), np.float32)
    cdef float[:, ::1] texture = np.empty((count, channels * AXES * SIGNED_BINS), np.float32)
    cdef Py_ssize_t columns = bins.shape[2]
    cdef const unsigned char* sample
    cdef int* bin_counts
    with nogil:
        for row in range(bins.shape[0]):
            for column in range(columns):
                bin_counts = &region_counts[labels[row * SAMPLE_STEP, column * SAMPLE_STEP], 0, 0]
                sample = &bins[row, 0, column]
                for _ in range(channels):
                    for code in range(CODES):
                        bin_counts[code * COLOUR_BINS + sample[code * columns]] += 1
                    bin_counts += CODES * COLOUR_BINS
                    sample += CODES * columns
        for label in range(count):
            _normalise_histograms(
                &region_counts[label, 0, 0], channels, &colour[label, 0], &texture[label, 0]
            )
    return colour.base, texture.base


cdef void _normalise_histograms(
    const int* bin_counts, Py_ssize_t channels, float* colour, float* texture
) noexcept nogil:
    cdef int _axis, index, negative_count, samples = 0
    for index in range(COLOUR_BINS):
        samples += bin_counts[index]
    cdef float weight = 1.0 / (max(samples, 1) * channels), texture_weight = weight / (2 * AXES)
    for _ in range(channels):
        for index in range(COLOUR_BINS):
            colour[index] = bin_counts[index] * weight
        colour += COLOUR_BINS
        bin_counts += COLOUR_BINS
        for _axis in range(AXES):
            for index in range(SIGNED_BINS):
                texture[index] = bin_counts[index] * texture_weight
            # A direction's first bin also counts all derivatives of the opposite sign.
            negative_count = 0
            for index in range(TEXTURE_BINS - 1):
                negative_count += bin_counts[index]
            texture[TEXTURE_BINS - 1] = (samples - negative_count) * texture_weight
            texture[TEXTURE_BINS] += (
                (negative_count + bin_counts[TEXTURE_BINS - 1]) * texture_weight
            )
            texture += SIGNED_BINS
            bin_counts += COLOUR_BINS
