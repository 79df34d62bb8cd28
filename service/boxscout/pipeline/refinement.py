"""Stage 6: tighten, score and suppress a view's candidates."""

from boxscout.pipeline.plan import RefinementPlan
from boxscout.pipeline.timing import track_stage
from boxscout_core import nms
from boxscout_models.refiner.dense import DenseCandidates
from boxscout_models.refiner.ranked import RankedBoxes
from boxscout_models.refiner.refiner import Refiner


def refine_candidates(
    candidates: RankedBoxes,
    dense: DenseCandidates | None,
    refiner: Refiner | None,
    plan: RefinementPlan,
) -> RankedBoxes:
    """The boxes, best first. Without a refiner, only NMS runs, and only if ``nms_iou`` is set.

    Gradient ascent is slow, so its ``step_count`` steps run after the cut to ``max_count``.
    """
    nms_iou, step_count, max_count = plan
    if nms_iou is None:
        return candidates
    if not (refiner and dense):
        return candidates.take(nms(candidates.boxes, candidates.scores, nms_iou))
    with track_stage("refiner"):
        ranked = refiner.rank_candidates(dense, candidates, nms_iou)
        boxes, scores, ious = ranked.take(slice(max_count))
        assert ious is not None
        boxes, ious = refiner.run_gradient_ascent(dense.features, boxes, ious, step_count)
    return RankedBoxes(boxes, scores, ious)
