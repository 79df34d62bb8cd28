import numpy as np
from numpy.typing import NDArray

from boxscout_core.arrays import Floats, Pixels

def compare_segment_pairs(labels: Pixels, samples: NDArray[np.intp], pairs: Pixels) -> Floats: ...
def find_best_split(
    values: Pixels,
    samples: NDArray[np.intp],
    classes: Pixels,
    features: NDArray[np.intp],
    min_child: int,
) -> tuple[int, int]: ...
