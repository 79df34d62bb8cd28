"""Combine channels that are not colours, such as a microscope's, into one RGB image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxscout.pipeline.images.depth import has_structure, scale_to_uint8
from boxscout_core.arrays import Pixels

# The RGB components of each channel: red, green, blue, then mixtures; or magenta and green.
_COMPONENTS = ((0,), (1,), (2,), (0, 1), (1, 2), (0, 2), (0, 1, 2))
_TWO_CHANNEL_COMPONENTS = ((0, 2), (1,))
# A channel with fewer 8-bit levels than this on the common scale gets a scale of its own.
_MIN_LEVEL_COUNT = 64


def composite_channels(channels: Sequence[NDArray[Any]]) -> Pixels:
    """From arrays of shape (height, width, 1) and any depth, to uint8 (height, width, 3)."""
    scaled = np.split(scale_to_uint8(np.concatenate(channels)), len(channels))
    components = _TWO_CHANNEL_COMPONENTS if len(channels) == 2 else _COMPONENTS
    rgb = np.zeros((*channels[0].shape[:2], 3), np.uint8)
    for index, (channel, pixels) in enumerate(zip(channels, scaled, strict=True)):
        # A channel that holds only noise must stay dark.
        if np.ptp(pixels) < _MIN_LEVEL_COUNT and has_structure(channel):
            pixels = scale_to_uint8(channel)
        for component in components[index % len(components)]:
            np.maximum(rgb[..., component], pixels[..., 0], out=rgb[..., component])
    return rgb
