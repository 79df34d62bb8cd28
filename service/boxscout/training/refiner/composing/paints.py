"""Random colours, shadings and patterns, as float RGB from 0 to 255."""

import string

import cv2
import numpy as np
from numpy.random import Generator

from boxscout_core.arrays import Floats, Pixels

_FONTS = (0, 2, 3, 4, 6, 7)  # OpenCV's Hershey faces


def sample_scale(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def sample_colour(rng: Generator) -> Floats:
    """Mostly unsaturated, and often nearly white or black, as in photographs."""
    if rng.random() < 0.12:
        return np.full(3, rng.choice([0, 20, 235, 255]), np.float32)
    tinted = rng.uniform(10, 245) + rng.normal(size=3) * sample_scale(rng, 8, 110)
    return np.asarray(tinted.clip(0, 255), np.float32)


def generate_noise(rng: Generator, width: int, height: int, cell_size: float) -> Floats:
    """Smooth noise (height, width) of unit variance, with features of ``cell_size`` pixels."""
    coarse = rng.standard_normal(
        (int(height / cell_size) + 2, int(width / cell_size) + 2), np.float32
    )
    return np.asarray(cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC))


def generate_shading(rng: Generator, width: int, height: int, base: Floats) -> Floats:
    """A surface of one colour: flat, unevenly lit or mottled."""
    light = np.zeros((height, width), np.float32)
    for _ in range(rng.integers(4)):
        cell_size = sample_scale(rng, 1.2, max(width, height))
        light += generate_noise(rng, width, height, cell_size) * sample_scale(
            rng, 1.5, 6 + 3 * cell_size**0.35
        )
    return np.asarray(cv2.merge([light + channel for channel in base.tolist()]))


def generate_pattern(rng: Generator, width: int, height: int) -> Floats:
    """Stripes, a grid or grain: a periodic background without objects."""
    period, (first, second) = sample_scale(rng, 4, 90), (sample_colour(rng), sample_colour(rng))
    angle = 0 if rng.random() < 0.4 else rng.uniform(0, np.pi)
    xs, ys = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]
    bend = generate_noise(rng, width, height, 120) * np.float32(rng.choice([0, 0, 1, 6]))
    foreground = np.zeros((height, width), np.float32)
    for direction in (angle, angle + np.pi / 2)[: rng.integers(1, 3)]:
        phase = (xs * float(np.cos(direction)) + ys * float(np.sin(direction)) + bend) * (
            2 * np.pi / period
        )
        foreground = np.maximum(
            foreground, ((np.cos(phase) - rng.uniform(0, 0.97)) * period / 3).clip(0, 1)
        )
    strength = (second - first) * rng.uniform(0.08, 0.7)
    pattern: Floats = np.asarray(cv2.merge([foreground * x for x in strength]))
    return generate_shading(rng, width, height, first) + pattern


def draw_text(
    canvas: Pixels, rng: Generator, x: int, y: int, height: float, foreground: list[float]
) -> None:
    """Write a few letters and digits, from ``x`` on the line ``y``."""
    letters = list(rng.choice([string.ascii_uppercase, string.ascii_letters, string.digits]))
    text = "".join(rng.choice(letters, rng.integers(1, 9)))
    thickness = max(1, round(height * rng.uniform(0.06, 0.2)))
    cv2.putText(
        canvas, text, (x, y), rng.choice(_FONTS), height / 24, foreground, thickness, cv2.LINE_AA
    )


def convert_to_pixels(values: Floats) -> Pixels:
    return values.clip(0, 255).astype(np.uint8)
