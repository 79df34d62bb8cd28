"""Edge Boxes: a box is likely to hold an object when many contours lie wholly inside it."""

import numpy as np
from numpy.typing import ArrayLike

from boxscout_core.arrays import Floats, Ints, as_map, check_range
from boxscout_core.boxes import nms
from boxscout_core.edgeboxes._groups import EdgeGroups
from boxscout_core.edgeboxes._scoring import BoxScorer
from boxscout_core.edgeboxes._search import search_windows

# Each (alpha, beta) is tuned for the IoU in its name.
PRESETS = {"70": (0.65, 0.75), "50": (0.65, 0.55), "90": (0.85, 0.95)}

# The lowest and the highest value of each parameter.
LIMITS = {
    "max_boxes": (1, 100_000),
    "alpha": (0.3, 0.9),
    "beta": (0.0, 1.0),
    "eta": (0.5, 1.0),
    "gamma": (1.0, 10.0),
    "kappa": (1.0, 2.0),
    "min_magnitude": (0.0, 1.0),
    "min_area": (64, 10**8),
    "max_aspect_ratio": (1.0, 10.0),
}

_PIXELS_PER_EDGE, _MIN_EDGE_BUDGET = 6, 30_000


def edge_boxes(
    magnitude: ArrayLike,
    orientation: ArrayLike,
    max_boxes: int = 1000,
    *,
    alpha: float = PRESETS["70"][0],
    beta: float = PRESETS["70"][1],
    eta: float = 1.0,
    gamma: float = 2.0,
    kappa: float = 1.5,
    min_magnitude: float = 0.1,
    min_area: float = 1000,
    max_aspect_ratio: float = 3.0,
) -> tuple[Floats, Floats]:
    """Ranked boxes from an edge map, by Edge Boxes (Zitnick and Dollár, ECCV 2014).

    Parameters
    ----------
    magnitude, orientation : (height, width) arrays
        Thinned edge strength from 0 to 1, and the angle of the normal: see ``thin_edges``.
    max_boxes
        The maximum number of boxes.
    alpha
        The IoU of neighbouring windows.
    beta, eta
        The NMS threshold, and its factor after each kept box (adaptive NMS).
    gamma
        The exponent of the affinity between edge groups; higher values end contours sooner.
    kappa
        The exponent of the perimeter that divides the score.
    min_magnitude
        Weaker edges are ignored. So are all but the strongest sixth of a large, denser map.
    min_area, max_aspect_ratio
        Limits on the windows that the search starts from. Refined boxes may exceed them.

    Returns
    -------
    boxes : (n, 4) float32 array
        ``x1, y1, x2, y2``, best first.
    scores : (n,) float32 array
        The contour scores, capped at 1.

    Examples
    --------
    >>> magnitude, orientation = np.zeros((2, 100, 120), np.float32)
    >>> magnitude[[20, 69], 30:90] = magnitude[20:70, [30, 89]] = 1
    >>> orientation[[20, 69], 30:90] = np.pi / 2
    >>> edge_boxes(magnitude, orientation)[0][0].tolist()
    [30.0, 20.0, 90.0, 70.0]
    """
    parameters = locals()
    for name, (low, high) in LIMITS.items():
        check_range(name, parameters[name], low, high)
    magnitude, orientation = as_map(magnitude, "magnitude"), as_map(orientation, "orientation")
    if magnitude.shape != orientation.shape:
        raise ValueError(
            f"magnitude {magnitude.shape} and orientation {orientation.shape} differ in shape"
        )
    edges = EdgeGroups(
        magnitude, orientation, _compute_magnitude_threshold(magnitude, min_magnitude)
    )
    scorer = BoxScorer(edges, gamma, kappa)
    windows = _compute_window_count(max_boxes, alpha, beta * eta ** (max_boxes / 3))
    boxes = search_windows(edges, scorer, alpha, min_area, max_aspect_ratio, windows)
    scores = scorer.score_boxes(boxes)
    order = _sort_positive_scores(scores)
    kept = order[nms(boxes.take(order, 0), scores[order], beta, decay=eta, limit=max_boxes)]
    return boxes[kept], scores[kept].clip(max=1)


def _sort_positive_scores(scores: Floats) -> Ints:
    """Return their indexes, highest score first and stable.

    Positive floats sort like their bits, and NumPy sorts integers far faster than it argsorts.
    """
    indexes = np.flatnonzero(scores > 0)
    keys = -scores[indexes].view(np.int32).astype(np.int64) << 32 | indexes
    return np.sort(keys).astype(np.int32)


def _compute_magnitude_threshold(magnitude: Floats, min_magnitude: float) -> float:
    """Raise ``min_magnitude`` until the edge count fits the budget, except for ties."""
    budget = max(_MIN_EDGE_BUDGET, magnitude.size // _PIXELS_PER_EDGE)
    if np.count_nonzero(magnitude > min_magnitude) <= budget:
        return min_magnitude
    return float(np.nextafter(np.partition(magnitude, -budget, None)[-budget], np.float32(0)))


def _compute_window_count(max_boxes: int, alpha: float, beta: float) -> int:
    """A higher ``alpha`` or a lower ``beta`` makes NMS suppress more windows per kept box."""
    per_box = min(max(12 * ((1 - beta) / (1 - alpha)) ** 3, 3), 30)
    return int(per_box * max(max_boxes, 200))
