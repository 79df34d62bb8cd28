"""The dense head's candidates, and their union with a proposal method's."""

from collections.abc import Mapping

import numpy as np

from boxscout_core import box_iou
from boxscout_core.arrays import Floats
from boxscout_core.boxes import fit_boxes
from boxscout_core.ranking import select_cells
from boxscout_models.refiner.ranked import RankedBoxes
from boxscout_models.runtime.sessions import Features
from boxscout_models.store.tuning import Tuning

_MIN_SIDE = 2
# Neighbouring cells predict the same box, so NMS needs several cells per kept box.
_CELLS_PER_CANDIDATE = 8


class DenseCandidates:
    """The best ``count`` boxes of the dense head; with ``can_grow``, all confident ones too.

    ``cell_scores`` replace the cells' objectness.
    """

    def __init__(
        self,
        features: Features,
        tuning: Tuning,
        count: int,
        can_grow: bool = True,
        cell_scores: Floats | None = None,
    ) -> None:
        self.features, self._tuning = features, tuning
        scores = mix_objectness(features, tuning, "cell_") if cell_scores is None else cell_scores
        threshold = tuning.crowd_objectness if can_grow else 1
        confident_count = int(np.count_nonzero(scores > threshold))
        cell_count = _CELLS_PER_CANDIDATE * count + confident_count
        limit = max(count, min(confident_count, tuning.survivors[1]))
        best = self._select_cells(scores, cell_count, limit)
        self.crowd_count = int(np.count_nonzero(best.scores > threshold))
        self._by_objectness = best.take(slice(max(count, self.crowd_count)))
        self._by_quality = RankedBoxes.make_empty()
        if limit := tuning.quality_cells:
            self._by_quality = self._select_cells(features["cell_quality"], cell_count, limit)

    def combine_with(self, proposals: Floats) -> RankedBoxes:
        """The ranked (n, 4) ``proposals``, then the dense boxes, with priors as scores."""
        boxes = np.concatenate([proposals, self._by_objectness.boxes, self._by_quality.boxes])
        priors = np.full(len(boxes), self._tuning.cell_prior, np.float32)
        offset, exponent = self._tuning.rank_decay
        priors[: len(proposals)] = (1 + np.arange(len(proposals)) / offset) ** exponent
        return RankedBoxes(boxes, priors)

    def compute_support(self, boxes: Floats) -> Floats:
        """For each of (n, 4) boxes, the highest IoU-weighted objectness of a dense box."""
        support = box_iou(self._by_objectness.boxes, boxes)
        support **= self._tuning.agreement_power
        support *= self._by_objectness.scores[:, None]
        return np.asarray(support.max(0, initial=0))

    def compute_evidence(self, candidates: RankedBoxes) -> Floats:
        """The cascade's (n, 5) ``evidence`` input for the whole result of ``combine_with``."""
        dense_boxes, dense_scores, _ = self._by_objectness
        end = len(candidates.boxes) - len(self._by_quality.boxes)
        dense_rows = slice(end - len(dense_boxes), end)
        cell_scores = np.zeros((2, len(candidates.boxes)), np.float32)
        cell_scores[0, dense_rows], cell_scores[1, end:] = dense_scores, self._by_quality.scores
        # A dense box is compared only with higher-ranked dense boxes.
        overlaps = box_iou(dense_boxes, candidates.boxes)
        overlaps[:, dense_rows] = np.triu(overlaps[:, dense_rows], 1)
        support = (overlaps**2 * dense_scores[:, None]).max(0)
        return np.stack([candidates.scores, *cell_scores, overlaps.max(0), support], 1)

    def _select_cells(self, scores: Floats, cell_count: int, limit: int) -> RankedBoxes:
        cells = (-scores).argpartition(min(cell_count, len(scores) - 1))[:cell_count]
        features, nms_iou = self.features, self._tuning.cell_nms_iou
        bounds = features.width, features.height, _MIN_SIDE
        return RankedBoxes(
            *select_cells(features["cell_boxes"], scores, cells, *bounds, nms_iou, limit)
        )


def mix_objectness(
    outputs: Features | Mapping[str, Floats], tuning: Tuning, prefix: str = ""
) -> Floats:
    """Interpolate a head's ``objectness`` (of human-labelled classes) and ``any_objectness``."""
    scores, weight = outputs[f"{prefix}objectness"], tuning.any_object_share
    return scores + weight * (outputs[f"{prefix}any_objectness"] - scores) if weight else scores


def clip_to_image(boxes: Floats, features: Features) -> Floats:
    """Clip (n, 4) boxes to the image, and keep the minimum side length that pooling needs."""
    return fit_boxes(boxes, features.width, features.height, _MIN_SIDE)
