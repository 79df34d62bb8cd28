"""The rule of ``tile="auto"``: whether an image gets tiles, and which of them are searched."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby

import cv2
import numpy as np

from boxscout.pipeline.views import View
from boxscout_core.arrays import Floats, Pixels
from boxscout_core.boxes import CrossGroupIndex, box_iou, compute_box_sizes
from boxscout_models.refiner.ranked import RankedBoxes

# The constants were chosen on training images of other fields, and on enlarged COCO images.

# Detail is measured at this multiple of the working size, where a large JPEG decodes quickly.
DETAIL_SCALE = 1.5
_BLOCK_SIDE = 32
_INDEXES = np.arange(_BLOCK_SIDE)
_DCT_BASIS = np.float32(np.cos(np.pi * np.outer(_INDEXES, _INDEXES + 0.5) / _BLOCK_SIDE) / 4)
# Of each coefficient, as a fraction of the Nyquist frequency.
_FREQUENCIES = np.maximum.outer(_INDEXES, _INDEXES) / _BLOCK_SIDE
_FINE_FREQUENCY = 5 / 6
_ROUNDING_VARIANCE = 1 / 12
# The minimum detail is proportional to the number of tiles, which is the cost, up to this count.
_MIN_DETAIL, _FULL_COST_TILE_COUNT = 0.015, 90

_SAME_OBJECT_IOU = 0.5
# In a tile's pixels. Only an object near the detection limit suggests others below that limit.
_MAX_SMALL_SIDE = 24


def measure_detail(pixels: Pixels, working_side: int) -> float:
    """The power of the frequencies that ``working_side`` loses, over that of lower ones.

    It is 0.02 to 0.2 for a sharp photograph, and under 0.01 for an enlarged or blurred one.
    """
    grey = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.float32)
    rows, columns = (math.ceil(length / _BLOCK_SIDE) for length in grey.shape)
    padding = [(0, -length % _BLOCK_SIDE) for length in grey.shape]
    blocks = np.pad(grey, padding, "symmetric").reshape(rows, _BLOCK_SIDE, columns, _BLOCK_SIDE)
    power = np.square(_DCT_BASIS @ blocks.swapaxes(1, 2) @ _DCT_BASIS.T).mean((0, 1))
    relative_frequencies = _FREQUENCIES * max(grey.shape) / working_side
    coarse_power = power[(relative_frequencies >= 0.5) & (relative_frequencies < 0.75)].mean()
    fine_power = power[_FREQUENCIES >= _FINE_FREQUENCY].mean()
    return float((fine_power - _ROUNDING_VARIANCE) / max(coarse_power, _ROUNDING_VARIANCE))


def has_detail_for_tiles(pixels: Pixels, views: Sequence[View]) -> bool:
    """Whether the tiles can show more than ``views[0]``. ``pixels`` are at ``DETAIL_SCALE``."""
    min_detail = _MIN_DETAIL * min(1, (len(views) - 1) / _FULL_COST_TILE_COUNT)
    return measure_detail(pixels, max(views[0].size)) >= min_detail


def search_coarse_to_fine(
    views: Sequence[View],
    search_views: Callable[[list[int]], list[RankedBoxes]],
    min_score: float | None,
) -> list[RankedBoxes]:
    """Each view's boxes, or none if it is skipped. ``search_views`` takes indexes of ``views``.

    The whole image and the coarsest tiles are always searched. A finer tile is searched only if it
    overlaps a tile of the scale before that added a small object with at least ``min_score``.
    If that is None, all views are searched.
    """
    if min_score is None:
        return search_views(list(range(len(views))))
    empty = RankedBoxes.make_empty()
    results = [empty._replace(ious=empty.scores)] * len(views)
    known_objects, regions = empty.boxes, np.array([views[0].box], np.float32)
    for level, group in groupby(range(len(views)), lambda index: max(1, views[index].level)):
        indexes = [index for index in group if box_iou([views[index].box], regions).any()]
        if not indexes:
            break
        for index, ranked in zip(indexes, search_views(indexes), strict=True):
            results[index] = ranked
        if level == views[-1].level:
            break
        if level == 1:
            known_objects, _ = _find_objects(views[0], results[indexes.pop(0)], min_score)
        objects, sides = zip(
            *(_find_objects(views[index], results[index], min_score) for index in indexes),
            strict=True,
        )
        tile_indexes = np.repeat(indexes, [len(boxes) for boxes in objects])
        known_count, known_objects = len(known_objects), np.vstack([known_objects, *objects])
        spatial_index = CrossGroupIndex(known_objects, [known_count, len(tile_indexes)])
        ious = spatial_index.compute_iou_with_better(np.zeros(len(known_objects)))[known_count:]
        is_added = (ious < _SAME_OBJECT_IOU) & (np.concatenate(sides) <= _MAX_SMALL_SIDE)
        regions = np.array([views[index].box for index in set(tile_indexes[is_added])], np.float32)
    return results


def _find_objects(view: View, ranked: RankedBoxes, min_score: float) -> tuple[Floats, Floats]:
    """The view's confident (n, 4) boxes in the image's pixels, and their (n,) sizes in its own."""
    boxes = ranked.boxes[ranked.scores * view.compute_score_weights(ranked.boxes) >= min_score]
    return view.map_to_image(boxes), np.sqrt(compute_box_sizes(boxes).prod(1))
