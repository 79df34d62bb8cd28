"""Scatters objects over a background, and keeps the exact box of each."""

from collections.abc import Callable
from typing import Literal

import cv2
import numpy as np
from numpy.random import Generator

from boxscout.training.refiner.composing.paints import sample_scale
from boxscout.training.refiner.scenes import Labels, Scene
from boxscout_core.arrays import Floats, Pixels
from boxscout_core.boxes import compute_box_sizes

# From a side in pixels to an RGBA object of about that size or more.
SpriteSource = Callable[[int], Pixels]

# The role of the objects in a scene: its subject, a few extra objects, flat unrotated shapes,
# or a crowd that fills it.
Role = Literal["main", "added", "diagram", "packed"]

# For each role: the objects' minimum and maximum side, and the fraction of the area they may cover.
_ROLES = {
    "main": (8, 420, 1),
    "added": (14, 90, 0.15),
    "diagram": (40, 560, 0.2),
    "packed": (12, 56, 1),
}
_MAX_OBJECTS, _MAX_PACKED = 110, 400
_MAX_OCCLUDED_FRACTION, _MIN_VISIBLE_FRACTION = 0.6, 0.3


def paste_objects(background: Scene, sprites: SpriteSource, rng: Generator, role: Role) -> Scene:
    """One or two groups of similar objects: a few large ones, or many small ones."""
    canvas = _Canvas(background.pixels, rng, is_flat=role == "diagram")
    min_side, max_side, area_fraction = _ROLES[role]
    sides = [
        sample_scale(rng, min_side, max_side)
        for _ in range(1 if role == "packed" else rng.choice([1, 1, 2]))
    ]
    for side in sorted(sides, reverse=True):
        canvas.scatter_sprites(
            sprites, side, area_fraction / len(sides), is_packed=role == "packed"
        )
    boxes = np.array(canvas.boxes, np.float32).reshape(-1, 4)
    background_labels = background.labels
    hidden = _compute_intersections(background_labels.boxes, boxes).sum(1) / compute_box_sizes(
        background_labels.boxes
    ).prod(1)
    added = Labels(boxes, np.ones(len(boxes), np.float32), np.array(canvas.names, np.str_))
    return Scene(canvas.pixels, background_labels.take(hidden < _MAX_OCCLUDED_FRACTION) + added)


class _Canvas:
    def __init__(self, pixels: Pixels, rng: Generator, is_flat: bool) -> None:
        self.pixels, self.boxes, self._rng = pixels.copy(), list[Floats](), rng
        self.names: list[str] = []  # equal for the copies of one sprite
        self._size = np.array(pixels.shape[1::-1])
        # A shadow's offset, as a fraction of its object's length.
        offset = 0 if is_flat else rng.choice([0, 0.05, 0.25], p=(0.55, 0.25, 0.2))
        self._shadow, self._darkness = rng.normal(size=2) * offset, rng.uniform(0.25, 0.6)
        self._opacity = rng.uniform(0.6, 1) if rng.random() < 0.1 else 1
        self._softness = sample_scale(rng, 0.4, 1.6) if rng.random() < 0.4 else 0
        self._max_rotations = [0, 0, 0, 180] if is_flat else [0, 6, 180, 180]
        self._max_overlap = rng.choice([0.02, 0.2, 0.45])

    def scatter_sprites(
        self, sprites: SpriteSource, side: float, area_fraction: float, is_packed: bool
    ) -> None:
        rng = self._rng
        capacity = area_fraction * self._size.prod() / side**2
        count = int(
            np.clip(capacity * sample_scale(rng, 0.04, 2.5), 1, _MAX_OBJECTS * area_fraction)
        )
        count = max(count, int(rng.integers(1, 4)))
        spread = float(rng.choice([0.05, 0.2, 0.45]))
        max_rotation = rng.choice(self._max_rotations)
        kinds = [
            sprites(round(np.clip(1.3 * side, 24, 300)))
            for _ in range(min(count, int(rng.choice([1, 2, 4, 8]))))
        ]
        centres = rng.uniform(0.02, 0.98, (count, 2)) * self._size
        if is_packed:
            centres, spread = self._sample_lattice_positions(side), float(rng.choice([0.03, 0.1]))
        elif side > 150:
            centres += 0.55 * (self._size / 2 - centres)
        elif rng.random() < 0.25:
            centres, spread = self._sample_row_positions(count, side), 0.04
        base_angle, first_name = rng.choice([0, 0, 90]), rng.integers(2**40)
        for centre in centres:
            longer = float(side * np.exp(spread * rng.normal()))
            longer = float(np.clip(longer, 5, 0.97 * self._size.max()))
            angle = base_angle + rng.uniform(-max_rotation, max_rotation)
            kind = rng.integers(len(kinds))
            self._paste_sprite(self._transform_sprite(kinds[kind], longer, angle), longer, centre)
            self.names += [f"sprite {first_name + kind}"] * (len(self.boxes) - len(self.names))

    def _sample_row_positions(self, count: int, side: float) -> np.typing.NDArray[np.float64]:
        """Positions as on a shelf or in a car park."""
        pitch = side * self._rng.uniform(0.75, 1.6, 2)
        columns = max(1, min(int(self._rng.integers(2, 20)), int(self._size[0] / pitch[0])))
        positions = np.column_stack(np.divmod(np.arange(count), columns)[::-1]) * pitch
        return np.asarray(positions + self._rng.random(2) * (self._size - positions.max(0)))

    def _sample_lattice_positions(self, side: float) -> np.typing.NDArray[np.float64]:
        """Positions that fill the image, so dense objects are not learnt as texture."""
        rng = self._rng
        pitch = max(side * rng.uniform(1.05, 1.7), np.sqrt(self._size.prod() / _MAX_PACKED))
        positions = np.indices(np.ceil(self._size / pitch).astype(int)).reshape(2, -1).T + 0.5
        positions[:, 0] += rng.choice([0, 0.5]) * (positions[:, 1] % 2 > 1)
        positions += rng.normal(size=positions.shape) * sample_scale(rng, 0.01, 0.25)
        return np.asarray(pitch * positions[rng.random(len(positions)) < rng.uniform(0.75, 1.2)])

    def _transform_sprite(self, sprite: Pixels, longer: float, angle: float) -> Pixels:
        """Scaled and rotated, with a transparent margin for its shadow."""
        stretch = np.exp(self._rng.normal(size=2) * 0.06) * longer / max(sprite.shape[:2])
        size = np.maximum(2, np.rint(sprite.shape[1::-1] * stretch)).astype(int)
        method = cv2.INTER_AREA if stretch.max() < 0.7 else cv2.INTER_LINEAR
        scaled = cv2.resize(sprite, size.tolist(), interpolation=method)
        rotation = cv2.getRotationMatrix2D(((size - 1) / 2).tolist(), angle, 1)
        margin = 6 + longer * (0.1 + 2 * np.abs(self._shadow))
        extent = np.ceil(np.abs(rotation[:, :2]) @ size + margin).astype(int)
        rotation[:, 2] += (extent - size) / 2
        # The colours extend beyond the outline, so a soft edge does not blend with black.
        colours = cv2.warpAffine(
            scaled[..., :3], rotation, extent.tolist(), borderMode=cv2.BORDER_REPLICATE
        )
        return np.dstack([colours, cv2.warpAffine(scaled[..., 3], rotation, extent.tolist())])

    def _paste_sprite(
        self, sprite: Pixels, longer: float, centre: np.typing.NDArray[np.float64]
    ) -> None:
        extent = np.array(sprite.shape[1::-1])
        alpha = np.asarray(sprite[..., 3] / np.float32(255), np.float32)
        corner = np.rint(centre - extent / 2).astype(int)
        lower, upper = (item.clip(0, self._size) for item in (corner, corner + extent))
        (left, top), (right, bottom) = np.maximum([lower - corner, upper - corner], 0)
        visible = alpha[top:bottom, left:right]
        if visible.max(initial=0) < 0.5 or visible.sum() < _MIN_VISIBLE_FRACTION * alpha.sum():
            return
        box = _compute_alpha_box(visible) + np.tile(lower, 2).astype(np.float32)
        others = np.array(self.boxes, np.float32).reshape(-1, 4)
        smaller = np.minimum(compute_box_sizes(others).prod(1), compute_box_sizes(box).prod())
        if (_compute_intersections(box[None], others)[0] > self._max_overlap * smaller).any():
            return
        self.boxes.append(box)

        target = self.pixels[lower[1] : upper[1], lower[0] : upper[0]]
        if self._shadow.any():
            shadow = _cast_shadow(alpha, self._shadow * longer, 1 + int(longer) // 25)
            light = 1 - self._darkness * shadow[top:bottom, left:right]
            target[:] = cv2.blendLinear(target, np.zeros_like(target), light, 1 - light)
        if self._softness:
            alpha = np.asarray(cv2.GaussianBlur(alpha, (0, 0), self._softness), np.float32)
        cover = alpha[top:bottom, left:right] * self._opacity
        colours = cv2.convertScaleAbs(
            sprite[top:bottom, left:right, :3], alpha=self._rng.uniform(0.9, 1.1)
        )
        target[:] = cv2.blendLinear(colours, target, cover, 1 - cover)


def _cast_shadow(alpha: Floats, offset: np.typing.NDArray[np.float64], blur: int) -> Floats:
    """The shape, swept along ``offset``."""
    for fraction in (0.125, 0.125, 0.25, 0.5):
        step = np.column_stack([np.eye(2), fraction * offset])
        alpha = np.maximum(alpha, cv2.warpAffine(alpha, step, alpha.shape[::-1]))
    return np.asarray(cv2.blur(alpha, (blur, blur)))


def _compute_alpha_box(alpha: np.typing.NDArray[np.floating]) -> Floats:
    """With subpixel precision: an outermost row is weighted by its opacity."""
    lower, upper = [], []
    for cover in (alpha.max(0), alpha.max(1)):
        first, last = np.flatnonzero(cover >= 0.5)[[0, -1]]
        lower.append(first + 1 - cover[: first + 1].sum())
        upper.append(last + cover[last:].sum())
    return np.array(lower + upper, np.float32)


def _compute_intersections(boxes: Floats, others: Floats) -> Floats:
    lower = np.maximum(boxes[:, None, :2], others[:, :2])
    return np.asarray((np.minimum(boxes[:, None, 2:], others[:, 2:]) - lower).clip(min=0).prod(2))
