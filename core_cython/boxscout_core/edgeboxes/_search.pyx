"""Slide windows over an edge map, and refine the best of them one side at a time."""

cimport cython
from libc.math cimport ceil, log, lrint, pow, sqrt
from libcpp.algorithm cimport nth_element
from libcpp.vector cimport vector

from boxscout_core.edgeboxes._estimate cimport Estimator, build_estimators, estimate_score
from boxscout_core.edgeboxes._groups cimport EdgeGroups
from boxscout_core.edgeboxes._scoring cimport (
    BOTTOM, CELL, LEFT, RIGHT, TOP, BoxScorer, Window, to_pixels,
)

import numpy as np

cdef enum:
    BATCH_SIZE = 64
    ROW_BANDS = 16

cdef struct Candidate:
    Window window
    float estimate
    const Estimator* estimator

# A candidate under refinement, with its current step sizes in cells.
cdef struct Refinement:
    Candidate* candidate
    float[2] steps
    int[2] rounded_steps


def search_windows(
    EdgeGroups edges not None,
    BoxScorer scorer not None,
    double alpha,
    double min_area,
    double max_aspect_ratio,
    size_t max_windows,
):
    """Return the ``max_windows`` best windows after refinement: (n, 4) in pixels, unordered."""
    cdef _Search state = _Search()
    cdef double min_side = sqrt(min_area) / CELL
    cdef size_t index, side
    state.limits = [scorer.columns, scorer.rows]
    state.max_windows = max_windows
    # After a shift by this fraction of its side, a window has IoU alpha with itself.
    state.step_fraction = (1 - alpha) / (1 + alpha)
    with nogil:
        build_estimators(edges, scorer, min_side, state.estimators, state.table_storage)
        state.scan_windows(alpha, min_side, max_aspect_ratio)
        state.refine_windows()
    cdef float[:, ::1] boxes = np.empty((state.candidates.size(), 4), np.float32)
    for index in range(state.candidates.size()):
        for side in range(4):
            boxes[index, side] = to_pixels(
                state.candidates[index].window.sides[side],
                scorer.height if side & 1 else scorer.width,
            )
    return boxes.base


@cython.final
cdef class _Search:
    cdef int[2] limits
    cdef size_t max_windows
    cdef double step_fraction
    cdef float threshold  # windows with a higher estimate are kept
    cdef vector[Estimator] estimators
    cdef vector[unsigned int] table_storage
    cdef vector[Candidate] candidates

    cdef int scan_windows(
        self, double alpha, double min_side, double max_aspect_ratio
    ) except -1 nogil:
        """Large windows score high, so scanning them first raises the threshold early."""
        cdef double side, aspect_factor, scale_step = sqrt(1 / alpha)
        cdef double shape_step = (1 + alpha) / (2 * alpha)
        cdef int max_side = max(self.limits[0], self.limits[1])
        cdef int scales = <int>ceil(log(max_side / min_side) / log(scale_step))
        cdef int shapes = <int>(log(max_aspect_ratio) / log(shape_step) / 2 + 1e-9)
        cdef int scale, shape, columns, rows
        cdef const Estimator* estimator
        for scale in range(scales, -1, -1):
            side = min_side * pow(scale_step, scale)
            estimator = self.estimators.data()
            while side > estimator.max_extent:
                estimator += 1
            for shape in range(-shapes, shapes + 1):
                aspect_factor = pow(shape_step, shape)
                columns, rows = (
                    max(1, lrint(side * aspect_factor)), max(1, lrint(side / aspect_factor))
                )
                if columns < self.limits[0] * scale_step and rows < self.limits[1] * scale_step:
                    self._slide_window(
                        estimator, min(columns, self.limits[0]), min(rows, self.limits[1])
                    )
        return self._keep_top_windows()

    cdef int _slide_window(self, const Estimator* estimator, int columns, int rows) except -1 nogil:
        cdef int max_left = self.limits[0] - columns, max_top = self.limits[1] - rows
        cdef int x, x_steps = <int>ceil(max_left / max(1.0, columns * self.step_fraction))
        cdef int y, y_steps = <int>ceil(max_top / max(1.0, rows * self.step_fraction))
        cdef double x_step = max_left / <double>max(1, x_steps)
        cdef double y_step = max_top / <double>max(1, y_steps)
        cdef Estimator tables = estimator[0]  # a local copy stays in registers
        cdef Candidate box
        cdef Window window
        cdef vector[int] lefts
        cdef vector[float] estimates
        cdef vector[int] passing
        cdef int passing_count
        cdef float threshold
        for x in range(x_steps + 1):
            lefts.push_back(<int>(x * x_step + 0.5))
        estimates.resize(lefts.size())
        passing.resize(lefts.size())
        box.estimator = estimator
        for y in range(y_steps + 1):
            window.sides[TOP] = <int>(y * y_step + 0.5)
            window.sides[BOTTOM] = window.sides[TOP] + rows
            threshold, passing_count = self.threshold, 0
            for x in range(x_steps + 1):
                window.sides[LEFT], window.sides[RIGHT] = lefts[x], lefts[x] + columns
                estimates[x] = estimate_score(tables, window)
                passing[passing_count] = x
                passing_count += estimates[x] > threshold
            for x in passing.data()[:passing_count]:
                box.window, box.estimate = window, estimates[x]
                box.window.sides[LEFT], box.window.sides[RIGHT] = lefts[x], lefts[x] + columns
                self.candidates.push_back(box)
            if self.candidates.size() > 2 * self.max_windows:
                self._keep_top_windows()
        return 0

    cdef int _keep_top_windows(self) except -1 nogil:
        if self.candidates.size() > self.max_windows:
            nth_element(
                self.candidates.begin(),
                self.candidates.begin() + self.max_windows,
                self.candidates.end(),
                _has_higher_estimate,
            )
            self.threshold = self.candidates[self.max_windows].estimate
            self.candidates.resize(self.max_windows)
        return 0

    cdef int refine_windows(self) except -1 nogil:
        """Refine the candidates in batches that share an estimator and rows of its tables."""
        cdef vector[vector[int]] buckets
        cdef Refinement[BATCH_SIZE] batch
        cdef Candidate* box
        cdef int index, axis, count = 0
        cdef size_t bucket
        buckets.resize(self.estimators.size() * ROW_BANDS)
        for index in range(<int>self.candidates.size()):
            box = &self.candidates[index]
            bucket = (box.estimator - self.estimators.data()) * ROW_BANDS
            bucket += box.window.sides[TOP] * ROW_BANDS // self.limits[1]
            buckets[bucket].push_back(index)
        for bucket in range(buckets.size()):
            for index in buckets[bucket]:
                box = batch[count].candidate = &self.candidates[index]
                for axis in range(2):
                    batch[count].steps[axis] = (
                        box.window.sides[axis + 2] - box.window.sides[axis]
                    ) * self.step_fraction
                count += 1
                while count == BATCH_SIZE:
                    count = self._refine_batch(batch, count)
        while count:
            count = self._refine_batch(batch, count)
        return 0

    cdef int _refine_batch(self, Refinement* batch, int count) noexcept nogil:
        """Halve the steps, move each side once, and keep the entries whose step exceeds 2 cells.

        A window's moves depend on each other, so the inner loops run across windows.
        """
        cdef int index, axis, remaining_count = 0
        for index in range(count):
            for axis in range(2):
                batch[index].steps[axis] /= 2
                batch[index].rounded_steps[axis] = max(
                    1, <int>(batch[index].steps[axis] + <float>0.5)
                )
        for index in range(count):
            _move_side(batch[index], LEFT, 0)
        for index in range(count):
            _move_side(batch[index], TOP, 0)
        for index in range(count):
            _move_side(batch[index], RIGHT, self.limits[0])
        for index in range(count):
            _move_side(batch[index], BOTTOM, self.limits[1])
        for index in range(count):
            batch[remaining_count] = batch[index]
            remaining_count += max(batch[index].steps[0], batch[index].steps[1]) > 2
        return remaining_count


cdef inline bint _has_higher_estimate(
    const Candidate& first, const Candidate& other
) noexcept nogil:
    return first.estimate > other.estimate


cdef inline void _move_side(const Refinement& refinement, int side, int limit) noexcept nogil:
    cdef Candidate* box = refinement.candidate
    cdef Window window = box.window
    cdef int position = window.sides[side], step = refinement.rounded_steps[side & 1]
    cdef int low = limit if side < RIGHT else window.sides[side ^ 2] + 1
    cdef int high = window.sides[side ^ 2] - 1 if side < RIGHT else limit
    cdef int before = max(low, position - step), after = min(high, position + step)
    window.sides[side] = before
    cdef float before_estimate = estimate_score(box.estimator[0], window)
    window.sides[side] = after
    cdef float after_estimate = estimate_score(box.estimator[0], window)
    # Multiply instead of branching: the direction of a move is unpredictable.
    cdef int best_position = before + (after_estimate > before_estimate) * (after - before)
    cdef float best = max(before_estimate, after_estimate)
    box.window.sides[side] = position + (best > box.estimate) * (best_position - position)
    box.estimate = max(best, box.estimate)
