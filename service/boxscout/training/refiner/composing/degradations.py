"""Simulates other sensors, stains, lenses and encoders."""

import cv2
import numpy as np
from numpy.random import Generator

from boxscout.training.refiner.composing import paints
from boxscout_core.arrays import Pixels


def apply_degradations(pixels: Pixels, rng: Generator) -> Pixels:
    """Randomly mix the channels, and add haze, blur, noise and JPEG artefacts."""
    height, width, _ = pixels.shape
    mixing, offset = np.eye(3), np.zeros(3)
    if (kind := rng.random()) < 0.15:
        mixing = np.full((3, 3), 1 / 3)
    elif kind < 0.3:
        mixing = mixing[rng.permutation(3)]
    if rng.random() < 0.06:
        mixing, offset = -mixing, offset + 255
    if rng.random() < 0.15:  # haze
        clear = rng.uniform(0.35, 0.8)
        mixing, offset = clear * mixing, clear * offset + (1 - clear) * paints.sample_colour(rng)
    degraded = cv2.transform(pixels, np.column_stack([mixing, offset]))
    if rng.random() < 0.25:
        degraded = cv2.GaussianBlur(degraded, (0, 0), paints.sample_scale(rng, 0.5, 1.6))
    if rng.random() < 0.3:
        grain = paints.generate_noise(rng, width, height, 1.3) * paints.sample_scale(rng, 1, 7)
        degraded = cv2.add(degraded, cv2.merge([grain] * 3), dtype=cv2.CV_8U)
    if rng.random() < 0.5:
        quality = int(rng.integers(35, 95))
        _, encoded = cv2.imencode(".jpg", degraded, [cv2.IMWRITE_JPEG_QUALITY, quality])
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return np.asarray(degraded)
