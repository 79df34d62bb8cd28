"""The container for boxes inside the pipeline."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxscout_core.arrays import Floats


class RankedBoxes(NamedTuple):
    """(n, 4) boxes in pixels, their (n,) scores and, from a refiner, (n,) predicted IoUs."""

    boxes: Floats
    scores: Floats
    ious: Floats | None = None

    @classmethod
    def make_empty(cls) -> RankedBoxes:
        return cls(np.empty((0, 4), np.float32), np.empty(0, np.float32))

    @classmethod
    def concatenate(cls, parts: Sequence[RankedBoxes]) -> RankedBoxes:
        boxes, scores, ious = zip(*parts, strict=True)
        joined_ious = None if ious[0] is None else np.concatenate(ious)
        return cls(np.concatenate(boxes), np.concatenate(scores), joined_ious)

    def take(self, indexes: NDArray[np.intp] | slice) -> RankedBoxes:
        ious = None if self.ious is None else self.ious[indexes]
        return RankedBoxes(self.boxes[indexes], self.scores[indexes], ious)
