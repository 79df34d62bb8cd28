"""The two inner loops of growing a tree."""

import numpy as np

cdef enum:
    LEVELS = 256


def compare_segment_pairs(
    const unsigned char[:, ::1] labels,
    const Py_ssize_t[::1] samples,
    const unsigned char[:, ::1] pairs,
):
    """For each sample, 1 where a pair of pixels shares a segment: (samples, pairs)."""
    cdef float[:, ::1] same = np.empty((samples.shape[0], pairs.shape[0]), np.float32)
    cdef const unsigned char* label
    cdef Py_ssize_t index, pair
    with nogil:
        for index in range(samples.shape[0]):
            label = &labels[samples[index], 0]
            for pair in range(pairs.shape[0]):
                same[index, pair] = label[pairs[pair, 0]] == label[pairs[pair, 1]]
    return same.base


def find_best_split(
    const unsigned char[:, ::1] values,
    const Py_ssize_t[::1] samples,
    const unsigned char[::1] classes,
    const Py_ssize_t[::1] features,
    int min_child,
):
    """The feature and the threshold with the largest Gini gain; feature -1 where none gains."""
    cdef int[:, :, ::1] histograms = np.zeros((features.shape[0], LEVELS, 2), np.int32)
    cdef Py_ssize_t index, feature, level, total = samples.shape[0]
    cdef Py_ssize_t below, positive, last_level, positives = 0, best_feature = -1, best_level = 0
    cdef const unsigned char* row
    cdef int* bin_counts
    cdef double imbalance, gain, best_gain = 0
    with nogil:
        for index in range(total):
            row, bin_counts = &values[samples[index], 0], &histograms[0, 0, classes[index]]
            positives += classes[index]
            for feature in range(features.shape[0]):
                bin_counts[2 * (feature * LEVELS + row[features[feature]])] += 1
        for feature in range(features.shape[0]):
            below = positive = last_level = 0
            for level in range(LEVELS):
                bin_counts = &histograms[feature, level, 0]
                if not bin_counts[0] | bin_counts[1]:
                    continue
                if below >= min_child:
                    # For two classes, the Gini gain is this up to a constant factor.
                    imbalance = positive * total - positives * below
                    gain = imbalance * imbalance / (below * (total - below))
                    if gain > best_gain:
                        best_gain, best_feature = gain, features[feature]
                        best_level = (last_level + level - 1) // 2
                below += bin_counts[0] + bin_counts[1]
                positive += bin_counts[1]
                last_level = level
                if total - below < min_child:
                    break
    return best_feature, best_level
