"""Cascaded rejection (Yang et al., 2016): cheap classifiers drop candidates before the heads."""

import numpy as np
from numpy.typing import NDArray

from boxscout_core import nms
from boxscout_core.arrays import Floats
from boxscout_models.store.tuning import Stage


def rank_by_margin(stage: Stage, boxes: Floats, margins: Floats) -> NDArray[np.intp]:
    """Indexes, best first, after NMS: neighbouring candidates would regress to the same box."""
    return nms(boxes, margins, stage.nms_iou)


def select_passing(
    stage: Stage, boxes: Floats, margins: Floats, min_count: int = 0
) -> NDArray[np.intp]:
    """Indexes of the candidates with a non-negative margin, or at least the best ``min_count``."""
    ranked = rank_by_margin(stage, boxes, margins)
    return ranked[: max(stage.min_kept, min_count, np.count_nonzero(margins[ranked] >= 0))]
