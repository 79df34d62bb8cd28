"""An image with its objects, and the transforms that move both together."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxscout_core.arrays import Floats, Pixels
from boxscout_core.boxes import clip_boxes, compute_box_sizes

_MIN_SIDE = 3
_MIN_VISIBLE_FRACTION = 0.3


def make_empty_boxes() -> Floats:
    return np.empty((0, 4), np.float32)


@dataclass(frozen=True)
class Labels:
    """An image's objects. Boxes have shape (n, 4), in pixels."""

    boxes: Floats = field(default_factory=make_empty_boxes)
    # 1 for a person's label or a drawn object, less for a teacher's box.
    weights: Floats = field(default_factory=lambda: np.empty(0, np.float32))
    names: NDArray[np.str_] = field(default_factory=lambda: np.empty(0, np.str_))
    # Crowds, and objects that are mostly cut off.
    ignored: Floats = field(default_factory=make_empty_boxes)
    is_exhaustive: bool = True  # whether every object of the labelled classes has weight 1

    def __add__(self, other: Labels) -> Labels:
        return Labels(
            np.vstack([self.boxes, other.boxes]),
            np.hstack([self.weights, other.weights]),
            np.hstack([self.names, other.names]),
            np.vstack([self.ignored, other.ignored]),
            self.is_exhaustive and other.is_exhaustive,
        )

    def take(self, selection: NDArray[np.bool_ | np.intp]) -> Labels:
        boxes, weights = self.boxes[selection], self.weights[selection]
        return replace(self, boxes=boxes, weights=weights, names=self.names[selection])

    def transform(self, scale: ArrayLike, shift: ArrayLike = 0) -> Labels:
        """Map x to ``x * scale + shift``; a negative scale mirrors."""
        boxes, ignored = (transform_boxes(x, scale, shift) for x in (self.boxes, self.ignored))
        return replace(self, boxes=boxes, ignored=ignored)

    def clip(self, width: int, height: int) -> Labels:
        """The objects that are still visible in an image of this size."""
        visible = clip_boxes(self.boxes, width, height)
        sizes = compute_box_sizes(visible)
        is_usable = sizes.min(1) >= _MIN_SIDE
        is_usable &= sizes.prod(1) >= _MIN_VISIBLE_FRACTION * compute_box_sizes(self.boxes).prod(1)
        ignored = np.vstack([self.ignored, visible[~is_usable & (self.weights == 1)]])
        ignored = clip_boxes(ignored, width, height)
        ignored = ignored[compute_box_sizes(ignored).min(1) > 0]
        return replace(self, boxes=visible, ignored=ignored).take(is_usable)


@dataclass(frozen=True)
class Scene:
    """Pixels at the scale at which a refiner would see them."""

    pixels: Pixels
    labels: Labels

    @property
    def size(self) -> NDArray[np.intp]:
        """The width and the height."""
        return np.array(self.pixels.shape[1::-1])

    def crop(self, left: int, top: int, width: int, height: int) -> Scene:
        pixels = np.ascontiguousarray(self.pixels[top : top + height, left : left + width])
        return Scene(pixels, self.labels.transform(1, (-left, -top)).clip(*pixels.shape[1::-1]))


class DihedralTransform(NamedTuple):
    """An optional transposition and then an optional vertical flip."""

    transposes: bool
    flips: bool

    def apply_to_scene(self, scene: Scene) -> Scene:
        pixels, labels = (
            cv2.transpose(scene.pixels) if self.transposes else scene.pixels,
            scene.labels,
        )
        boxes, ignored = (self.apply_to_boxes(x, scene) for x in (labels.boxes, labels.ignored))
        labels = replace(labels, boxes=boxes, ignored=ignored)
        return Scene(np.asarray(cv2.flip(pixels, 0) if self.flips else pixels), labels)

    def apply_to_boxes(self, boxes: Floats, scene: Scene) -> Floats:
        """``boxes`` lie in ``scene``, which has not been transformed."""
        height = scene.size[0 if self.transposes else 1]
        boxes = boxes[:, [1, 0, 3, 2]] if self.transposes else boxes
        return transform_boxes(boxes, (1, -1 if self.flips else 1), (0, height * self.flips))


def transform_boxes(boxes: Floats, scale: Any, shift: Any) -> Floats:
    corners = np.sort(np.add(np.multiply(boxes.reshape(-1, 2, 2), scale), shift), axis=1)
    return np.array(corners.reshape(-1, 4), np.float32)
