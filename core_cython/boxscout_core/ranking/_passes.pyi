import numpy as np
from numpy.typing import NDArray

from boxscout_core.arrays import Floats

def select_cells(
    cell_boxes: Floats,
    cell_scores: Floats,
    cells: NDArray[np.intp],
    width: float,
    height: float,
    min_side: float,
    nms_iou: float,
    limit: int,
) -> tuple[Floats, Floats]: ...
def compute_scores(
    objectness: Floats, ious: Floats, support: Floats, priors: Floats, prior_weight: float
) -> Floats: ...

class TwoPassRanking:
    def __init__(
        self,
        boxes: Floats,
        objectness: Floats,
        ious: Floats,
        support: Floats,
        priors: Floats,
        prior_weight: float,
    ) -> None: ...
    def select_survivors(
        self,
        original_boxes: Floats,
        nms_iou: float,
        limit: int,
        min_shift: float,
        min_rerun_count: int,
    ) -> Floats: ...
    def rank_survivors(
        self,
        regressed: Floats,
        objectness: Floats,
        ious: Floats,
        regression_weight: float,
        nms_iou: float,
        softness: float,
    ) -> tuple[Floats, Floats, Floats]: ...
