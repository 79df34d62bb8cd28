"""From ranked, overlapping boxes to one box per object."""

from libc.math cimport INFINITY, logf
from libcpp.pair cimport pair
from libcpp.queue cimport priority_queue
from libcpp.vector cimport vector

from boxscout_core.boxes._geometry cimport compute_area, compute_intersection, compute_iou
from boxscout_core.boxes._tree cimport BoxTree, Entry, Node, intersect_node

import numpy as np

# Chosen on training photographs, and on synthetic cells, tools and specks after fine-tuning.
cdef float FRAME_FRACTION = 0.95  # of the image's width and height
cdef float DUPLICATE_IOU = 0.45, GROUP_DUPLICATE_IOU = 0.7
cdef float INSIDE_FRACTION = 0.8  # of the inner box's area
# A box around a better one, with less than this many times its area, is a loose duplicate.
cdef float LOOSE_AREA_RATIO = 3
# A box inside a better one is a part unless its score exceeds a fraction of the outer box's. The
# fraction falls with the area ratio, so that small objects on a large one are kept.
cdef float SMALL_AREA_RATIO = 0.01, LARGE_AREA_RATIO = 0.25, SMALL_SCORE_RATIO = 0.7
# A group's members, relative to the group's box, and their overlap relative to the smaller one.
cdef float MEMBER_SCORE_RATIO = 0.95, MEMBER_AREA_RATIO = 0.7, MEMBER_OVERLAP = 0.4
cdef float GROUP_FILL = 0.5, GROUP_SPAN = 0.75  # of the group's area
cdef float GROUP_MARGIN = 0.5  # of the members' mean width or height
cdef float ROUNDING_MARGIN = 1.001
cdef int NO_NODE = -1

# Pairs of a negated box index and either NO_NODE, or the node whose best box that is.
ctypedef priority_queue[pair[int, int]] Queue


def select_distinct(
    const float[:, ::1] boxes, const float[::1] scores, float width, float height, float min_score
):
    # No box under this score affects a box that is returned.
    cdef int count = np.count_nonzero(np.asarray(scores) >= MEMBER_SCORE_RATIO * min_score)
    cdef BoxTree tree = BoxTree(boxes[:count], np.zeros(count, np.int32))
    cdef Py_ssize_t[::1] kept = np.empty(count, np.intp)
    cdef vector[int] neighbours
    cdef int index, other, kept_count = 0, member_end = 0
    cdef const float* box
    cdef float area
    with nogil:
        # A box around the whole frame is an object only if it is the best: that is a close-up.
        for index in range(1, count):
            box = &boxes[index, 0]
            if min((box[2] - box[0]) / width, (box[3] - box[1]) / height) >= FRAME_FRACTION:
                tree.remove(index, 0)
        for index in range(count):
            if tree.positions[index] < 0 or scores[index] < min_score:
                continue
            box, area = &boxes[index, 0], compute_area(&boxes[index, 0])
            neighbours.clear()
            while member_end < count and scores[member_end] >= MEMBER_SCORE_RATIO * scores[index]:
                member_end += 1
            if _is_group(tree, &boxes[0, 0], index, member_end):
                # Its duplicates go too, or each of them would visit all the members again.
                tree.find_intersecting(box, INFINITY, GROUP_DUPLICATE_IOU, neighbours, 0)
                for other in neighbours:
                    if other >= index:
                        tree.remove(other, 0)
                continue
            kept[kept_count] = index
            kept_count += 1
            tree.find_intersecting(box, LOOSE_AREA_RATIO * area, 0, neighbours, 0)
            for other in neighbours:
                if other > index and _is_redundant(
                    &boxes[other, 0], scores[other], box, scores[index]
                ):
                    tree.remove(other, 0)
    return kept.base[:kept_count]


cdef bint _is_redundant(
    const float* box, float score, const float* better_box, float better_score
) noexcept nogil:
    """Whether a box under ``LOOSE_AREA_RATIO`` is a duplicate or a part of a better one."""
    if compute_iou(box, better_box) > DUPLICATE_IOU or _is_inside(better_box, box):
        return True
    if not _is_inside(box, better_box):
        return False
    cdef float area_ratio = compute_area(box) / compute_area(better_box)
    cdef float log_range = logf(LARGE_AREA_RATIO / SMALL_AREA_RATIO)
    cdef float weight = min(max(logf(area_ratio / SMALL_AREA_RATIO) / log_range, 0), 1)
    return score <= (SMALL_SCORE_RATIO + weight * (1 - SMALL_SCORE_RATIO)) * better_score


cdef bint _is_group(BoxTree tree, const float* boxes, int index, int member_end) noexcept nogil:
    """Whether two or more separate boxes before ``member_end`` fill box ``index``, or span it."""
    cdef const float* box = boxes + 4 * index
    cdef const float* member
    cdef Queue queue
    cdef float[4] bounds = [INFINITY, INFINITY, -INFINITY, -INFINITY]
    cdef float[2] total_size = [0, 0]
    cdef float total_area = 0
    cdef int member_index, axis, count = 0
    _push_node(queue, tree, 0, box, member_end)
    while (member_index := _pop_member(queue, tree, box, member_end)) >= 0:
        member = boxes + 4 * member_index
        if tree.overlaps_marked(member, MEMBER_OVERLAP, index, 0):
            continue
        tree.set_mark(member_index, index)
        count += 1
        total_area += compute_area(member)
        for axis in range(2):
            bounds[axis] = min(bounds[axis], member[axis])
            bounds[axis + 2] = max(bounds[axis + 2], member[axis + 2])
            total_size[axis] += member[axis + 2] - member[axis]
        if count > 1 and (
            min(total_area / GROUP_FILL, compute_area(bounds) / GROUP_SPAN) > compute_area(box)
            or (
                _get_margin(box, bounds, 0) <= GROUP_MARGIN * total_size[0] / count
                and _get_margin(box, bounds, 1) <= GROUP_MARGIN * total_size[1] / count
            )
        ):
            return True
    return False


cdef int _pop_member(Queue& queue, BoxTree tree, const float* box, int member_end) noexcept nogil:
    """The index of the next best box inside ``box``, or -1.

    The search is lazy, because in a crowd the first few of many members decide.
    """
    cdef const Node* node
    cdef const Entry* entry
    cdef int index, node_index, position
    while not queue.empty():
        index, node_index = -queue.top().first, queue.top().second
        queue.pop()
        if node_index == NO_NODE:
            return index
        node = &tree.nodes[node_index]
        if node.right:
            _push_node(queue, tree, node_index + 1, box, member_end)
            _push_node(queue, tree, node.right, box, member_end)
            continue
        for position in range(node.start, node.end):
            entry = &tree.entries[position]
            if (
                entry.index < member_end
                and compute_area(entry.box) < MEMBER_AREA_RATIO * compute_area(box)
                and _is_inside(entry.box, box)
            ):
                queue.push(pair[int, int](-entry.index, NO_NODE))
    return -1


cdef inline void _push_node(
    Queue& queue, BoxTree tree, int node_index, const float* box, int member_end
) noexcept nogil:
    """Add a node to ``queue``, unless none of its boxes can be a member of ``box``."""
    cdef const Node* node = &tree.nodes[node_index]
    cdef float overhang, min_area_ratio = 1
    cdef int axis
    if node.min_index >= member_end or node.min_area >= MEMBER_AREA_RATIO * compute_area(box):
        return
    if intersect_node(box, node) <= INSIDE_FRACTION * node.min_area:
        return
    for axis in range(2):
        overhang = max(box[axis] - node.high[axis], <float>0)
        overhang += max(node.low[axis + 2] - box[axis + 2], <float>0)
        min_area_ratio *= 1 + overhang / (box[axis + 2] - box[axis])
    if INSIDE_FRACTION * min_area_ratio <= ROUNDING_MARGIN:
        queue.push(pair[int, int](-node.min_index, node_index))


cdef inline float _get_margin(const float* box, const float* bounds, int axis) noexcept nogil:
    return max(bounds[axis] - box[axis], box[axis + 2] - bounds[axis + 2])


cdef inline bint _is_inside(const float* inner, const float* outer) noexcept nogil:
    return _intersect(inner, outer) > INSIDE_FRACTION * compute_area(inner)


cdef inline float _intersect(const float* one, const float* other) noexcept nogil:
    return compute_intersection(one, other[0], other[1], other[2], other[3])
