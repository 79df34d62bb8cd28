"""Stage 7: one ranked list from the boxes of several searches and views."""

from collections.abc import Sequence

import numpy as np

from boxscout.pipeline.box_sources import BoxSources
from boxscout.pipeline.timing import track_stage
from boxscout.pipeline.views import View
from boxscout_core.boxes import CrossGroupIndex
from boxscout_models.refiner.ranked import RankedBoxes

# Chosen on training images, alone and in mosaics.
_SUPPORT_WEIGHT, _SOFTNESS = 0.5, 0.7


def append_extra_boxes(first: RankedBoxes, extra: RankedBoxes, max_iou: float) -> RankedBoxes:
    """``first`` unchanged, then the boxes of ``extra`` that it lacks, with lower scores."""
    counts = len(first.boxes), len(extra.boxes)
    index = CrossGroupIndex(np.vstack([first.boxes, extra.boxes]), counts)
    overlaps = index.compute_iou_with_better(np.zeros(sum(counts)))[counts[0] :]
    extra = extra.take(np.flatnonzero(overlaps < max_iou))
    max_score = first.scores.min(initial=1)
    scores = extra.scores * (max_score / extra.scores.max(initial=np.maximum(max_score, 1e-30)))
    return RankedBoxes.concatenate([first, extra._replace(scores=np.minimum(scores, max_score))])


def merge_views(
    views: Sequence[View], view_boxes: Sequence[RankedBoxes], max_iou: float
) -> tuple[RankedBoxes, BoxSources]:
    """The boxes in the image's pixels, best first, and the view that each is from.

    A box's score rises if another view has the box too. It then decays with the box's overlap
    with a better box of another view, as in soft NMS.
    """
    sources = BoxSources.from_views(view_boxes)
    if len(views) == 1:
        boxes, scores, ious = view_boxes[0]
        return RankedBoxes(views[0].map_to_image(boxes), scores, ious), sources
    with track_stage("merge"):
        pairs = list(zip(views, view_boxes, strict=True))
        view_weights = [view.compute_score_weights(ranked.boxes) for view, ranked in pairs]
        weights = np.concatenate(view_weights)
        rows = np.flatnonzero(weights)
        boxes = np.concatenate([view.map_to_image(ranked.boxes) for view, ranked in pairs])[rows]
        _, scores, ious = RankedBoxes.concatenate(view_boxes).take(rows)
        scores = scores * weights[rows]

        index = CrossGroupIndex(boxes, [int(np.count_nonzero(x)) for x in view_weights])
        scores += _SUPPORT_WEIGHT * index.compute_support(scores) * (1 - scores)
        overlaps = index.compute_iou_with_better(scores)
        scores *= np.exp(-_SOFTNESS * overlaps**3)
        order = np.argsort(-scores, kind="stable")
        order = order[overlaps[order] <= max_iou]
        return RankedBoxes(boxes, scores, ious).take(order), sources.take(rows[order])
