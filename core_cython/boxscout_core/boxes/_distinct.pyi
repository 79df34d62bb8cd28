import numpy as np
from numpy.typing import NDArray

from boxscout_core.arrays import Floats

def select_distinct(
    boxes: Floats, scores: Floats, width: float, height: float, min_score: float
) -> NDArray[np.intp]: ...
