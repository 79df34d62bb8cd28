"""Evaluate the trees on each window, and sum the boundaries that their leaves predict."""

from libc.string cimport memcpy, memset

import numpy as np

cdef enum:
    LABEL = 16
    STRIDE = 2
    LEVELS_PER_CHECK = 6
    # A patch padded with replicated pixels, so that neighbours need no bounds check.
    PADDED_SIDE = LABEL + 2

# Here a leaf is its own child, so further steps leave a finished window unchanged.
cdef packed struct Node:
    unsigned short feature
    short threshold
    int child


def find_leaves(
    const Node[::1] nodes,
    const int[::1] roots,
    const unsigned char[:, :, ::1] planes,
    const int[:, ::1] offsets,
    int[:, :, ::1] leaves,
):
    """Fill ``leaves`` (trees per window, rows, columns). Neighbours use alternate trees."""
    cdef Py_ssize_t tree, row, column, count, columns = leaves.shape[2]
    cdef int[:, ::1] active_windows = np.empty((2, columns), np.int32)
    with nogil:
        # One tree at a time stays in the cache.
        for tree in range(roots.shape[0]):
            for row in range(leaves.shape[1]):
                count = 0
                for column in range((row + tree) % 2, columns, 2):
                    active_windows[0, count], active_windows[1, count] = column, roots[tree]
                    count += 1
                _descend_tree(
                    &nodes[0],
                    &planes[0, row, 0],
                    &offsets[0, 0],
                    &active_windows[0, 0],
                    &active_windows[1, 0],
                    count,
                    &leaves[tree // 2, row, 0],
                )


cdef inline void _descend_tree(
    const Node* nodes,
    const unsigned char* cells,
    const int* offsets,
    int* columns,
    int* node_indexes,
    Py_ssize_t count,
    int* leaves,
) noexcept nogil:
    """Move a row's windows down one level at a time: no branch, and the cache misses overlap."""
    cdef Py_ssize_t index, active_count
    cdef const unsigned char* window
    cdef const Node* node
    cdef const int* terms
    while count:
        for _ in range(LEVELS_PER_CHECK):
            for index in range(count):
                node, window = nodes + node_indexes[index], cells + columns[index]
                terms = offsets + 2 * <Py_ssize_t>node.feature
                node_indexes[index] = (
                    node.child + (window[terms[0]] - window[terms[1]] > node.threshold)
                )
        active_count = 0
        for index in range(count):
            leaves[columns[index]] = node_indexes[index]
            columns[active_count], node_indexes[active_count] = columns[index], node_indexes[index]
            active_count += nodes[node_indexes[active_count]].child != node_indexes[active_count]
        count = active_count


def add_borders(
    const int[:, :, ::1] patches,
    const int[::1] border_starts,
    const unsigned char[::1] border_pixels,
    unsigned short[:, ::1] votes,
):
    """Vote for each patch's boundary pixels, which are listed as ``y * LABEL + x``."""
    cdef Py_ssize_t layer, row, column, index, patch
    cdef int[LABEL * LABEL] offsets
    cdef unsigned short* corner
    with nogil:
        for index in range(LABEL * LABEL):
            offsets[index] = index // LABEL * votes.shape[1] + index % LABEL
        for layer in range(patches.shape[0]):
            for row in range(patches.shape[1]):
                for column in range(patches.shape[2]):
                    patch = patches[layer, row, column]
                    corner = &votes[row * STRIDE, column * STRIDE]
                    for index in range(border_starts[patch], border_starts[patch + 1]):
                        corner[offsets[border_pixels[index]]] += 1


def add_sharpened_borders(
    const int[:, :, ::1] patches,
    const int[::1] border_starts,
    const unsigned char[:, :, ::1] segmentations,
    const unsigned char[:, :, ::1] colours,
    int radius,
    unsigned short[:, ::1] votes,
):
    """Vote after pixels near each boundary have moved to the segment nearest in colour."""
    cdef Py_ssize_t layer, row, column, patch, y, x, step = colours.shape[1] * 3
    cdef unsigned char[PADDED_SIDE * PADDED_SIDE] padded
    cdef unsigned char[LABEL * LABEL] segments
    cdef int[256][4] means
    cdef const unsigned char* window
    cdef const unsigned char* centre
    cdef unsigned short* line
    with nogil:
        for layer in range(patches.shape[0]):
            for row in range(patches.shape[1]):
                for column in range(patches.shape[2]):
                    patch = patches[layer, row, column]
                    if border_starts[patch] == border_starts[patch + 1]:
                        continue
                    window = &colours[row * STRIDE, column * STRIDE, 0]
                    memcpy(segments, &segmentations[patch, 0, 0], LABEL * LABEL)
                    _compute_mean_colours(segments, window, step, means)
                    for _ in range(radius):
                        _pad_patch(segments, padded)
                        _reassign_pixels(padded, window, step, means, segments)
                    _pad_patch(segments, padded)
                    for y in range(LABEL):
                        centre = padded + (y + 1) * PADDED_SIDE + 1
                        line = &votes[row * STRIDE + y, column * STRIDE]
                        for x in range(LABEL):
                            line[x] += (
                                (centre[x] != centre[x + 1])
                                | (centre[x] != centre[x + PADDED_SIDE])
                            )


cdef inline void _compute_mean_colours(
    const unsigned char* segments, const unsigned char* window, Py_ssize_t step, int[4]* means
) noexcept nogil:
    """From every second pixel; a segment with no sample gets an out-of-range colour."""
    cdef int x, y, channel, segment
    cdef unsigned char last = 0
    for x in range(LABEL * LABEL):
        last = max(last, segments[x])
    memset(means, 0, (last + 1) * sizeof(means[0]))
    for y in range(0, LABEL, 2):
        for x in range(0, LABEL, 2):
            segment = segments[y * LABEL + x]
            for channel in range(3):
                means[segment][channel] += window[y * step + 3 * x + channel]
            means[segment][3] += 1
    for segment in range(last + 1):
        for channel in range(3):
            means[segment][channel] = (
                means[segment][channel] // means[segment][3] if means[segment][3] else 1000
            )


cdef inline void _pad_patch(const unsigned char* segments, unsigned char* padded) noexcept nogil:
    cdef const unsigned char* source
    cdef int y
    for y in range(PADDED_SIDE):
        source = segments + min(max(y - 1, 0), LABEL - 1) * LABEL
        memcpy(padded + y * PADDED_SIDE + 1, source, LABEL)
        padded[y * PADDED_SIDE], padded[y * PADDED_SIDE + LABEL + 1] = source[0], source[LABEL - 1]


cdef inline void _reassign_pixels(
    const unsigned char* padded,
    const unsigned char* window,
    Py_ssize_t step,
    int[4]* means,
    unsigned char* segments,
) noexcept nogil:
    cdef unsigned char[LABEL * LABEL] other_segments
    cdef int[LABEL * LABEL] border_indexes
    cdef const unsigned char* centre
    cdef const unsigned char* pixel
    cdef unsigned char other_segment, neighbour
    cdef int x, y, index, side, count = 0
    cdef int[4] neighbour_offsets = [-PADDED_SIDE, -1, 1, PADDED_SIDE]
    for y in range(LABEL):
        centre = padded + (y + 1) * PADDED_SIDE + 1
        for x in range(LABEL):
            other_segment = centre[x]
            for side in range(4):
                neighbour = centre[x + neighbour_offsets[side]]
                other_segment = neighbour if neighbour != centre[x] else other_segment
            other_segments[y * LABEL + x] = other_segment
    for index in range(LABEL * LABEL):
        border_indexes[count] = index
        count += other_segments[index] != segments[index]
    for index in border_indexes[:count]:
        pixel = window + (index // LABEL) * step + 3 * (index % LABEL)
        segments[index] += (other_segments[index] - segments[index]) * (
            _get_squared_distance(pixel, means[other_segments[index]])
            < _get_squared_distance(pixel, means[segments[index]])
        )


cdef inline int _get_squared_distance(const unsigned char* pixel, const int* mean) noexcept nogil:
    cdef int red = pixel[0] - mean[0], green = pixel[1] - mean[1], blue = pixel[2] - mean[2]
    return red * red + green * green + blue * blue
