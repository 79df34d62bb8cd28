"""Geometric and colour augmentation."""

import cv2
import numpy as np
from numpy.typing import NDArray


def warp_image(
    image: NDArray[np.uint8], transform: NDArray[np.float64], size: tuple[int, int]
) -> NDArray[np.uint8]:
    """Apply an affine map of pixel centres; the border repeats, as it does when serving."""
    return np.asarray(cv2.warpAffine(image, transform, size, borderMode=cv2.BORDER_REPLICATE))


def jitter_colours(image: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Vary saturation, contrast, brightness and white balance."""
    saturation = 0.0 if rng.random() < 0.03 else rng.uniform(0.7, 1.3)
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    mixing *= rng.uniform(0.75, 1.2) * rng.uniform(0.94, 1.06, (3, 1))
    offset = np.full((3, 1), rng.uniform(-15, 20))
    return np.asarray(cv2.transform(image, np.hstack([mixing, offset])))
