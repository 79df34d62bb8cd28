"""The channels and features of Structured Edges, shared by training and inference."""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from boxscout_core.arrays import Pixels
from boxscout_core.edges import _channels

CHANNELS = 13
PATCH_SIDE = 16  # cells of 2 x 2 pixels: the 32-pixel window that a tree reads
LABEL_SIDE = 16  # pixels: the segmentation that a leaf predicts, at the window's centre
_GRID = (1, 4, 8, 11, 14)
_ZERO_PLANE = 2 * CHANNELS
_GRADIENT_FLOOR, _GRADIENT_GAIN = 6.0, 64.0


def compute_channels(image: Pixels) -> Pixels:
    """Planes at half resolution: 13 channels, the same 13 blurred, and one of zeros.

    The window centred on pixel ``(2 * x, 2 * y)`` starts at cell ``(x, y)``.
    """
    height, width, _ = image.shape
    padded = cv2.copyMakeBorder(
        cv2.cvtColor(image, cv2.COLOR_RGB2Luv),
        *(PATCH_SIDE, PATCH_SIDE + height % 2, PATCH_SIDE, PATCH_SIDE + width % 2),
        cv2.BORDER_REFLECT,
    )
    full = np.array(cv2.split(padded), np.uint8)
    half = np.stack([_downsample_2x(plane) for plane in full])
    channels = [
        *half,
        *map(_downsample_2x, _compute_gradient_planes(full, 9)),
        *_compute_gradient_planes(half, 5),
    ]
    planes = np.zeros((_ZERO_PLANE + 1, *half.shape[1:]), np.uint8)
    for index, channel in enumerate(channels):
        cv2.GaussianBlur(channel, (3, 3), 0, planes[index])
        cv2.GaussianBlur(channel, (9, 9), 2, planes[CHANNELS + index])
    return planes


def get_feature_offsets(shape: tuple[int, ...]) -> NDArray[np.int32]:
    """Return (FEATURES, 2) flat offsets of each feature's terms from a window's first cell.

    A feature is its first term minus its second: a cell minus zero, or one blurred cell of a
    5 x 5 grid minus another. Stored forests rely on this order.
    """
    offsets: NDArray[np.int32] = _get_feature_cells() @ np.array(
        [shape[1] * shape[2], shape[2], 1], np.int32
    )
    return offsets


FEATURE_COUNT = CHANNELS * (PATCH_SIDE**2 + len(_GRID) ** 2 * (len(_GRID) ** 2 - 1) // 2)
LOOKUP_FEATURE_COUNT = CHANNELS * PATCH_SIDE**2


@cache
def _get_feature_cells() -> NDArray[np.int32]:
    lookups = [(cell, (_ZERO_PLANE, 0, 0)) for cell in np.ndindex(CHANNELS, PATCH_SIDE, PATCH_SIDE)]
    grid = [(y, x) for y in _GRID for x in _GRID]
    differences = [
        ((plane, *first), (plane, *other))
        for plane in range(CHANNELS, 2 * CHANNELS)
        for index, first in enumerate(grid)
        for other in grid[:index]
    ]
    return np.array([*lookups, *differences], np.int32)


def _downsample_2x(plane: Pixels) -> Pixels:
    return np.asarray(cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))


def _compute_gradient_planes(colour: Pixels, surround: int) -> Pixels:
    gradient = np.zeros(colour.shape, np.float32)
    _channels.compute_gradients(colour, gradient)
    planes = np.empty((5, *colour.shape[1:]), np.uint8)
    local_mean = cv2.GaussianBlur(gradient[0], (surround, surround), surround / 4)
    _channels.bin_orientations(gradient, local_mean, _GRADIENT_FLOOR, _GRADIENT_GAIN, planes)
    return planes
