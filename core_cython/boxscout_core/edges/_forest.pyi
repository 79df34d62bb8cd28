from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxscout_core.arrays import Ints, Pixels

def find_leaves(
    nodes: NDArray[np.void], roots: Ints, planes: Pixels, offsets: Ints, leaves: Ints
) -> None: ...
def add_borders(
    patches: Ints, border_starts: Ints, border_pixels: Pixels, votes: NDArray[np.uint16]
) -> None: ...
def add_sharpened_borders(
    patches: Ints,
    border_starts: Ints,
    segmentations: Pixels,
    colours: NDArray[Any],
    radius: int,
    votes: NDArray[np.uint16],
) -> None: ...
