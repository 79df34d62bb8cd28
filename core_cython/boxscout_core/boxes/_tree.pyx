"""A k-d tree over the four coordinates of boxes, for overlap queries in O(log n) time."""

from libc.limits cimport INT_MAX
from libc.math cimport INFINITY
from libcpp.algorithm cimport nth_element

from boxscout_core.boxes._geometry cimport compute_area, compute_intersection, compute_iou

import numpy as np

cdef enum:
    LEAF_SIZE = 16

cdef float ROUNDING_MARGIN = 1.00001

ctypedef bint (*Comparator)(const Entry&, const Entry&) noexcept nogil


cdef class BoxTree:
    """``groups`` must be sorted. Each group gets a subtree, so a query skips its own at once."""

    def __init__(self, const float[:, ::1] boxes, const int[::1] groups):
        cdef int index, axis, count = boxes.shape[0]
        self.entries.resize(count)
        self.positions.resize(count)
        with nogil:
            for index in range(count):
                for axis in range(4):
                    self.entries[index].box[axis] = boxes[index, axis]
                self.entries[index].index, self.entries[index].group = index, groups[index]
                self.entries[index].mark = -1
            if count:
                self.build_node(0, count)
            for index in range(count):
                self.positions[self.entries[index].index] = index

    def find_cross_group_maxima(self, const double[::1] keys, bint is_weighted):
        """For each box, a maximum over the boxes of other groups, or 0.

        If ``is_weighted`` it is of ``iou**3 * key``, else of the IoU with boxes of a higher key.
        """
        cdef float[::1] maxima = np.zeros(self.entries.size(), np.float32)
        cdef Node* node
        cdef Entry* entry
        cdef int index, position
        with nogil:
            for index in range(<int>self.nodes.size() - 1, -1, -1):
                node = &self.nodes[index]
                node.max_key = -INFINITY
                if node.right:
                    node.max_key = max(node[1].max_key, self.nodes[node.right].max_key)
                    continue
                for position in range(node.start, node.end):
                    node.max_key = max(node.max_key, keys[self.entries[position].index])
            for position in range(<int>self.entries.size()):
                entry = &self.entries[position]
                maxima[entry.index] = self.find_best(entry, &keys[0], is_weighted, 0, 0)
        return maxima.base

    cdef int build_node(self, int start, int end) noexcept nogil:
        cdef Entry* entries = self.entries.data()
        cdef int position, axis, split_axis = 0, middle = (start + end) // 2, right
        cdef int node_index = self.nodes.size()
        cdef Node node
        node.start, node.end, node.right, node.mark = start, end, 0, -1
        node.group = entries[start].group if entries[start].group == entries[end - 1].group else -1
        node.min_area, node.max_key, node.min_index = INFINITY, 0, INT_MAX
        for axis in range(4):
            node.low[axis], node.high[axis] = INFINITY, -INFINITY
        for position in range(start, end):
            node.min_index = min(node.min_index, entries[position].index)
            node.min_area = min(node.min_area, compute_area(entries[position].box))
            for axis in range(4):
                node.low[axis] = min(node.low[axis], entries[position].box[axis])
                node.high[axis] = max(node.high[axis], entries[position].box[axis])
        self.nodes.push_back(node)

        if node.group < 0:  # Split at a group boundary next to the middle.
            position = -1 if entries[middle].group == entries[end - 1].group else 1
            while entries[middle].group == entries[middle - 1].group:
                middle += position
        elif end - start > LEAF_SIZE:
            for axis in range(1, 4):
                if node.high[axis] - node.low[axis] > node.high[split_axis] - node.low[split_axis]:
                    split_axis = axis
            nth_element(entries + start, entries + middle, entries + end, COMPARATORS[split_axis])
        else:
            return node_index
        self.build_node(start, middle)
        right = self.build_node(middle, end)
        self.nodes[node_index].right = right
        return node_index

    cdef void remove(self, int index, int node_index) noexcept nogil:
        """Hide a box from ``find_intersecting`` and from each node's ``min_index``."""
        cdef Node* node = &self.nodes[node_index]
        cdef int position = self.positions[index]
        if node.right:
            self.remove(index, node_index + 1 if position < node[1].end else node.right)
            node.min_index = min(node[1].min_index, self.nodes[node.right].min_index)
            return
        self.positions[index] = -1
        self.entries[position].index = INT_MAX
        node.min_index = INT_MAX
        for position in range(node.start, node.end):
            node.min_index = min(node.min_index, self.entries[position].index)

    cdef void set_mark(self, int index, int mark) noexcept nogil:
        """Add a box to the set ``mark``. A new value of ``mark`` invalidates the earlier sets."""
        cdef int position = self.positions[index]
        cdef Node* node = &self.nodes[0]
        self.entries[position].mark = node.mark = mark
        while node.right:
            node = node + 1 if position < node[1].end else &self.nodes[node.right]
            node.mark = mark

    cdef bint overlaps_marked(
        self, const float* box, float min_fraction, int mark, int node_index
    ) noexcept nogil:
        """Whether ``box`` and a box of the set ``mark`` share ``min_fraction`` of the smaller."""
        cdef const Node* node = &self.nodes[node_index]
        cdef const float* other
        cdef int position
        if node.mark != mark or not intersect_node(box, node):
            return False
        if node.right:
            return (
                self.overlaps_marked(box, min_fraction, mark, node_index + 1)
                or self.overlaps_marked(box, min_fraction, mark, node.right)
            )
        for position in range(node.start, node.end):
            other = self.entries[position].box
            if self.entries[position].mark == mark and (
                compute_intersection(box, other[0], other[1], other[2], other[3])
                >= min_fraction * min(compute_area(box), compute_area(other))
            ):
                return True
        return False

    cdef void find_intersecting(
        self, const float* box, float max_area, float min_iou, vector[int]& indexes, int node_index
    ) noexcept nogil:
        """Append the index of each box under ``max_area`` whose IoU exceeds ``min_iou``."""
        cdef const Node* node = &self.nodes[node_index]
        cdef const Entry* entry
        cdef int position
        if node.min_index == INT_MAX or node.min_area >= max_area or not intersect_node(box, node):
            return
        if min_iou and _compute_max_iou(box, node) <= min_iou:
            return
        if node.right:
            self.find_intersecting(box, max_area, min_iou, indexes, node_index + 1)
            self.find_intersecting(box, max_area, min_iou, indexes, node.right)
            return
        for position in range(node.start, node.end):
            entry = &self.entries[position]
            if (
                entry.index != INT_MAX
                and compute_area(entry.box) < max_area
                and compute_iou(entry.box, box) > min_iou
            ):
                indexes.push_back(entry.index)

    cdef float find_best(
        self, const Entry* query, const double* keys, bint is_weighted, int node_index, float best
    ) noexcept nogil:
        """Branch and bound, with the more promising child first."""
        cdef const Node* node = &self.nodes[node_index]
        cdef const Entry* entry
        cdef double own_key = keys[query.index]
        cdef int position, first = node_index + 1, second = node.right
        cdef float iou, first_bound, second_bound
        if node.group == query.group:
            return best
        if not node.right:
            for position in range(node.start, node.end):
                entry = &self.entries[position]
                iou = compute_iou(query.box, entry.box)
                best = max(best, _evaluate_pair(iou, keys[entry.index], own_key, is_weighted))
            return best
        first_bound = _compute_bound(query, &self.nodes[first], own_key, is_weighted)
        second_bound = _compute_bound(query, &self.nodes[second], own_key, is_weighted)
        if second_bound > first_bound:
            first, second, first_bound, second_bound = second, first, second_bound, first_bound
        if first_bound > best:
            best = self.find_best(query, keys, is_weighted, first, best)
        if second_bound > best:
            best = self.find_best(query, keys, is_weighted, second, best)
        return best


cdef inline float _evaluate_pair(
    float iou, double key, double own_key, bint is_weighted
) noexcept nogil:
    if is_weighted:
        return iou * iou * iou * <float>key
    return iou if key > own_key else 0


cdef inline float _compute_bound(
    const Entry* query, const Node* node, double own_key, bint is_weighted
) noexcept nogil:
    return _evaluate_pair(_compute_max_iou(query.box, node), node.max_key, own_key, is_weighted)


cdef inline float _compute_max_iou(const float* box, const Node* node) noexcept nogil:
    # IoU never falls as a coordinate moves towards that of box, so clamping gives the maximum.
    cdef float nearest[4]
    cdef int axis
    for axis in range(4):
        nearest[axis] = min(max(box[axis], node.low[axis]), node.high[axis])
    return min(<float>1, ROUNDING_MARGIN * compute_iou(box, nearest))


cdef bint _compare_x1(const Entry& one, const Entry& other) noexcept nogil:
    return one.box[0] < other.box[0]


cdef bint _compare_y1(const Entry& one, const Entry& other) noexcept nogil:
    return one.box[1] < other.box[1]


cdef bint _compare_x2(const Entry& one, const Entry& other) noexcept nogil:
    return one.box[2] < other.box[2]


cdef bint _compare_y2(const Entry& one, const Entry& other) noexcept nogil:
    return one.box[3] < other.box[3]


cdef Comparator COMPARATORS[4]
COMPARATORS[:] = [_compare_x1, _compare_y1, _compare_x2, _compare_y2]
