from typing import Any

from numpy.typing import NDArray

from boxscout_core.arrays import Floats, Pixels

def compute_gradients(planes: Pixels, out: Floats) -> None: ...
def bin_orientations(
    gradient: Floats, surround: NDArray[Any], floor: float, gain: float, out: Pixels
) -> None: ...
