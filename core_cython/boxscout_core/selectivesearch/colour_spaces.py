"""The colour spaces of Selective Search, as smoothed planes from 0 to 255."""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from boxscout_core.arrays import Floats, Pixels

_Planes = Sequence[NDArray[Any]]


def _convert_to_hsv(image: Pixels) -> _Planes:
    return cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2HSV))


def _convert_to_intensity(image: Pixels) -> _Planes:
    return [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)]


def _convert_to_rgi(image: Pixels) -> _Planes:
    red, green, blue = (plane.astype(np.float32) for plane in cv2.split(image))
    scale = 255 / np.maximum(red + green + blue, 1)
    return [red * scale, green * scale, *_convert_to_intensity(image)]


COLOUR_SPACES: dict[str, Callable[[Pixels], _Planes]] = {
    "hsv": _convert_to_hsv,
    "lab": lambda image: cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2Lab)),
    "rgi": _convert_to_rgi,
    "hue": lambda image: _convert_to_hsv(image)[:1],
    "intensity": _convert_to_intensity,
    "rgb": cv2.split,
}


def compute_smoothed_planes(image: Pixels, colour_space: str, sigma: float) -> Floats:
    """Shape (1 or 3, height, width)."""
    channels = COLOUR_SPACES[colour_space](image)
    planes = np.empty((len(channels), *image.shape[:2]), np.float32)
    kernel = cv2.getGaussianKernel(2 * round(3 * sigma) + 1, sigma, cv2.CV_32F)
    for channel, plane in zip(channels, planes, strict=True):
        cv2.sepFilter2D(channel, cv2.CV_32F, kernel, kernel, plane, borderType=cv2.BORDER_REFLECT)
    return planes
