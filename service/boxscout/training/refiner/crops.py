"""The scenes of the training images: each full image, and its tiles."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from boxscout.training.refiner.data import TrainingImage
from boxscout.training.refiner.scale import Scale
from boxscout.training.refiner.scenes import Scene
from boxscout.training.reporting import log_progress

_TILE_PROBABILITY, _AROUND_OBJECT_PROBABILITY = 0.75, 0.8
_CROPS_PER_TILED_IMAGE = 8


class Crop(NamedTuple):
    image_index: int
    corner: tuple[int, int] | None  # of a tile; None for the full image


class CropSampler(NamedTuple):
    """Samples crops of the images, and reads them at the model's scale."""

    images: Sequence[TrainingImage]
    scale: Scale

    def sample_crop(self, image_index: int, rng: Generator) -> Crop:
        """The full image, or a tile that is likely to contain an object."""
        image, tile = self.images[image_index], self.scale.tile
        if tile is None or rng.random() > _TILE_PROBABILITY:
            return Crop(image_index, None)
        size, boxes = np.array(image.size), image.labels.boxes
        centre = size * rng.random(2)
        if len(boxes) and rng.random() < _AROUND_OBJECT_PROBABILITY:
            centre = rng.choice(boxes).reshape(2, 2).mean(0)
        # Tiles lie on a grid, so that their cached candidates and context are reused.
        corner = (np.rint(2 * centre / tile - 1) * tile / 2).clip(0, np.maximum(size - tile, 0))
        return Crop(image_index, (int(corner[0]), int(corner[1])))

    def sample_scenes(
        self, image_indexes: Sequence[int], max_count: int, seed: int, description: str
    ) -> Iterator[tuple[TrainingImage, Scene]]:
        """Up to ``max_count`` scenes of these images, with progress in the log."""
        rng = np.random.default_rng(seed)
        repeat_count = _CROPS_PER_TILED_IMAGE if self.scale.tile else 1
        indexes = rng.permutation(np.repeat(image_indexes, repeat_count))[:max_count].tolist()
        for crop in log_progress(
            dict.fromkeys(self.sample_crop(x, rng) for x in indexes), description
        ):
            yield self.images[crop.image_index], self.load_scene(crop)

    def load_scene(self, crop: Crop) -> Scene:
        image, tile = self.images[crop.image_index], self.scale.tile
        if crop.corner is None or tile is None:
            return image.load_scene(self.scale.side)
        return image.load_scene(None).crop(*crop.corner, tile, tile)
