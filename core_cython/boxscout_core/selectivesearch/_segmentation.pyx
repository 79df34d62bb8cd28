"""Felzenszwalb and Huttenlocher's graph segmentation."""

from boxscout_core.selectivesearch._graph cimport DIRECTION_BITS, WEIGHT_STEPS, PixelGraph

import numpy as np

cdef enum:
    # Sizes saturate here. k / size is negligible by then, and no min_size is larger.
    SIZE_LIMIT = 0xFFFF
    BLOCK_SIZE = 128

# Valid only while the node is a root of the union-find forest.
cdef struct Component:
    unsigned short size, max_weight

cdef struct Border:
    unsigned int first, second

ctypedef unsigned int Node


def segment_graph(PixelGraph graph not None, float k, int min_size):
    """Return labels (height, width) from 0, and the label pairs (n, 2) of the border edges."""
    cdef Py_ssize_t index, count, component_count, pixel_count = graph.height * graph.width
    cdef Node[:, ::1] storage = np.empty((2, pixel_count), np.uint32)
    cdef int[:, ::1] pairs = np.empty((graph.edge_count + 1, 2), np.int32)
    cdef int[:, ::1] label_map = np.empty((graph.height, graph.width), np.int32)
    cdef Node* parents = &storage[0, 0]
    cdef Component* components = <Component*>&storage[1, 0]
    cdef Border* borders = <Border*>&pairs[0, 0]
    cdef int* labels = &label_map[0, 0]
    with nogil:
        for index in range(pixel_count):
            parents[index], components[index] = index, Component(1, 0)
        count = _join_similar(graph, <int>(k * WEIGHT_STEPS), parents, components, borders)
        component_count = _compact_forest(parents, components, pixel_count, labels)
        count = _relabel_borders(borders, count, labels)
        count = _join_small(min_size, parents, components, borders, count)
    cdef int[::1] regions = np.empty(component_count, np.int32)
    with nogil:
        _compact_forest(parents, components, component_count, &regions[0])
        count = _relabel_borders(borders, count, &regions[0])
        for index in range(pixel_count):
            labels[index] = regions[labels[index]]
    return label_map.base, pairs.base[:count]


cdef Py_ssize_t _join_similar(
    PixelGraph graph, int k, Node* parents, Component* components, Border* rejected
) noexcept nogil:
    """Join over each edge that is light for both its components; count the rejected edges."""
    cdef Border[BLOCK_SIZE + 1] ends
    cdef int[BLOCK_SIZE + 1] weights
    cdef Py_ssize_t index, block_size, start = 0, count = 0
    cdef Node first, second
    cdef int weight, excess
    while start < graph.edge_count:
        block_size = min(graph.edge_count - start, BLOCK_SIZE)
        for index in range(_filter_edges(graph, start, block_size, parents, ends, weights)):
            first, second = _find_roots(parents, ends[index])
            weight = weights[index]
            excess = max(
                _get_excess(components[first], weight), _get_excess(components[second], weight)
            )
            if (first != second) & (excess <= k):
                _join_roots(parents, components, first, second, weight)
            else:
                rejected[count] = Border(first, second)
                count += first != second
        start += block_size
    return count


cdef inline int _get_excess(const Component& component, int weight) noexcept nogil:
    """The paper's test, weight <= max_weight + k / size, is excess <= k."""
    return (weight - component.max_weight) * component.size


cdef inline Py_ssize_t _filter_edges(
    PixelGraph graph, Py_ssize_t start, Py_ssize_t count, Node* parents, Border* ends, int* weights
) noexcept nogil:
    """List near-root ancestors and weights of a block's edges, where the ancestors differ.

    No loop has a branch, and the first writes no node, so its cache misses overlap.
    """
    cdef const unsigned int* edges = &graph.edges[start]
    cdef const unsigned short* edge_weights = &graph.weights[start]
    cdef Node[BLOCK_SIZE] first_ancestors, second_ancestors, second_pixels
    cdef Py_ssize_t index, kept_count = 0
    cdef Node first, second
    for index in range(count):
        first = edges[index] >> DIRECTION_BITS
        second = first + graph.offsets[edges[index] & ((1 << DIRECTION_BITS) - 1)]
        second_pixels[index] = second
        first_ancestors[index] = parents[parents[parents[first]]]
        second_ancestors[index] = parents[parents[parents[second]]]
    for index in range(count):
        first, second = first_ancestors[index], second_ancestors[index]
        parents[edges[index] >> DIRECTION_BITS], parents[second_pixels[index]] = first, second
        ends[kept_count], weights[kept_count] = Border(first, second), edge_weights[index]
        kept_count += first != second
    return kept_count


cdef Py_ssize_t _join_small(
    int min_size, Node* parents, Component* components, Border* borders, Py_ssize_t count
) noexcept nogil:
    """Join each small component over its lightest edge; keep the edges that stay rejected."""
    cdef Py_ssize_t index, kept_count = 0
    cdef Node first, second
    for index in range(count):
        first, second = _find_roots(parents, borders[index])
        if (first != second) & (min(components[first].size, components[second].size) < min_size):
            _join_roots(parents, components, first, second, 0)
        else:
            borders[kept_count] = Border(first, second)
            kept_count += first != second
    return kept_count


cdef Py_ssize_t _compact_forest(
    Node* parents, Component* components, Py_ssize_t count, int* labels
) noexcept nogil:
    """Number the roots, label every node, and leave only the roots in the forest."""
    cdef Py_ssize_t index, root_count = 0
    cdef Node root
    for index in range(count):
        labels[index] = root_count
        components[root_count] = components[index]
        root_count += parents[index] == index
    for index in range(count):
        root = parents[parents[parents[parents[index]]]]
        while parents[root] != root:
            root = parents[root]
        labels[index] = labels[root]
    for index in range(root_count):
        parents[index] = index
    return root_count


cdef Py_ssize_t _relabel_borders(
    Border* borders, Py_ssize_t count, const int* labels
) noexcept nogil:
    """Map the borders' ends through ``labels``, and drop those within one component."""
    cdef Py_ssize_t index, kept_count = 0
    cdef Node first, second
    for index in range(count):
        first, second = labels[borders[index].first], labels[borders[index].second]
        borders[kept_count] = Border(first, second)
        kept_count += first != second
    return kept_count


cdef inline (Node, Node) _find_roots(const Node* parents, Border ends) noexcept nogil:
    # Two unconditional steps reach nearly every root, so the loop's branch is predictable.
    cdef Node first = parents[parents[ends.first]], second = parents[parents[ends.second]]
    while (parents[first] ^ first) | (parents[second] ^ second):
        first, second = parents[first], parents[second]
    return first, second


cdef inline void _join_roots(
    Node* parents, Component* components, Node first, Node second, int weight
) noexcept nogil:
    """Union by size. A mask selects the larger root, because a branch would be unpredictable."""
    cdef int size = min(components[first].size + components[second].size, <int>SIZE_LIMIT)
    cdef Node swap = (first ^ second) & -(components[first].size < components[second].size)
    parents[second ^ swap] = first ^ swap
    components[first ^ swap] = Component(size, weight)
