"""Synthetic images with exact ground truth."""

import cv2
import numpy as np


def draw_disc(seed):
    """Return a noisy (128, 160, 3) image of a disc, its label map, and the disc's box."""
    rng = np.random.default_rng(seed)
    x, y = rng.integers(40, 90, 2).tolist()
    regions = cv2.circle(np.zeros((128, 160), np.uint8), (x, y), 25, 1, -1)
    colours = np.array([rng.integers(0, 90, 3), rng.integers(150, 240, 3)])
    pixels = colours[regions] + rng.integers(0, 15, (128, 160, 3))
    return pixels.astype(np.uint8), regions, (x - 25, y - 25, x + 26, y + 26)


def draw_cells(count, pitch=24, seed=0):
    """Return an image of ``count`` by ``count`` round cells, and their (n, 4) boxes."""
    rng, boxes = np.random.default_rng(seed), []
    pixels = np.full((count * pitch, count * pitch, 3), (226, 214, 205), np.uint8)
    for grid_index in np.ndindex(count, count):
        x, y = (np.multiply(grid_index, pitch) + pitch // 2 + rng.integers(-1, 2, 2)).tolist()
        radius = round(pitch * rng.uniform(0.3, 0.38))
        cv2.circle(pixels, (x, y), radius, rng.normal((170, 90, 120), 10).tolist(), -1)
        boxes.append((x - radius, y - radius, x + radius + 1, y + radius + 1))
    return cv2.GaussianBlur(pixels, (0, 0), 0.7), np.array(boxes, np.float32)
