"""Validation of the kernels' input arrays; the kernels do not validate."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.int32]
Pixels = NDArray[np.uint8]

# Kernels keep coordinates in 16 bits and pixel indexes in 31.
MAX_SIDE = 16384


def as_map(values: ArrayLike, name: str) -> Floats:
    """A contiguous, finite float32 map of shape (height, width)."""
    array = np.asarray(values, np.float32, order="C")
    if array.ndim != 2:
        raise ValueError(f"{name} must have shape (height, width), not {array.shape}")
    _check_sides(array.shape, name)
    return _require_finite(array, name)


def is_pixels(array: NDArray[np.generic]) -> bool:
    """Whether an array is uint8 of shape (height, width, 3)."""
    return array.dtype == np.uint8 and array.ndim == 3 and array.shape[2] == 3


def as_pixels(image: ArrayLike) -> Pixels:
    """A contiguous uint8 image of shape (height, width, 3)."""
    array = np.asarray(image, order="C")
    if not is_pixels(array):
        raise ValueError(
            f"image must be uint8 of shape (height, width, 3), not {array.dtype} {array.shape}"
        )
    _check_sides(array.shape, "image")
    return array


def as_boxes(values: ArrayLike) -> Floats:
    """Contiguous, finite float32 boxes of shape (n, 4)."""
    array = np.asarray(values, np.float32, order="C")
    if array.shape == (0,):
        array = array.reshape(0, 4)
    if array.ndim != 2 or array.shape[1] != 4:
        raise ValueError(f"boxes must have shape (n, 4), not {array.shape}")
    return _require_finite(array, "boxes")


def as_scores(values: ArrayLike, count: int, name: str = "scores") -> Floats:
    """One finite float32 value for each of ``count`` boxes."""
    array = np.asarray(values, np.float32, order="C")
    if array.shape != (count,):
        raise ValueError(f"{name} must have shape ({count},), one per box, not {array.shape}")
    return _require_finite(array, name)


def check_range(name: str, value: float, low: float, high: float) -> None:
    """Raise ValueError if ``value`` is NaN or outside [low, high]."""
    if not low <= value <= high:
        raise ValueError(f"{name} must lie between {low} and {high}, not {value}")


def _check_sides(shape: tuple[int, ...], name: str) -> None:
    if not all(1 <= side <= MAX_SIDE for side in shape[:2]):
        raise ValueError(f"{name} must be 1 to {MAX_SIDE} pixels a side, not {shape[:2]}")


def _require_finite(array: Floats, name: str) -> Floats:
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must not contain NaN or infinity")
    return array
