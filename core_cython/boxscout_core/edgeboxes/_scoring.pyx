"""The contour score of a box.

A group that does not cross a box's outline lies wholly on one side of it, so one anchor pixel says
where it is. The score starts from all groups anchored in the box, and subtracts what paths from
the crossing groups reach.
"""

cimport cython
from libc.math cimport pow
from libc.string cimport memcpy, memset

from boxscout_core.edgeboxes._contours cimport trace_contours
from boxscout_core.edgeboxes._groups cimport EdgePixel, Group

import numpy as np

cdef double FIXED_POINT_RANGE = 1 << 29

cdef enum:
    SECTIONS = 16  # per lattice line
    LINK_BLOCK = 32
    UNROLL = 4

cdef unsigned int SIGN_BITS = 0x80008000u  # of the two fields of a packed cell


@cython.final
cdef class BoxScorer:
    """Scores boxes on one edge map, from one thread at a time."""

    def __init__(self, EdgeGroups edges not None, float gamma, float kappa):
        cdef int half_perimeter
        self.width, self.height = edges.width, edges.height
        self.columns = (edges.width + CELL - 1) // CELL
        self.rows = (edges.height + CELL - 1) // CELL
        self.lines = max(self.columns, self.rows) + 1
        with nogil:
            for half_perimeter in range(2 * CELL * self.lines):
                self.size_weights.push_back(pow(2 * max(half_perimeter, 1), -kappa))
            while (self.lines >> self.section_shift) >= SECTIONS:
                self.section_shift += 1
            self._build_integral_images(edges)
            self._index_cuts(edges)
            trace_contours(edges, gamma, self.contours)
            # Links are copied in whole blocks, which may pass the end of both arrays.
            self.contours.links.resize(self.contours.links.size() + LINK_BLOCK)
            self.reached_links.resize(self.contours.links.size())
            self.cut_groups.resize(self.cuts.size() + 1)
            self.crossing_groups.resize(edges.groups.size())
            self.crossing_stamps.resize(edges.groups.size())

    def score_boxes(self, const float[:, ::1] boxes):
        """Score (n, 4) boxes in pixels, whose sides lie on the lattice or the image border."""
        cdef float[::1] scores = np.empty(boxes.shape[0], np.float32)
        cdef vector[Window] windows
        cdef vector[int] masses
        cdef Py_ssize_t index, side
        cdef int x1, y1, x2, y2
        with nogil:
            windows.resize(boxes.shape[0])
            masses.resize(boxes.shape[0])
            # A separate loop, so that the cache misses in the summed-area tables overlap.
            for index in range(boxes.shape[0]):
                for side in range(4):
                    windows[index].sides[side] = (<int>boxes[index, side] + CELL - 1) // CELL
                x1, y1 = windows[index].sides[LEFT], windows[index].sides[TOP]
                x2, y2 = windows[index].sides[RIGHT], windows[index].sides[BOTTOM]
                masses[index] = (
                    sum_area(self.anchored_sums.data(), self.columns + 1, x1, y1, x2, y2)
                    - sum_centre(self.pixel_sums.data(), self.columns + 1, x1, y1, x2, y2)
                )
            for index in range(boxes.shape[0]):
                scores[index] = self._subtract_crossing_mass(
                    windows[index], <double>self.unit * masses[index]
                ) * self.size_weights[
                    <int>(boxes[index, 2] - boxes[index, 0] + boxes[index, 3] - boxes[index, 1])
                ]
        return scores.base

    cdef int _build_integral_images(self, EdgeGroups edges) except -1 nogil:
        """Build both summed-area tables, in fixed point so that differences are exact."""
        cdef int label, index, step = self.columns + 1
        cdef double total = 1, scale
        cdef const Group* group
        cdef EdgePixel pixel
        for label in range(1, <int>edges.groups.size()):
            total += edges.groups[label].mass
        scale, self.unit = FIXED_POINT_RANGE / total, total / FIXED_POINT_RANGE
        self.anchored_sums.resize(step * (self.rows + 1))
        self.pixel_sums.resize(step * (self.rows + 1))
        self.anchors.resize(edges.groups.size())
        for label in range(1, <int>edges.groups.size()):
            group = &edges.groups[label]
            for index in range(group.first_pixel, group.end_pixel):
                pixel = edges.pixels[index]
                self.pixel_sums[_get_table_index(pixel, step)] += <int>(
                    pixel.magnitude * scale + 0.5
                )
            pixel = edges.pixels[(group.first_pixel + group.end_pixel) // 2]
            self.anchored_sums[_get_table_index(pixel, step)] += <int>(group.mass * scale + 0.5)
            self.anchors[label].cell = _pack_cell(pixel.x // CELL, pixel.y // CELL)
            self.anchors[label].masses[1] = group.mass
        compute_integral_image(self.anchored_sums.data(), self.columns, self.rows)
        compute_integral_image(self.pixel_sums.data(), self.columns, self.rows)
        return 0

    cdef int _index_cuts(self, EdgeGroups edges) except -1 nogil:
        """Sort the cuts by side and line. A pixel touches one line in each direction."""
        cdef vector[Cut] unsorted_cuts
        cdef vector[int] keys
        cdef const Group* group
        cdef EdgePixel pixel
        cdef int index, count = 0
        unsorted_cuts.resize(2 * edges.pixels.size())
        keys.resize(unsorted_cuts.size())
        for index in range(edges.groups[0].end_pixel, <int>edges.pixels.size()):
            pixel = edges.pixels[index]
            group = &edges.groups[pixel.group]
            unsorted_cuts[count] = Cut(pixel.group, pixel.y // CELL)
            keys[count] = self._get_cut_key(
                LEFT + 2 * (pixel.x & 1), (pixel.x + 1) // CELL, pixel.y // CELL
            )
            count += _crosses_line(pixel.x, group.x1, group.x2)
            unsorted_cuts[count] = Cut(pixel.group, pixel.x // CELL)
            keys[count] = self._get_cut_key(
                TOP + 2 * (pixel.y & 1), (pixel.y + 1) // CELL, pixel.x // CELL
            )
            count += _crosses_line(pixel.y, group.y1, group.y2)

        self.cut_starts.resize(4 * self.lines * SECTIONS + 2)
        for index in range(count):
            self.cut_starts[keys[index] + 2] += 1
        for index in range(4 * self.lines * SECTIONS + 1):
            self.cut_starts[index + 1] += self.cut_starts[index]
        self.cuts.resize(count)
        for index in range(count):
            self.cuts[self.cut_starts[keys[index] + 1]] = unsorted_cuts[index]
            self.cut_starts[keys[index] + 1] += 1
        return 0

    cdef inline int _get_cut_key(self, int side, int line, int position) noexcept nogil:
        return (side * self.lines + line) * SECTIONS + (position >> self.section_shift)

    cdef int _find_crossing_groups(self, const Window& window) noexcept nogil:
        """Fill ``crossing_groups`` with the distinct groups that cross the window; count them."""
        cdef int* cut_groups = self.cut_groups.data()
        cdef int* groups = self.crossing_groups.data()
        cdef int* stamps = self.crossing_stamps.data()
        cdef const Cut* cuts = self.cuts.data()
        cdef Py_ssize_t index, cut_count = 0, group_count = 0
        cdef int side, start, end, group, stamp = self.stamp
        for side in range(4):
            start, end = window.sides[1 - side % 2], window.sides[3 - side % 2]
            for index in range(
                self.cut_starts[self._get_cut_key(side, window.sides[side], start)],
                self.cut_starts[self._get_cut_key(side, window.sides[side], end) + 1],
            ):
                cut_groups[cut_count] = cuts[index].group
                cut_count += <unsigned>(cuts[index].position - start) < <unsigned>(end - start)
        for index in range(cut_count):
            group = groups[group_count] = cut_groups[index]
            group_count += stamps[group] != stamp
            stamps[group] = stamp
        return group_count

    cdef double _subtract_crossing_mass(self, const Window& window, double mass) noexcept nogil:
        """Subtract from ``mass`` what the paths from the crossing groups reach in the window."""
        cdef Link* links = self.reached_links.data()
        cdef const Link* contour_links = self.contours.links.data()
        cdef const int* starts = self.contours.starts.data()
        cdef Py_ssize_t index, position, start, end, link_count = 0
        # Lost fractions are offset by a rising stamp, so those of earlier windows read as 0.
        self.stamp += 1
        # One flat list of links avoids a mispredicted loop exit for each group.
        for index in range(self._find_crossing_groups(window)):
            position = start = starts[self.crossing_groups[index]]
            end = starts[self.crossing_groups[index] + 1]
            while position < end:
                memcpy(
                    links + link_count + position - start,
                    contour_links + position,
                    LINK_BLOCK * sizeof(Link),
                )
                position += LINK_BLOCK
            link_count += end - start

        cdef unsigned int first = _pack_cell(window.sides[LEFT], window.sides[TOP])
        cdef unsigned int last = _pack_cell(window.sides[RIGHT] - 1, window.sides[BOTTOM] - 1)
        cdef double before, after, stamp = self.stamp
        cdef Anchor* anchors = self.anchors.data()
        cdef Anchor* reached[UNROLL]
        cdef Anchor* anchor
        cdef Link* links_end = links + link_count
        memset(links_end, 0, UNROLL * sizeof(Link))
        while links < links_end:
            for index in range(UNROLL):
                reached[index] = anchors + links[index].group
            for index in range(UNROLL):
                anchor = reached[index]
                before = max(anchor.lost_fraction, stamp)
                after = anchor.lost_fraction = max(before, stamp + links[index].strength)
                mass -= (after - before) * anchor.masses[
                    ((anchor.cell - first) | (last - anchor.cell)) & SIGN_BITS == 0
                ]
            links += UNROLL
        return mass


cdef inline unsigned int _pack_cell(unsigned int x, unsigned int y) noexcept nogil:
    """Two 16-bit fields, so that one subtraction compares both coordinates."""
    return y << 16 | x


cdef inline bint _crosses_line(int position, int start, int end) noexcept nogil:
    """Whether a group that spans [start, end) passes the lattice line beside one of its pixels."""
    return end > position + 1 if position & 1 else start < position


cdef inline int _get_table_index(const EdgePixel& pixel, int step) noexcept nogil:
    return (pixel.y // CELL + 1) * step + pixel.x // CELL + 1


cdef void compute_integral_image(unsigned int* sums, int columns, int rows) noexcept nogil:
    """Turn (rows + 1, columns + 1) values into their summed-area table; row 0 must be zero."""
    cdef Index column, step = columns + 1
    cdef unsigned int row_sum
    for _ in range(rows):
        row_sum = 0
        for column in range(step):
            row_sum += sums[step + column]
            sums[step + column] = row_sum + sums[column]
        sums += step
