"""Join edge pixels into short, nearly straight groups."""

cimport cython
from libc.math cimport M_PI, atan2f, cosf, fabsf, floorf, sinf
from libc.stdint cimport uint64_t
from libcpp.queue cimport priority_queue

import numpy as np

cdef float PI = M_PI
cdef float MIN_MASS = 0.5

# Group values of unassigned pixels.
cdef enum:
    UNVISITED = -1
    ORPHAN = 0

cdef union FloatBits:
    float value
    unsigned int bits


@cython.final
cdef class EdgeGroups:
    """The groups of an edge map.

    Before ``_compute_statistics``, ``labels`` indexes ``pixels``, whose entry 0 is a sentinel.
    """

    def __init__(
        self, const float[:, ::1] magnitude, const float[:, ::1] orientation, float min_magnitude
    ):
        cdef int count
        self.height, self.width = magnitude.shape[0], magnitude.shape[1]
        self.step = self.width + 2 * MARGIN
        with nogil:
            self._collect_pixels(magnitude, orientation, min_magnitude)
            count = self._grow_groups()
            self._assign_orphans()
            self._compute_statistics(count)

    def get_label_map(self):
        """Return each pixel's group, or 0, with shape (height, width)."""
        padded = np.array(self.labels, np.int32).reshape(-1, self.step)
        return padded[MARGIN:-MARGIN, MARGIN:-MARGIN]

    cdef int _collect_pixels(
        self, const float[:, ::1] magnitude, const float[:, ::1] orientation, float min_magnitude
    ) except -1 nogil:
        cdef int x, y, index, count
        cdef float angle
        cdef vector[int] columns
        cdef const float* row
        columns.resize(self.width)
        self.labels.resize(self.step * (self.height + 2 * MARGIN))
        self.pixels.push_back(EdgePixel(0, 0, ORPHAN, 0, 0))
        for y in range(self.height):
            row, count = &magnitude[y, 0], 0
            for x in range(<int>magnitude.shape[1]):
                columns[count] = x
                count += row[x] > min_magnitude
            for index in range(count):
                x = columns[index]
                angle = orientation[y, x]
                if not 0 <= angle <= PI:
                    angle -= PI * floorf(angle / PI)
                self.labels[get_padded_index(x, y, self.step)] = self.pixels.size()
                self.pixels.push_back(EdgePixel(x, y, UNVISITED, min(row[x], <float>1), angle))
        return 0

    cdef int _grow_groups(self) except -1 nogil:
        """Add pixels by smallest angle difference, until the differences sum to pi / 2."""
        cdef priority_queue[uint64_t] frontier
        cdef uint64_t key, best_key
        cdef FloatBits difference  # a key is its complemented bits, then the pixel's index
        cdef vector[int] members
        cdef EdgePixel* pixels = self.pixels.data()
        cdef int[8] neighbours
        cdef int seed, current, index, neighbour_count, unvisited_count, count = 0
        cdef float total_angle, mass
        for seed in range(1, <int>self.pixels.size()):
            if pixels[seed].group != UNVISITED:
                continue
            count += 1
            total_angle = mass = 0
            members.clear()
            current = seed
            while True:
                pixels[current].group = count
                mass += pixels[current].magnitude
                members.push_back(current)
                if not total_angle < PI / 2:
                    break
                neighbour_count = _find_neighbours(self, pixels[current], neighbours)
                unvisited_count = 0
                for index in range(neighbour_count):
                    neighbours[unvisited_count] = neighbours[index]
                    unvisited_count += pixels[neighbours[index]].group == UNVISITED
                # The best new key bypasses the heap: along a contour it usually comes next.
                best_key = 0
                for index in range(unvisited_count):
                    difference.value = _get_angle_difference(
                        pixels[current], pixels[neighbours[index]]
                    )
                    key = <uint64_t>~difference.bits << 32 | neighbours[index]
                    if index:
                        frontier.push(min(key, best_key))
                    best_key = max(key, best_key)
                while not frontier.empty() and frontier.top() > best_key:
                    key = frontier.top()
                    frontier.pop()
                    if pixels[<unsigned int>key].group == UNVISITED:
                        if best_key:
                            frontier.push(best_key)
                        best_key = key
                        break
                if not best_key:
                    break
                current, difference.bits = <unsigned int>best_key, ~<unsigned int>(best_key >> 32)
                total_angle += difference.value
            frontier = priority_queue[uint64_t]()
            if mass < MIN_MASS:
                count -= 1
                for current in members:
                    pixels[current].group = ORPHAN
        return count

    cdef int _assign_orphans(self) except -1 nogil:
        """Assign each pixel of a low-mass group to the neighbour with the closest angle."""
        cdef vector[int] queue
        cdef EdgePixel* pixels = self.pixels.data()
        cdef EdgePixel* orphan
        cdef int[8] neighbours
        cdef int index, count
        cdef size_t position = 0
        cdef float difference, min_difference
        for index in range(1, <int>self.pixels.size()):
            if pixels[index].group == ORPHAN:
                queue.push_back(index)
        while position < queue.size():
            orphan = pixels + queue[position]
            position += 1
            if orphan.group != ORPHAN:
                continue
            min_difference = PI
            count = _find_neighbours(self, orphan[0], neighbours)
            for index in range(count):
                difference = _get_angle_difference(orphan[0], pixels[neighbours[index]])
                if pixels[neighbours[index]].group != ORPHAN and difference < min_difference:
                    min_difference, orphan.group = difference, pixels[neighbours[index]].group
            if orphan.group != ORPHAN:
                for index in range(count):
                    if pixels[neighbours[index]].group == ORPHAN:
                        queue.push_back(neighbours[index])
        return 0

    cdef int _compute_statistics(self, int count) except -1 nogil:
        """Sort the pixels by group, and measure each group."""
        cdef vector[EdgePixel] by_group
        cdef EdgePixel pixel
        cdef Group* group
        cdef int index, total = 0
        self.groups.resize(count + 1)
        for pixel in self.pixels:
            self.groups[pixel.group].first_pixel += 1
        for index in range(count + 1):
            group = &self.groups[index]
            group.end_pixel = total
            total += group.first_pixel
            group.first_pixel = group.end_pixel
        by_group.resize(total)
        for pixel in self.pixels:
            self.labels[get_padded_index(pixel.x, pixel.y, self.step)] = pixel.group
            by_group[self.groups[pixel.group].end_pixel] = pixel
            self.groups[pixel.group].end_pixel += 1
        self.pixels.swap(by_group)
        for index in range(1, count + 1):
            _measure_group(&self.groups[index], self.pixels.data())
        return 0


cdef inline int _find_neighbours(
    EdgeGroups edges, const EdgePixel& pixel, int* indexes
) noexcept nogil:
    cdef const int* centre = &edges.labels[get_padded_index(pixel.x, pixel.y, edges.step)]
    cdef int dx, dy, count = 0
    for dy in range(-1, 2):
        for dx in range(-1, 2):
            if dx or dy:
                indexes[count] = centre[dy * edges.step + dx]
                count += indexes[count] != 0
    return count


cdef inline float _get_angle_difference(
    const EdgePixel& first, const EdgePixel& other
) noexcept nogil:
    cdef float difference = fabsf(first.angle - other.angle)
    return min(difference, PI - difference)


cdef void _measure_group(Group* group, const EdgePixel* pixels) noexcept nogil:
    cdef double mass = 0, sum_x = 0, sum_y = 0, sum_cos = 0, sum_sin = 0
    cdef const EdgePixel* pixel = pixels + group.first_pixel
    cdef float normal
    group.x1, group.y1 = pixel.x, pixel.y
    while pixel < pixels + group.end_pixel:
        mass += pixel.magnitude
        sum_x += <double>pixel.magnitude * pixel.x
        sum_y += <double>pixel.magnitude * pixel.y
        # Doubling makes the angles 0 and pi equivalent.
        sum_cos += pixel.magnitude * cosf(2 * pixel.angle)
        sum_sin += pixel.magnitude * sinf(2 * pixel.angle)
        group.x1 = min(group.x1, <int>pixel.x)
        group.x2 = max(group.x2, pixel.x + 1)
        group.y2 = pixel.y + 1
        pixel += 1
    normal = atan2f(sum_sin, sum_cos) / 2
    group.mass, group.centre_x, group.centre_y = mass, sum_x / mass, sum_y / mass
    group.normal_x, group.normal_y = cosf(normal), sinf(normal)
