"""Chooses the size at which a refiner sees its images, from the sizes of the labelled objects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boxscout.training.refiner.data import TrainingImage
from boxscout_core.arrays import Floats
from boxscout_core.boxes import compute_box_sizes
from boxscout_models.runtime.sessions import SIZE_MULTIPLE

DEFAULT_SIDE = 512
# A server refuses more by default, and beyond it tiles cost less memory.
_MAX_SIDE = 1024
# Three quarters of the objects should span this many pixels at the working size.
_TARGET_PIXELS, _SMALL_QUANTILE = 16, 0.25
_MIN_IMAGE_COUNT, _SAME_SIZE_RATIO = 8, 1.25


class Scale(NamedTuple):
    """A model's defaults for ``max_side`` and ``tile``."""

    side: int
    tile: int | None

    def __str__(self) -> str:
        description = f"shrunk to {self.side} pixels"
        return f"{description} and cut into tiles of {self.tile}" if self.tile else description


def has_constant_magnification(images: Sequence[TrainingImage]) -> bool:
    """Whether objects are about as large in every image, as under a microscope or from above."""
    median_sizes = [np.median(item) for item in map(_compute_relative_sizes, images) if len(item)]
    if len(median_sizes) < _MIN_IMAGE_COUNT:
        return False
    smaller, larger = np.quantile(median_sizes, (0.25, 0.75))
    return bool(larger < _SAME_SIZE_RATIO * smaller)


def choose_scale(images: Sequence[TrainingImage]) -> Scale:
    """The minimum side that resolves small objects, or tiles if it would be too large."""
    relative_sizes = np.concatenate([_compute_relative_sizes(item) for item in images])
    required_side = _TARGET_PIXELS / max(float(np.quantile(relative_sizes, _SMALL_QUANTILE)), 1e-6)
    # Enlarging adds no detail.
    side = min(required_side, float(np.median([max(item.size) for item in images])))
    if side > 1.25 * _MAX_SIDE:
        return Scale(DEFAULT_SIDE, DEFAULT_SIDE)
    rounded = SIZE_MULTIPLE * round(side / SIZE_MULTIPLE)
    return Scale(int(np.clip(rounded, DEFAULT_SIDE, _MAX_SIDE)), None)


def _compute_relative_sizes(image: TrainingImage) -> Floats:
    """The sizes of the highest-weight objects, as fractions of the image's longer side."""
    labels = image.labels
    boxes = labels.boxes[labels.weights >= 0.9 * labels.weights.max(initial=0)]
    return np.asarray(np.sqrt(compute_box_sizes(boxes).prod(1)) / max(image.size))
