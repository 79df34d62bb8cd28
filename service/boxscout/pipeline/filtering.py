"""Stage 8: keep the boxes that the caller asked for."""

import numpy as np
from numpy.typing import NDArray

from boxscout.pipeline.images.headers import Size
from boxscout.pipeline.plan import FilterPlan
from boxscout.pipeline.views import View
from boxscout_core.arrays import Floats
from boxscout_core.boxes import compute_box_sizes, select_distinct
from boxscout_models.refiner.ranked import RankedBoxes


def is_list_full(ranked: RankedBoxes, view: View, plan: FilterPlan) -> bool:
    """Whether boxes with lower scores than the view's ``ranked`` could not be returned."""
    kept = filter_boxes(view.map_to_image(ranked.boxes), ranked.scores, view.image_size, plan)
    return len(kept) == plan.top_k or bool((ranked.scores < plan.min_score).any())


def filter_boxes(boxes: Floats, scores: Floats, size: Size, plan: FilterPlan) -> NDArray[np.intp]:
    """The indexes of the ranked (n, 4) boxes, in an image of ``size``, that pass every filter."""
    kept = np.arange(len(boxes))
    if plan.min_size or plan.max_size:
        sides = compute_box_sizes(boxes)
        is_too_long = sides.max(1) > (plan.max_size or np.inf)
        kept = np.flatnonzero((sides.min(1) >= plan.min_size) & ~is_too_long)
    if plan.distinct:
        kept = kept[select_distinct(boxes[kept], scores[kept], *size, plan.min_score)]
    return kept[scores[kept] >= plan.min_score][: plan.top_k]
