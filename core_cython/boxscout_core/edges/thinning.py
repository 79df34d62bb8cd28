"""From soft edge strength to one-pixel ridges with normals."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from boxscout_core.arrays import Floats, as_map
from boxscout_core.edges import _thinning

_MARGIN = 2
_NORMAL_SIGMA = 1.4


def thin_edges(strength: ArrayLike, floor: float = 0.02) -> tuple[Floats, Floats]:
    """Estimate the normal at each pixel of an edge map, and thin the map along it.

    Parameters
    ----------
    strength : (height, width) array
        Edge strength from 0 to 1.
    floor
        Values up to this count as 0, and are skipped.

    Returns
    -------
    magnitude, orientation : (height, width) float32 arrays
        The strength on ridges and 0 elsewhere, and there the angle of the normal in [0, pi),
        turning from the x axis (right) towards the y axis (down).

    Examples
    --------
    >>> magnitude, _ = thin_edges(np.tile([0, 0.25, 0.5, 0.25, 0], (5, 1)))
    >>> magnitude[2].tolist()
    [0.0, 0.0, 0.5, 0.0, 0.0]
    """
    strength = as_map(strength, "strength")
    padded = cv2.copyMakeBorder(strength, *(_MARGIN,) * 4, cv2.BORDER_REPLICATE)
    smoothed = cv2.GaussianBlur(padded, (9, 9), _NORMAL_SIGMA, borderType=cv2.BORDER_REPLICATE)
    magnitude, orientation = np.zeros((2, *strength.shape), np.float32)
    _thinning.suppress_non_maxima(padded, smoothed, floor, magnitude, orientation)
    return magnitude, orientation
