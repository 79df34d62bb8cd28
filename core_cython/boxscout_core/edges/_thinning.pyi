from typing import Any

from numpy.typing import NDArray

from boxscout_core.arrays import Floats

def suppress_non_maxima(
    strength: NDArray[Any],
    smoothed: NDArray[Any],
    floor: float,
    magnitude: Floats,
    orientation: Floats,
) -> None: ...
