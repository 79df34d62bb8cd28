"""Stage 5: the cascade (Yang et al., 2016) drops candidates before the costlier heads run."""

import numpy as np

from boxscout.pipeline.timing import track_stage
from boxscout_models.refiner.dense import DenseCandidates
from boxscout_models.refiner.ranked import RankedBoxes
from boxscout_models.refiner.refiner import Refiner
from boxscout_models.refiner.rejection import select_passing


def reject_candidates(
    candidates: RankedBoxes, dense: DenseCandidates, refiner: Refiner
) -> RankedBoxes:
    """The candidates that pass every classifier of the cascade."""
    with track_stage("cascade"):
        evidence, kept = dense.compute_evidence(candidates), np.arange(len(candidates.boxes))
        for stage in refiner.tuning.stages:
            boxes = candidates.boxes[kept]
            margins = refiner.compute_margins(dense.features, stage, boxes, evidence[kept])
            kept = kept[select_passing(stage, boxes, margins, dense.crowd_count)]
        return candidates.take(kept)
