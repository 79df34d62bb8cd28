import numpy as np
from numpy.typing import NDArray

from boxscout_core.arrays import Floats

def all_pairs(boxes: Floats, others: Floats) -> Floats: ...
def keep_distinct(
    boxes: Floats, threshold: float, decay: float, limit: int
) -> NDArray[np.intp]: ...
def iou_guided(
    boxes: Floats, scores: Floats, ious: Floats, merge_iou: float, softness: float, limit: int
) -> NDArray[np.intp]: ...
