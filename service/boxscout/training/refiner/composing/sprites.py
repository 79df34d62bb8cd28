"""Objects to paste, as RGBA pixels: drawn shapes, and cut-outs along a teacher's outlines."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from boxscout.datasets import LabelledBox
from boxscout.training.refiner.composing.paints import (
    convert_to_pixels,
    draw_text,
    generate_shading,
    sample_colour,
    sample_scale,
)
from boxscout_core.arrays import Floats, Pixels

# Returns a random image patch of the given width and height.
Texture = Callable[[int, int], Pixels]

_SUBPIXEL_BITS = 4


def extract_cut_out(pixels: Pixels, outlined: LabelledBox) -> Pixels:
    """An object cropped from an image at full resolution."""
    mask = np.zeros(pixels.shape[:2], np.uint8)
    _fill_outlines(mask, [np.reshape(item, (-1, 2)) - 0.5 for item in outlined.outline or ()])
    return _trim_sprite(np.dstack([pixels, mask]))


def draw_shape(rng: Generator, side: int, base_colour: Floats, texture: Texture) -> Pixels:
    """A shape of about ``side`` pixels, that contrasts with ``base_colour``."""
    shapes = (
        _draw_oval,
        _draw_blob,
        _draw_rect,
        _draw_polygon,
        _draw_jointed,
        _draw_label,
        _draw_bar,
    )
    shape = shapes[rng.choice(len(shapes), p=(0.18, 0.16, 0.24, 0.07, 0.2, 0.07, 0.08))]
    mask = shape(rng, side)
    fill = _sample_fill(rng, base_colour)
    if rng.random() < 0.2:  # faint, as stained cells and warm bodies are
        fill = (
            base_colour
            + (fill - base_colour) * sample_scale(rng, 8, 40) / np.abs(fill - base_colour).max()
        )
        surface = np.zeros((*mask.shape, 3), np.float32) + fill
        return _trim_sprite(
            np.dstack([convert_to_pixels(_add_relief(rng, surface, mask, 10)), mask])
        )

    height, width = mask.shape
    surface = generate_shading(rng, width, height, fill)
    if shape is not _draw_label and rng.random() < 0.3:
        surface += rng.uniform(0.3, 1) * (texture(width, height) - surface)
    pixels = convert_to_pixels(_add_relief(rng, surface, mask, 55))
    if shape is not _draw_label and side > 24 and rng.random() < 0.55:
        _draw_markings(rng, pixels, mask)
    return _trim_sprite(np.dstack([pixels, mask]))


def draw_flat_shape(rng: Generator, base_colour: Floats, side: int) -> Pixels:
    """A plain shape of one colour, as in a diagram or on a screen."""
    shapes = (_draw_rect, _draw_oval, _draw_polygon, _draw_bar)
    mask = shapes[rng.choice(len(shapes), p=(0.33, 0.17, 0.15, 0.35))](rng, side)
    surface = np.zeros((*mask.shape, 3), np.float32) + _sample_fill(rng, base_colour)
    return _trim_sprite(np.dstack([convert_to_pixels(surface), mask]))


def _sample_fill(rng: Generator, base_colour: Floats) -> Floats:
    fill = sample_colour(rng)
    while np.abs(fill - base_colour).max() < 25:
        fill = sample_colour(rng)
    return fill


def _draw_oval(rng: Generator, side: int) -> Pixels:
    angles = np.linspace(0, 2 * np.pi, 48)
    outline = np.column_stack([np.cos(angles), np.sin(angles) * min(1, rng.uniform(0.35, 1.4))])
    is_ring = rng.random() < 0.15
    return _make_mask([outline, *([outline * rng.uniform(0.3, 0.8)] if is_ring else [])], side)


def _draw_blob(rng: Generator, side: int) -> Pixels:
    angles, orders = np.linspace(0, 2 * np.pi, 72), np.arange(2, 10)[:, None]
    waves = np.cos(orders * angles + rng.uniform(0, 7, orders.shape)) * rng.normal(
        size=orders.shape
    )
    radii = np.exp((waves / orders).sum(0) * rng.uniform(0.05, 0.45))
    squeeze = sample_scale(rng, 0.35, 1)
    return _make_mask(
        [np.column_stack([radii * np.cos(angles), radii * np.sin(angles) * squeeze])], side
    )


def _draw_rect(rng: Generator, side: int) -> Pixels:
    """A rectangle, whose corners may be round."""
    half = np.array([1, sample_scale(rng, 0.3, 1)])
    radius = half[1] * rng.choice([0, rng.uniform(0.05, 0.6)])
    angles = (np.arange(4)[:, None] + np.linspace(0.001, 0.999, 6)).ravel() * np.pi / 2
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    return _make_mask([np.sign(directions) * (half - radius) + radius * directions], side)


def _draw_bar(rng: Generator, side: int) -> Pixels:
    """A rectangle that is 4 to 50 times as long as it is wide."""
    return np.full((max(2, round(side / sample_scale(rng, 4, 50))), side), 255, np.uint8)


def _draw_polygon(rng: Generator, side: int) -> Pixels:
    corners, is_star = rng.integers(3, 9), rng.random() < 0.25
    angles = np.linspace(0, 2 * np.pi, corners * (1 + is_star), endpoint=False)
    radii = np.where(np.arange(len(angles)) % 2 & is_star, rng.uniform(0.4, 0.85), 1)
    return _make_mask([np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])], side)


def _draw_jointed(rng: Generator, side: int) -> Pixels:
    """A shaft with knobs and limbs: one object, although its parts resemble objects."""
    mask, centre_y = np.zeros((2 * side, 2 * side), np.uint8), side
    width = max(2, round(side * sample_scale(rng, 0.04, 0.35)))
    cv2.line(mask, (side // 2, centre_y), (3 * side // 2, centre_y), 255, width, cv2.LINE_AA)
    for _ in range(rng.integers(1, 5)):
        x = round(side * rng.choice([0.5, 1.5, rng.uniform(0.5, 1.5)]))
        radii = np.rint(rng.uniform(0.3, 1.2, 2) * width + rng.random(2) * side / 8).astype(int)
        dx, dy = radii.tolist()
        if (kind := rng.integers(3)) == 0:
            cv2.ellipse(mask, (x, centre_y), (dx, dy), 0, 0, 360, 255, -1, cv2.LINE_AA)
        elif kind == 1:
            cv2.rectangle(mask, (x - dx, centre_y - dy), (x + dx, centre_y + dy), 255, -1)
        else:
            tip = (
                x + round(rng.normal() * side / 5),
                centre_y + round(rng.normal() * side / 4),
            )
            cv2.line(mask, (x, centre_y), tip, 255, max(2, 2 * width // 3), cv2.LINE_AA)
    return _trim_sprite(mask[..., None])[..., 0]


def _draw_label(rng: Generator, side: int) -> Pixels:
    height = max(12, side // 3)
    mask = np.zeros((3 * height, 12 * height), np.uint8)
    draw_text(mask, rng, height // 2, 2 * height, height, [255])
    return _trim_sprite(mask[..., None])[..., 0]


def _add_relief(rng: Generator, surface: Floats, mask: Pixels, strength: float) -> Floats:
    """Give the shape a rim, or the look of a bulge or a dent."""
    if rng.random() < 0.35:
        return surface
    padded = cv2.copyMakeBorder(mask, 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    depth = cv2.distanceTransform((padded > 127).astype(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    inwards = (depth / max(1, depth.max() * sample_scale(rng, 0.08, 1))).clip(0, 1)
    shade = inwards ** rng.uniform(0.7, 4) - rng.choice([0, 1])
    tint = (rng.normal() + 0.3 * rng.normal(size=3)) * strength
    relief = cv2.merge([shade * float(item) for item in tint])
    return np.add(surface, relief, dtype=np.float32)


def _draw_markings(rng: Generator, pixels: Pixels, mask: Pixels) -> None:
    """Print on the shape, or colour a part of it: detail that belongs to the object."""
    height, width = mask.shape
    colour = sample_colour(rng).tolist()
    for _ in range(round(sample_scale(rng, 1, 12))):
        x, y = rng.integers((width, height)).tolist()
        size = min(width, height) * sample_scale(rng, 0.04, 0.22)
        if (kind := rng.integers(5)) < 2:
            draw_text(pixels, rng, x // 2, y, size, colour)
        elif kind < 4:
            cv2.circle(pixels, (x, y), round(size / 2), colour, -1, cv2.LINE_AA)
        else:
            pixels[:, x : x + round(width * rng.uniform(0.03, 0.5))] = sample_colour(rng)


def _make_mask(outlines: list[np.typing.NDArray[np.float64]], side: int) -> Pixels:
    low, high = outlines[0].min(0), outlines[0].max(0)
    scale = side / (high - low).max()
    mask = np.zeros(np.ceil((high - low) * scale + 3).astype(int)[::-1], np.uint8)
    _fill_outlines(mask, [(item - low) * scale + 1 for item in outlines])
    return mask


def _fill_outlines(mask: Pixels, outlines: list[np.typing.NDArray[np.float64]]) -> None:
    points = [np.rint(item * 2**_SUBPIXEL_BITS).astype(np.int32) for item in outlines]
    cv2.fillPoly(mask, points, 255, cv2.LINE_AA, _SUBPIXEL_BITS)


def _trim_sprite(sprite: Pixels) -> Pixels:
    """Without the rows and columns in which the last channel is empty."""
    x, y, width, height = cv2.boundingRect(np.ascontiguousarray(sprite[..., -1]))
    return np.ascontiguousarray(sprite[y : y + max(1, height), x : x + max(1, width)])
