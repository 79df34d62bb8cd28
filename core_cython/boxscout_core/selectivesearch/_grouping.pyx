"""Merge the most similar neighbours until one region is left.

A pair belongs to its region with the higher index, and the heap holds only each region's best pair.
"""

cimport cython
from libc.string cimport memcpy
from libcpp.algorithm cimport sort
from libcpp.queue cimport priority_queue
from libcpp.utility cimport pair
from libcpp.vector cimport vector

import numpy as np

# Histograms are compared in 16-bit fixed point; colour and texture together sum to twice this.
cdef float FIXED_POINT = 32000

cdef enum:
    # A region with this many neighbours merges several per step. Otherwise, a background that
    # surrounds n spots would cost n * n comparisons.
    BATCH_MERGE_DEGREE = 128
    BATCH_MERGE_DIVISOR = 16
    SIMD_WIDTH = 8

ctypedef pair[float, int] ScoredRegion  # a similarity and a region


@cython.final
cdef class Adjacency:
    """Each region's neighbours, from label pairs that may repeat."""

    cdef vector[vector[int]] neighbours

    def __init__(self, const int[:, ::1] borders, int count):
        cdef vector[int] starts, others, visited_by
        cdef Py_ssize_t index
        cdef int region, other
        with nogil:
            starts.resize(count + 2)
            for index in range(borders.shape[0]):
                starts[max(borders[index, 0], borders[index, 1]) + 2] += 1
            for region in range(count):
                starts[region + 2] += starts[region + 1]
            others.resize(borders.shape[0])
            for index in range(borders.shape[0]):
                region = max(borders[index, 0], borders[index, 1])
                others[starts[region + 1]] = min(borders[index, 0], borders[index, 1])
                starts[region + 1] += 1
            self.neighbours.resize(count)
            visited_by.assign(count, -1)
            for region in range(count):
                visited_by[region] = region
                for index in range(starts[region], starts[region + 1]):
                    other = others[index]
                    if visited_by[other] != region:
                        visited_by[other] = region
                        self.neighbours[region].push_back(other)
                        self.neighbours[other].push_back(region)


@cython.final
cdef class _Hierarchy:
    cdef int count, bins
    cdef float size_weight, fill_weight
    cdef int[:, ::1] boxes
    cdef int[::1] parents
    cdef vector[int] sizes, successors, visited_by, slots
    cdef vector[float] histograms
    cdef vector[short] fixed_histograms
    cdef vector[vector[ScoredRegion]] pairs
    cdef priority_queue[ScoredRegion] heap

    cdef int init_pairs(self, Adjacency adjacency) except -1 nogil:
        cdef int region, other
        self.pairs.resize(self.boxes.shape[0])
        self.visited_by.assign(self.boxes.shape[0], -1)
        for region in range(self.boxes.shape[0]):
            self.successors.push_back(region)
        for region in range(self.count):
            self.slots.push_back(region)
            self._quantise_histogram(region)
            self.pairs[region].reserve(adjacency.neighbours[region].size())
            for other in adjacency.neighbours[region]:
                self.pairs[region].push_back(
                    ScoredRegion(
                        self._compute_similarity(region, other) if other < region else 0, other
                    )
                )
            self._push_best_pair(region)
        return 0

    cdef int merge_all(self) except -1 nogil:
        cdef vector[int] parts
        cdef ScoredRegion top, best
        cdef int region, part
        while not self.heap.empty():
            top = self.heap.top()
            self.heap.pop()
            region = top.second
            if self.successors[region] != region:
                continue
            best = self._find_best_pair(region)
            if best.first < top.first:
                self._push_best_pair(region)
                continue
            parts.assign(1, best.second)
            if self.pairs[region].size() >= BATCH_MERGE_DEGREE:
                self._append_next_best(region, parts)
            for part in parts:
                region = self._merge_pair(region, part)
            parts.push_back(top.second)
            self._link_neighbours(region, parts)
            self._push_best_pair(region)
        return 0

    cdef int _append_next_best(self, int region, vector[int]& parts) except -1 nogil:
        cdef vector[ScoredRegion]* pairs = &self.pairs[region]
        cdef ScoredRegion entry
        cdef size_t index
        cdef float threshold = -1 if self.heap.empty() else self.heap.top().first
        sort(pairs.begin(), pairs.end())
        for index in range(pairs.size() // BATCH_MERGE_DIVISOR):
            entry = pairs[0][pairs.size() - 1 - index]
            if (
                entry.first >= threshold
                and self._owns_pair(region, entry.second)
                and entry.second != parts[0]
            ):
                parts.push_back(entry.second)
        return 0

    cdef int _merge_pair(self, int region, int other) except -1 nogil:
        cdef int index, side, merged = self.count
        self.count += 1
        self.parents[region] = self.parents[other] = merged
        self.successors[region] = self.successors[other] = merged
        self.sizes.push_back(self.sizes[region] + self.sizes[other])
        for side in range(2):
            self.boxes[merged, side] = min(self.boxes[region, side], self.boxes[other, side])
        for side in range(2, 4):
            self.boxes[merged, side] = max(self.boxes[region, side], self.boxes[other, side])
        self.slots.push_back(self.slots[region])
        cdef float* kept = self.histograms.data() + <size_t>self.slots[region] * self.bins
        cdef const float* added = self.histograms.data() + <size_t>self.slots[other] * self.bins
        cdef float weight = <float>self.sizes[other] / self.sizes[merged]
        for index in range(self.bins):
            kept[index] += weight * (added[index] - kept[index])
        self._quantise_histogram(merged)
        return merged

    cdef int _link_neighbours(self, int merged, const vector[int]& parts) except -1 nogil:
        """Give a merged region the unmerged neighbours of its parts."""
        cdef ScoredRegion entry
        cdef size_t index, max_pair_count = 0
        cdef int other
        cdef vector[ScoredRegion] part_pairs
        for index in range(parts.size()):
            max_pair_count += self.pairs[parts[index]].size()
        self.pairs[merged].reserve(max_pair_count)
        self.visited_by[merged] = merged
        for index in range(parts.size()):
            part_pairs.swap(self.pairs[parts[index]])
            for entry in part_pairs:
                other = self._find_root(entry.second)
                if self.visited_by[other] != merged:
                    self.visited_by[other] = merged
                    self.pairs[merged].push_back(
                        ScoredRegion(self._compute_similarity(merged, other), other)
                    )
            part_pairs.clear()
            part_pairs.shrink_to_fit()
        return 0

    cdef inline int _find_root(self, int region) noexcept nogil:
        while self.successors[region] != region:
            self.successors[region] = self.successors[self.successors[region]]
            region = self.successors[region]
        return region

    cdef inline bint _owns_pair(self, int region, int other) noexcept nogil:
        return (other < region) & (self.successors[other] == other)

    cdef inline ScoredRegion _find_best_pair(self, int region) noexcept nogil:
        cdef ScoredRegion entry, best = ScoredRegion(-1, -1)
        for entry in self.pairs[region]:
            if self._owns_pair(region, entry.second) & (entry.first > best.first):
                best = entry
        return best

    cdef inline int _push_best_pair(self, int region) except -1 nogil:
        cdef ScoredRegion best = self._find_best_pair(region)
        if best.second >= 0:
            self.heap.push(ScoredRegion(best.first, region))
        return 0

    cdef inline void _quantise_histogram(self, int region) noexcept nogil:
        cdef size_t start = <size_t>self.slots[region] * self.bins
        cdef const float* exact = self.histograms.data() + start
        cdef short* fixed = self.fixed_histograms.data() + start
        cdef int index
        for index in range(self.bins):
            fixed[index] = <int>(exact[index] * FIXED_POINT + <float>0.5)

    cdef inline float _compute_similarity(self, int region, int other) noexcept nogil:
        cdef const short* first = (
            self.fixed_histograms.data() + <size_t>self.slots[region] * self.bins
        )
        cdef const short* second = (
            self.fixed_histograms.data() + <size_t>self.slots[other] * self.bins
        )
        cdef unsigned short intersection = 0
        cdef int index, size = self.sizes[region] + self.sizes[other]
        for index in range(self.bins):
            intersection += min(first[index], second[index])
        cdef const int* a = &self.boxes[region, 0]
        cdef const int* b = &self.boxes[other, 0]
        cdef int union_area = (
            (max(a[2], b[2]) - min(a[0], b[0])) * (max(a[3], b[3]) - min(a[1], b[1]))
        )
        # The paper's size and fill terms each add a constant 1; 2 keeps the sum positive.
        cdef float cost = self.size_weight * size + self.fill_weight * (union_area - size)
        return 2 + intersection / FIXED_POINT - cost


def merge_regions(
    const int[::1] sizes, boxes, histograms, Adjacency adjacency not None, bint size, bint fill
):
    """The boxes and parents of all 2n - 1 regions: the given ones, then one for each merge."""
    cdef _Hierarchy hierarchy = _Hierarchy()
    cdef Py_ssize_t region, start = 0, count = sizes.shape[0]
    cdef const float[:, ::1] part
    cdef float* target
    cdef float pixels = np.sum(sizes)
    hierarchy.count = count
    hierarchy.size_weight, hierarchy.fill_weight = size / pixels, fill / pixels
    hierarchy.boxes = np.concatenate([boxes, np.zeros((count - 1, 4), np.int32)])
    hierarchy.parents = np.full(2 * count - 1, -1, np.int32)
    hierarchy.sizes.assign(&sizes[0], &sizes[0] + count)
    hierarchy.bins = (
        (sum([array.shape[1] for array in histograms]) + SIMD_WIDTH - 1) // SIMD_WIDTH * SIMD_WIDTH
    )
    hierarchy.histograms.resize(count * hierarchy.bins)
    hierarchy.fixed_histograms.resize(count * hierarchy.bins)
    for part in histograms:
        with nogil:
            for region in range(count):
                target = &hierarchy.histograms[region * hierarchy.bins + start]
                memcpy(target, &part[region, 0], part.shape[1] * sizeof(float))
        start += part.shape[1]
    with nogil:
        hierarchy.init_pairs(adjacency)
        hierarchy.merge_all()
    return hierarchy.boxes.base, hierarchy.parents.base
