"""Samples the layout, the content and the degradations of a composed scene."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from boxscout.pipeline.images import resize_pixels
from boxscout.training.reading import read_image
from boxscout.training.refiner.composing import paints, sprites
from boxscout.training.refiner.composing.degradations import apply_degradations
from boxscout.training.refiner.composing.pasting import Role, paste_objects
from boxscout.training.refiner.data import TrainingImage
from boxscout.training.refiner.scenes import DihedralTransform, Labels, Scene
from boxscout_core.arrays import Pixels
from boxscout_core.boxes import compute_box_sizes

_KINDS = {
    "mosaic": 0.5,
    "turned": 0.03,
    "main": 0.3,
    "packed": 0.07,
    "diagram": 0.07,
    "empty": 0.03,
}
# Paste onto cluttered images too, or the network would score all objects in clutter low.
_PASTED_CELL_FRACTION, _OVERLAY_FRACTION = 0.12, 0.2
_MIN_CUT_OUT_SIDE, _MIN_CUT_OUT_SCORE = 48, 0.15
_CUT_OUT_FRACTION = 0.55
_TEXTURE_SIDE = 512


class Composer:
    """Makes scenes of any size from the training images. A seed gives one scene."""

    def __init__(self, images: Sequence[TrainingImage], weights: ArrayLike = 1) -> None:
        self._images = images
        self._cumulative_weights = np.broadcast_to(weights, len(images)).cumsum()
        self._outlined = [
            (image.path, item)
            for image in images
            for item in image.objects
            if item.outline
            and (item.score or 0) >= _MIN_CUT_OUT_SCORE
            and compute_box_sizes(np.array(item.box, np.float32)).max() >= _MIN_CUT_OUT_SIDE
        ]
        self._get_cut_out = lru_cache(3000)(self._read_cut_out)

    def compose_scene(self, width: int, height: int, rng: Generator) -> Scene:
        kind = rng.choice(list(_KINDS), p=list(_KINDS.values()))
        if kind == "diagram":
            base_colour = paints.sample_colour(rng)
            plain = Scene(np.full((height, width, 3), base_colour, np.uint8), Labels())
            return paste_objects(
                plain, partial(sprites.draw_flat_shape, rng, base_colour), rng, "diagram"
            )
        if kind == "mosaic":
            scene = self._compose_mosaic(width, height, int(rng.choice([2, 2, 2, 3])), rng)
        elif kind == "turned":
            scene = _transpose_scene(self._sample_crop(height, width, rng), rng)
        else:
            scene = self._sample_background(width, height, rng)
        if kind in ("main", "packed"):
            scene = self._paste_objects(scene, rng, "main" if kind == "main" else "packed")
        elif kind != "empty" and rng.random() < _OVERLAY_FRACTION:
            scene = self._paste_objects(scene, rng, "added")
        return replace(scene, pixels=apply_degradations(scene.pixels, rng))

    def _paste_objects(self, scene: Scene, rng: Generator, role: Role = "main") -> Scene:
        base_colour = np.array(cv2.mean(scene.pixels)[:3], np.float32)
        cut_out_fraction = rng.choice([0, _CUT_OUT_FRACTION, 1], p=(0.33, 0.27, 0.4))
        return paste_objects(
            scene, partial(self._sample_sprite, rng, cut_out_fraction, base_colour), rng, role
        )

    def sample_image(self, rng: Generator) -> TrainingImage:
        cumulative = self._cumulative_weights
        return self._images[int(np.searchsorted(cumulative, rng.random() * cumulative[-1]))]

    def _sample_crop(self, width: int, height: int, rng: Generator, zoom: float = 1.2) -> Scene:
        """A random image, cropped to fill the size."""
        scene = self.sample_image(rng).load_scene(max(32, round(max(width, height) * zoom)))
        size = np.ceil(scene.size * max(1, *((width, height) / scene.size))).astype(int)
        scene = Scene(
            resize_pixels(scene.pixels, *size.tolist()), scene.labels.transform(size / scene.size)
        )
        left, top = rng.integers(size - (width, height) + 1).tolist()
        return scene.crop(left, top, width, height)

    def _compose_mosaic(self, width: int, height: int, count: int, rng: Generator) -> Scene:
        """Downscaled images, labelled at full size, provide small objects."""
        borders = (
            np.linspace(0, 1, count + 1) + np.pad(rng.uniform(-0.2, 0.2, count - 1), 1) / count
        )
        xs, ys = (np.rint(borders * side).astype(int).tolist() for side in (width, height))
        pixels, labels = np.empty((height, width, 3), np.uint8), Labels()
        for row, column in np.ndindex(count, count):
            left, right, top, bottom = xs[column], xs[column + 1], ys[row], ys[row + 1]
            if rng.random() < _PASTED_CELL_FRACTION:
                part = self._paste_objects(
                    self._sample_background(right - left, bottom - top, rng), rng
                )
            elif rng.random() < 0.25:
                part = _transpose_scene(self._sample_crop(bottom - top, right - left, rng), rng)
            else:
                part = self._sample_crop(right - left, bottom - top, rng)
            pixels[top:bottom, left:right] = part.pixels
            labels += part.labels.transform(1, (left, top))
        return Scene(pixels, labels)

    def _sample_background(self, width: int, height: int, rng: Generator) -> Scene:
        kind = rng.choice(4, p=(0.3, 0.12, 0.33, 0.25))
        if kind == 3:
            return self._sample_crop(width, height, rng, rng.uniform(1, 1.8))
        if kind == 2:
            pixels = self._sample_texture(width, height, rng)
        elif kind == 1:
            pixels = paints.convert_to_pixels(paints.generate_pattern(rng, width, height))
        else:
            pixels = paints.convert_to_pixels(
                paints.generate_shading(rng, width, height, paints.sample_colour(rng))
            )
        # A table's edge, a road or a cable crosses the entire image, and is background.
        for _ in range(rng.choice([0, 0, 1, 2, 6])):
            point, rotation = rng.random(2) * (width, height), rng.uniform(0, np.pi)
            offset = (width + height) * np.array([np.cos(rotation), np.sin(rotation)])
            ends = np.rint([point - offset, point + offset]).astype(int).tolist()
            line_colour = (paints.sample_colour(rng) + cv2.mean(pixels)[:3]) / 2
            thickness = round(paints.sample_scale(rng, 1, 120))
            cv2.line(pixels, ends[0], ends[1], line_colour.tolist(), thickness, cv2.LINE_AA)
        return Scene(pixels, Labels())

    def _sample_texture(self, width: int, height: int, rng: Generator) -> Pixels:
        """The sampled patch with the fewest objects, enlarged or repeated to fill the size."""
        scene = self.sample_image(rng).load_scene(_TEXTURE_SIDE)
        size = np.ceil(scene.size * rng.uniform(0.2, 0.55)).astype(int)
        corners = rng.integers(scene.size - size + 1, size=(12, 2))
        patches = [scene.crop(*item.tolist(), *size.tolist()) for item in corners]
        patch = min(patches, key=lambda item: item.labels.weights.sum() + len(item.labels.ignored))
        zoom = paints.sample_scale(rng, 0.8, 5)
        rotation = cv2.getRotationMatrix2D((0, 0), rng.choice([0, rng.uniform(0, 360)]), zoom)
        pixels = patch.pixels
        if patch.labels.weights.sum() > 0.6:  # Its objects must not be trained as background.
            pixels = np.asarray(cv2.GaussianBlur(pixels, (0, 0), max(size) / 10))
        return np.asarray(
            cv2.warpAffine(pixels, rotation, (width, height), None, 1, cv2.BORDER_REFLECT)
        )

    def _sample_sprite(
        self,
        rng: Generator,
        cut_out_fraction: float,
        base_colour: np.typing.NDArray[np.float32],
        side: int,
    ) -> Pixels:
        if self._outlined and rng.random() < cut_out_fraction:
            return self._get_cut_out(int(rng.integers(len(self._outlined))))
        return sprites.draw_shape(
            rng, side, base_colour, lambda x, y: self._sample_crop(x, y, rng).pixels
        )

    def _read_cut_out(self, index: int) -> Pixels:
        path, outlined = self._outlined[index]
        return sprites.extract_cut_out(read_image(path).pixels, outlined)


def _transpose_scene(scene: Scene, rng: Generator) -> Scene:
    return DihedralTransform(transposes=True, flips=rng.random() >= 0.5).apply_to_scene(scene)
