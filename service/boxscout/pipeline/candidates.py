"""Stage 4: candidates from Edge Boxes, Selective Search and the refiner's dense head."""

import math
from itertools import zip_longest

import cv2
import numpy as np

from boxscout.pipeline.plan import DEFAULT_EDGE_BOX_COUNT, MethodPlan, Search
from boxscout.pipeline.timing import track_stage
from boxscout_core import edge_boxes, selective_search, thin_edges
from boxscout_core.arrays import Floats, Pixels
from boxscout_core.edgeboxes import LIMITS
from boxscout_models.refiner.dense import DenseCandidates
from boxscout_models.refiner.ranked import RankedBoxes
from boxscout_models.runtime.sessions import Features
from boxscout_models.store.tuning import Tuning

# The rank at which a combined list's score is one half.
_HALF_SCORE_RANK = 100


class ProposalMethods:
    """Edge Boxes and Selective Search on one view, with the work that its searches share."""

    def __init__(
        self,
        pixels: Pixels,
        edge_strength: Floats | None,
        plan: MethodPlan,
        tuning: Tuning | None = None,
        threads: int = 1,
    ) -> None:
        self._edge_maps = self._regions = None
        if plan.edge_boxes and edge_strength is not None:
            (height, width, _), step = pixels.shape, tuning.edge_step if tuning else 1
            map_size = math.ceil(width / step), math.ceil(height / step)
            self._edge_scale = width / map_size[0], height / map_size[1]
            min_area = plan.edge_boxes["min_area"] / math.prod(self._edge_scale)
            self._parameters = plan.edge_boxes | {"min_area": max(min_area, LIMITS["min_area"][0])}
            with track_stage("edges"):
                resized = cv2.resize(edge_strength, map_size)
                self._edge_maps = thin_edges(resized, plan.edge_boxes["min_magnitude"])
        if strategies := plan.selective_search:
            with track_stage("selective_search"):
                regions = selective_search(pixels, strategies, seed=plan.seed, threads=threads)
            self._regions = RankedBoxes(*regions)

    def generate_proposals(self, count: int | None) -> RankedBoxes:
        """Up to ``count`` boxes from each method, in the view's pixels. Runs Edge Boxes."""
        rankings = []
        if self._edge_maps:
            with track_stage("edge_boxes"):
                max_boxes = count or DEFAULT_EDGE_BOX_COUNT
                boxes, scores = edge_boxes(*self._edge_maps, max_boxes, **self._parameters)
            rankings.append(RankedBoxes(boxes * np.array(self._edge_scale * 2, np.float32), scores))
        if self._regions:
            rankings.append(self._regions.take(slice(count)))
        return rankings[0] if len(rankings) == 1 else _interleave_rankings(rankings)


def generate_candidates(
    methods: ProposalMethods,
    features: Features | None,
    tuning: Tuning | None,
    search: Search,
    cell_scores: Floats | None = None,
) -> tuple[RankedBoxes, DenseCandidates | None]:
    """The methods' proposals. With a refiner, the dense boxes follow, and the scores are priors."""
    if not (features and tuning):
        return methods.generate_proposals(search.proposal_count), None
    proposals = methods.generate_proposals(search.proposal_count or tuning.proposed[search.depth])
    with track_stage("refiner"):
        count = search.dense_count or tuning.cells[search.depth]
        dense = DenseCandidates(
            features, tuning, count, can_grow=not search.dense_count, cell_scores=cell_scores
        )
        return dense.combine_with(proposals.boxes), dense


def _interleave_rankings(rankings: list[RankedBoxes]) -> RankedBoxes:
    """Alternate between the lists. Their scores are not comparable, so the rank gives the score."""
    rounds = zip_longest(*(map(tuple, ranking.boxes.tolist()) for ranking in rankings))
    unique_boxes = list(dict.fromkeys(box for boxes in rounds for box in boxes if box))
    scores = 1 / (1 + np.arange(len(unique_boxes), dtype=np.float32) / _HALF_SCORE_RANK)
    return RankedBoxes(np.array(unique_boxes, np.float32).reshape(-1, 4), scores.astype(np.float32))
