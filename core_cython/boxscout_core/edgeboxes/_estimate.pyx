"""A constant-time estimate of the box score, used by the window search.

A group loses a fraction s of its mass when the box cuts a group that it reaches with strength s. So
its mass splits into fragments, one per strength. A fragment counts when the box contains the
bounding window of all groups reached that strongly. Windows inside a box are counted from one
summed-area table for each corner. That count is wrong only for a window that extends past two
opposite sides, so small boxes use tables without the windows that are too long for them.
"""

from libc.limits cimport INT_MAX

from boxscout_core.edgeboxes._contours cimport Link
from boxscout_core.edgeboxes._groups cimport Group
from boxscout_core.edgeboxes._scoring cimport BOTTOM, LEFT, RIGHT, TOP, compute_integral_image

# Part of a group's mass, which counts for a box that contains this window.
cdef struct MassFragment:
    short[4] sides
    unsigned int mass

# Side length in cells that contours rarely exceed in both directions.
cdef int LARGE_BOX = 100


cdef int build_estimators(
    EdgeGroups edges,
    BoxScorer scorer,
    double min_side,
    vector[Estimator]& estimators,
    vector[unsigned int]& storage,
) except -1 nogil:
    """Build one estimator per doubling of ``min_side`` (cells); the last has no size limit."""
    cdef vector[MassFragment] fragments
    cdef int corner, extent = <int>(2 * min_side)
    cdef size_t index, table_size = scorer.pixel_sums.size()
    cdef Estimator estimator
    estimator.pixel_sums = scorer.pixel_sums.data()
    estimator.size_weights = scorer.size_weights.data()
    estimator.step, estimator.max_extent = scorer.columns + 1, 0
    while estimator.max_extent < INT_MAX:
        estimator.max_extent = extent if extent < LARGE_BOX else INT_MAX
        estimators.push_back(estimator)
        extent *= 2
    storage.resize(estimators.size() * 4 * table_size)
    _split_group_masses(edges, scorer, fragments)
    for index in range(estimators.size()):
        for corner in range(4):
            estimators[index].corners[corner] = &storage[(4 * index + corner) * table_size]
        _fill_tables(scorer, fragments, estimators[index])
    return 0


cdef int _split_group_masses(
    EdgeGroups edges, BoxScorer scorer, vector[MassFragment]& fragments
) except -1 nogil:
    cdef const Group* reached
    cdef const Link* links = scorer.contours.links.data()
    cdef MassFragment fragment
    cdef int group, index, end, x1, y1, x2, y2
    cdef float next_strength, mass
    fragments.reserve(scorer.contours.links.size())
    for group in range(1, <int>edges.groups.size()):
        mass = edges.groups[group].mass / scorer.unit
        x1, y1, x2, y2 = edges.width, edges.height, 0, 0
        end = scorer.contours.starts[group + 1]
        for index in range(scorer.contours.starts[group], end):
            reached = &edges.groups[links[index].group]
            x1, y1 = min(x1, reached.x1), min(y1, reached.y1)
            x2, y2 = max(x2, reached.x2), max(y2, reached.y2)
            fragment.sides[LEFT], fragment.sides[TOP] = x1 // CELL, y1 // CELL
            fragment.sides[RIGHT], fragment.sides[BOTTOM] = (
                (x2 - 1) // CELL + 1, (y2 - 1) // CELL + 1
            )
            next_strength = links[index + 1].strength if index + 1 < end else 0
            fragment.mass = <int>(mass * (links[index].strength - next_strength))
            fragments.push_back(fragment)
    return 0


cdef void _fill_tables(
    BoxScorer scorer, const vector[MassFragment]& fragments, Estimator estimator
) noexcept nogil:
    """Fill the tables from the fragments that are at most ``max_extent`` cells wide and high."""
    cdef int corner, x, y, extent
    cdef size_t index
    cdef const MassFragment* fragment
    for index in range(fragments.size()):
        fragment = &fragments[index]
        extent = max(
            fragment.sides[RIGHT] - fragment.sides[LEFT],
            fragment.sides[BOTTOM] - fragment.sides[TOP],
        )
        if extent <= estimator.max_extent:
            for corner in range(4):
                x = fragment.sides[RIGHT] if corner & 1 else fragment.sides[LEFT] + 1
                y = fragment.sides[BOTTOM] if corner & 2 else fragment.sides[TOP] + 1
                estimator.corners[corner][y * estimator.step + x] += fragment.mass
    for corner in range(4):
        compute_integral_image(estimator.corners[corner], scorer.columns, scorer.rows)
