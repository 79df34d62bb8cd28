from libcpp.vector cimport vector

from boxscout_core.boxes._geometry cimport compute_intersection


cdef struct Entry:
    float box[4]
    int index  # in the caller's array, or INT_MAX once removed
    int group
    int mark


cdef struct Node:
    float low[4]  # the range of each coordinate among the node's boxes
    float high[4]
    float min_area
    double max_key
    int start, end  # its entries
    int right  # its second child, or 0 in a leaf; the first child is the next node
    int group  # of all its boxes, or -1
    int min_index  # of its boxes that are not removed, or INT_MAX
    int mark  # the latest that one of its boxes got


cdef inline float intersect_node(const float* box, const Node* node) noexcept nogil:
    """The area that ``box`` shares with the bounds of the node's boxes."""
    return compute_intersection(box, node.low[0], node.low[1], node.high[2], node.high[3])


cdef class BoxTree:
    cdef vector[Entry] entries
    cdef vector[Node] nodes
    cdef vector[int] positions  # in entries, by the caller's index; -1 once removed

    cdef int build_node(self, int start, int end) noexcept nogil
    cdef void remove(self, int index, int node_index) noexcept nogil
    cdef void set_mark(self, int index, int mark) noexcept nogil
    cdef bint overlaps_marked(
        self, const float* box, float min_fraction, int mark, int node_index
    ) noexcept nogil
    cdef void find_intersecting(
        self, const float* box, float max_area, float min_iou, vector[int]& indexes, int node_index
    ) noexcept nogil
    cdef float find_best(
        self, const Entry* query, const double* keys, bint is_weighted, int node_index, float best
    ) noexcept nogil
