"""The views of an image: the whole of it, then its tiles at several scales."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxscout.errors import TooLargeError
from boxscout.pipeline.images import NETWORK_SIDES, get_working_size
from boxscout.pipeline.images.headers import Size
from boxscout.pipeline.options import MAX_VIEW_PIXELS
from boxscout.pipeline.plan import ViewPlan
from boxscout_core.arrays import MAX_SIDE, Floats
from boxscout_core.boxes import compute_box_sizes

# An object that is too long for one scale's overlap is still detectable at the next.
_MAX_SCALE_STEP = 3
AUTO_TILE_SIDE = NETWORK_SIDES[-1]
# While `tile="auto"` makes too many tiles, their finest scale is multiplied by this.
_SCALE_REDUCTION = 0.9

# Chosen on training photographs, alone and in mosaics.
_BORDER_PIXELS = 3
_SMALL_BOX_SIDES, _SMALL_BOX_WEIGHT = (8, 32), 0.7
# The margin that `refine` needs around a box, as a fraction of its longer side.
_MIN_MARGIN = 0.15

type _Spans = list[tuple[int, int, int]]
type _Grid = list[_Spans]  # the columns and the rows of one scale


class View(NamedTuple):
    """A region of the image, and the size in pixels that it is resized to."""

    box: tuple[int, int, int, int]
    size: Size
    image_size: Size
    level: int = 0  # 0 for the whole image, and one more for each finer scale

    def map_to_image(self, boxes: Floats) -> Floats:
        far_corner = np.array(self.box[2:] * 2, np.float32)
        return np.asarray((boxes * self._step + self._corner).clip(self._corner, far_corner))

    def map_from_image(self, boxes: Floats) -> Floats:
        return np.asarray((boxes - self._corner) / self._step)

    def compute_border_distances(self, boxes: Floats) -> Floats:
        """For (n, 4) boxes, the view's pixels to its nearest border that is not the image's."""
        is_inner_border = np.not_equal(self.box, (0, 0, *self.image_size))
        distances = np.hstack([boxes[:, :2], np.array(self.size, np.float32) - boxes[:, 2:]])
        return np.asarray(distances[:, is_inner_border].min(1, initial=np.inf))

    def compute_score_weights(self, boxes: Floats) -> Floats:
        """Factors on the scores of the view's boxes; 0 for those that its border cut.

        Many tiles always give some tiny false positives, so the smallest boxes are down-weighted.
        """
        sides = np.sqrt(compute_box_sizes(boxes).prod(1))
        weights = np.interp(np.log(sides), np.log(_SMALL_BOX_SIDES), (_SMALL_BOX_WEIGHT, 1))
        return np.asarray(
            weights * (self.compute_border_distances(boxes) > _BORDER_PIXELS), np.float32
        )

    @property
    def _corner(self) -> Floats:
        return np.array(self.box[:2] * 2, np.float32)

    @property
    def _step(self) -> Floats:
        x1, y1, x2, y2 = self.box
        return np.array([(x2 - x1) / self.size[0], (y2 - y1) / self.size[1]] * 2, np.float32)


def plan_views(size: Size, plan: ViewPlan, max_tiles: int | None = None) -> list[View]:
    """The whole image and then its tiles, if it has any, coarsest first.

    With ``tile="auto"``, there are tiles only if ``plan`` forces them: see ``plan_auto_tiles``.
    """
    longer_side, tile = max(size), plan.tile if isinstance(plan.tile, int) else None
    whole_size = get_working_size(size, plan.max_side or MAX_SIDE, plan.uses_refiner)
    finest_scale = 1.0 if tile else max(whole_size) / longer_side
    if plan.uses_refiner and math.prod(whole_size) > MAX_VIEW_PIXELS:
        tile = tile or NETWORK_SIDES[-1]
        whole_size = get_working_size(size, NETWORK_SIDES[-1])
    whole = View((0, 0, *size), whole_size, size)
    if not tile or longer_side <= min(tile, max(whole_size)):
        return [whole]
    grids = _plan_grids(whole, finest_scale, tile, plan.tile_overlap)
    if max_tiles is not None and (tile_count := _count_tiles(grids)) > max_tiles:
        raise TooLargeError(
            f"the image of {size[0]} x {size[1]} makes {tile_count:,} tiles of {tile} pixels, over "
            f"the limit of {max_tiles:,}; use a larger tile, less overlap or a smaller image"
        )
    return [whole, *_make_tiles(grids, size)]


def plan_auto_tiles(whole: View, plan: ViewPlan, max_tiles: int | None = None) -> list[View]:
    """The tiles that ``tile="auto"`` may search, at the finest scale that the limits allow."""
    longer_side, scale = max(whole.image_size), 1.0
    limit = min((x for x in (max_tiles, plan.max_auto_tiles) if x is not None), default=math.inf)
    if plan.tile != "auto" or longer_side <= plan.max_untiled_side:
        return []
    while scale * longer_side > max(whole.size):
        grids = _plan_grids(whole, scale, AUTO_TILE_SIDE, plan.tile_overlap)
        if _count_tiles(grids) <= limit:
            return _make_tiles(grids, whole.image_size)
        scale *= _SCALE_REDUCTION
    return []


def find_finest_views(views: Sequence[View], boxes: Floats) -> NDArray[np.intp]:
    """For each of the image's boxes, the finest view that contains it with a margin."""
    view_indexes, best_margins = np.zeros(len(boxes), np.intp), np.full(len(boxes), _MIN_MARGIN)
    for index, view in enumerate(views[1:], 1):
        if view.level != views[index - 1].level:
            best_margins[:] = _MIN_MARGIN
        view_boxes = view.map_from_image(boxes)
        margins = view.compute_border_distances(view_boxes) / compute_box_sizes(view_boxes).max(1)
        is_better = margins > best_margins
        view_indexes[is_better], best_margins[is_better] = index, margins[is_better]
    return view_indexes


def _plan_grids(whole: View, finest_scale: float, tile: int, overlap: float) -> list[_Grid]:
    coarsest_scale = max(whole.size) / max(whole.image_size)
    level_count = max(1, math.ceil(math.log(finest_scale / coarsest_scale, _MAX_SCALE_STEP)))
    return [
        [_compute_tile_spans(length, scale, tile, overlap) for length in whole.image_size]
        for scale in np.geomspace(coarsest_scale, finest_scale, level_count + 1)[1:].tolist()
    ]


def _count_tiles(grids: Sequence[_Grid]) -> int:
    return sum(len(columns) * len(rows) for columns, rows in grids)


def _make_tiles(grids: Sequence[_Grid], size: Size) -> list[View]:
    return [
        View((x1, y1, x2, y2), (width, height), size, level)
        for level, (columns, rows) in enumerate(grids, 1)
        for (y1, y2, height), (x1, x2, width) in product(rows, columns)
    ]


def _compute_tile_spans(length: int, scale: float, tile: int, overlap: float) -> _Spans:
    """Along one axis: where each tile starts and ends in the image, and its own length."""
    extent = round(tile / scale)
    if extent >= length:
        return [(0, length, max(1, round(length * scale)))]
    tile_count = 1 + math.ceil((length - extent) / (extent * (1 - overlap)))
    starts = np.linspace(0, length - extent, tile_count).round().astype(int).tolist()
    return [(start, start + extent, tile) for start in starts]
