"""Affinities between groups, and the path search over them.

Paths do not depend on the box, so they are searched once for each group, not once for each box.
"""

from libc.math cimport fabsf, powf
from libcpp.queue cimport priority_queue
from libcpp.utility cimport pair

from boxscout_core.edgeboxes._groups cimport MARGIN, EdgePixel, Group, get_padded_index

cdef float MIN_STRENGTH = 0.05
# The step budget is spread evenly over the groups, and path searches that exceed it stop early.
# Photographs take far fewer steps; only dense patterns reach it.
cdef size_t MIN_BUDGET = 250_000, INITIAL_BUDGET = 25_000


cdef int trace_contours(EdgeGroups edges, float gamma, LinkLists& contours) except -1 nogil:
    """List for each group the groups that a path reaches, with the largest product of affinities.

    Each list is strongest first, from the group itself. Products under MIN_STRENGTH count as 0.
    """
    cdef LinkLists neighbours
    cdef priority_queue[pair[float, int]] frontier
    cdef vector[float] best
    cdef Link link
    cdef int source, index, group
    cdef float strength, path_strength
    cdef size_t max_steps, steps = 0, budget = max(MIN_BUDGET, <size_t>edges.width * edges.height)
    _link_neighbours(edges, gamma, neighbours)
    best.resize(edges.groups.size())
    contours.starts.assign(2, 0)
    for source in range(1, <int>edges.groups.size()):
        max_steps = INITIAL_BUDGET + budget * source // edges.groups.size()
        best[source] = 1
        frontier.push(pair[float, int](1, source))
        while not frontier.empty():
            strength, group = frontier.top().first, frontier.top().second
            frontier.pop()
            if strength < best[group]:
                continue
            contours.links.push_back(Link(group, strength))
            if steps > max_steps:
                _clear_frontier(frontier, best.data())
                break
            steps += neighbours.starts[group + 1] - neighbours.starts[group]
            for index in range(neighbours.starts[group], neighbours.starts[group + 1]):
                link = neighbours.links[index]
                path_strength = strength * link.strength
                if path_strength >= MIN_STRENGTH and path_strength > best[link.group]:
                    best[link.group] = path_strength
                    frontier.push(pair[float, int](path_strength, link.group))
        for index in range(contours.starts.back(), <int>contours.links.size()):
            best[contours.links[index].group] = 0
        contours.starts.push_back(contours.links.size())
    return 0


cdef void _clear_frontier(priority_queue[pair[float, int]]& frontier, float* best) noexcept nogil:
    while not frontier.empty():
        best[frontier.top().second] = 0
        frontier.pop()


cdef int _link_neighbours(EdgeGroups edges, float gamma, LinkLists& neighbours) except -1 nogil:
    cdef vector[int] visited_by
    cdef const int* centre
    cdef EdgePixel pixel
    cdef int group, other, index, dx, dy
    cdef float affinity
    visited_by.resize(edges.groups.size())
    neighbours.starts.assign(2, 0)
    for group in range(1, <int>edges.groups.size()):
        visited_by[0] = visited_by[group] = group
        for index in range(edges.groups[group].first_pixel, edges.groups[group].end_pixel):
            pixel = edges.pixels[index]
            centre = &edges.labels[get_padded_index(pixel.x, pixel.y, edges.step)]
            if _are_all_seen(centre, edges.step, visited_by.data(), group):
                continue
            for dy in range(-MARGIN, MARGIN + 1):
                for dx in range(-MARGIN, MARGIN + 1):
                    other = centre[dy * edges.step + dx]
                    if visited_by[other] != group:
                        visited_by[other] = group
                        affinity = _compute_affinity(
                            edges.groups[group], edges.groups[other], gamma
                        )
                        if affinity >= MIN_STRENGTH:
                            neighbours.links.push_back(Link(other, affinity))
        neighbours.starts.push_back(neighbours.links.size())
    return 0


cdef inline bint _are_all_seen(
    const int* centre, Py_ssize_t step, const int* visited_by, int group
) noexcept nogil:
    """Whether a pixel's neighbourhood has no group that is new to ``group``, as for most pixels."""
    cdef int dx, dy, difference = 0
    for dy in range(-MARGIN, MARGIN + 1):
        for dx in range(-MARGIN, MARGIN + 1):
            difference |= visited_by[centre[dy * step + dx]] ^ group
    return not difference


cdef inline float _compute_affinity(
    const Group& first, const Group& other, float gamma
) noexcept nogil:
    """Return a value near 1 if both groups are parallel to the line between their centres."""
    cdef float dx = other.centre_x - first.centre_x, dy = other.centre_y - first.centre_y
    cdef float cosines = (
        (first.normal_x * dy - first.normal_y * dx) * (other.normal_x * dy - other.normal_y * dx)
    ) / max(dx * dx + dy * dy, <float>1e-6)
    return powf(min(fabsf(cosines), <float>1), gamma)
