import numpy as np
from numpy.typing import NDArray

from boxscout_core.arrays import Floats, Ints

class BoxTree:
    def __init__(self, boxes: Floats, groups: Ints) -> None: ...
    def find_cross_group_maxima(self, keys: NDArray[np.float64], is_weighted: bool) -> Floats: ...
