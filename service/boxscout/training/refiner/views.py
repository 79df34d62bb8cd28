"""Randomly scaled and cropped views of scenes, and their padded batches."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from boxscout.datasets import UNNAMED
from boxscout.training.augmentation import jitter_colours, warp_image
from boxscout.training.refiner.context_cache import ContextMap
from boxscout.training.refiner.scenes import Labels, Scene, transform_boxes
from boxscout_core.arrays import Floats, Pixels
from boxscout_core.boxes import clip_boxes, compute_box_sizes
from boxscout_models.networks.refiner.objective import MIN_BOX_SIDE, Batch
from boxscout_models.networks.refiner.targets import NO_CLASS, Targets

_BOX_COUNT, _JITTERED_COUNT, _CANDIDATE_COUNT = 64, 52, 12
# Memory grows with the largest count in a batch.
_MAX_OBJECT_COUNT, _MAX_IGNORED_COUNT = 1000, 32
_PADDING_BOX, _PADDING_REGION = (0, 0, 16, 16), -100


class View(NamedTuple):
    """One image of a batch."""

    pixels: Pixels
    labels: Labels  # by descending weight, and otherwise in random order
    boxes: Floats  # (_BOX_COUNT, 4), for the heads
    context: Tensor | None  # (height, width, channels), at stride 16


def sample_view(
    scene: Scene,
    candidates: Floats,
    context: ContextMap | None,
    size: tuple[int, int],
    zoom_range: tuple[float, float],
    rng: Generator,
) -> View:
    """Zoom, stretch, mirror and crop to ``size`` (width, height)."""
    stretch = np.exp(rng.uniform(-0.1, 0.1) * np.array([1, -1]))
    scale = np.exp(rng.uniform(*np.log(zoom_range))) * stretch
    margin, boxes = size - scene.size * scale, scene.labels.boxes
    shift = margin * rng.random(2)
    if len(boxes) and rng.random() < 0.5:  # A large scene may be mostly background.
        shift = size * rng.random(2) - rng.choice(boxes).reshape(2, 2).mean(0) * scale
    shift = shift.clip(np.minimum(margin, 0), 0)
    if rng.random() < 0.5:
        shift[0] += scene.size[0] * scale[0]
        scale[0] *= -1
    transform = np.column_stack([np.diag(scale), shift + (scale - 1) / 2])
    labels = scene.labels.transform(scale, shift).clip(*size)
    order = np.lexsort([rng.random(len(labels.weights)), -labels.weights])
    return View(
        jitter_colours(warp_image(scene.pixels, transform, size), rng),
        labels.take(order[:_MAX_OBJECT_COUNT]),
        _sample_boxes(labels, transform_boxes(candidates, scale, shift), size, rng),
        context.sample_view(scale, shift, size) if context else None,
    )


def collate_views(views: Sequence[View], class_indexes: Mapping[str, int]) -> Batch:
    """A name that ``class_indexes`` lacks, as a drawn object's, gets an index after all of its."""
    shape = len(views), max(1, *(len(view.labels.boxes) for view in views))
    boxes, weights = np.full((*shape, 4), _PADDING_BOX, np.float32), np.zeros(shape, np.float32)
    classes, first_local = np.full(shape, NO_CLASS), max(class_indexes.values(), default=0) + 1
    region_count = min(_MAX_IGNORED_COUNT, max(1, *(len(view.labels.ignored) for view in views)))
    ignored = np.full((len(views), region_count, 4), _PADDING_REGION, np.float32)
    for row, (_, labels, _, _) in enumerate(views):
        count = len(labels.boxes)
        boxes[row, :count], weights[row, :count] = labels.boxes, labels.weights
        names, inverse = np.unique(labels.names, return_inverse=True)
        indexes = [
            NO_CLASS if name == UNNAMED else class_indexes.get(name, index)
            for index, name in enumerate(names, first_local)
        ]
        classes[row, :count] = np.array(indexes)[inverse]
        largest = np.argsort(-compute_box_sizes(labels.ignored).prod(1))[:region_count]
        ignored[row, : len(largest)] = labels.ignored[largest]
    is_exhaustive = np.array([[view.labels.is_exhaustive] for view in views])
    contexts = [view.context for view in views if view.context is not None]
    return Batch(
        torch.from_numpy(np.stack([view.pixels for view in views])),
        Targets(*map(torch.from_numpy, (boxes, weights, classes, ignored, is_exhaustive))),
        torch.from_numpy(np.stack([view.boxes for view in views])),
        torch.stack(contexts).permute(0, 3, 1, 2) if contexts else None,
    )


def _sample_boxes(
    labels: Labels, candidates: Floats, size: tuple[int, int], rng: Generator
) -> Floats:
    """Jittered objects and some of the candidates, filled up with random boxes."""
    boxes = np.vstack(
        [_jitter_objects(labels, rng), rng.permutation(candidates)[:_CANDIDATE_COUNT]]
    )
    boxes = clip_boxes(boxes.astype(np.float32), *size)
    boxes = boxes[compute_box_sizes(boxes).min(1) >= MIN_BOX_SIDE]
    corners = np.sort(rng.random((_BOX_COUNT - len(boxes), 2, 2)), 1)
    corners = corners * (np.array(size) - MIN_BOX_SIDE) + [[0], [MIN_BOX_SIDE]]
    return np.vstack([boxes, corners.reshape(-1, 4)], dtype=np.float32)


def _jitter_objects(labels: Labels, rng: Generator) -> Floats:
    """Copies of the objects whose IoU with them spreads about evenly over 0.3 to 1."""
    boxes, weights = labels.boxes, labels.weights.astype(np.float64) ** 3
    if not len(boxes):
        return boxes
    boxes = rng.choice(boxes, min(_JITTERED_COUNT, 20 * len(boxes)), p=weights / weights.sum())
    noise = rng.normal(size=(len(boxes), 4)) * 0.36 * rng.uniform(0.1, 1, (len(boxes), 1)) ** 1.7
    return np.asarray(boxes + noise * np.tile(compute_box_sizes(boxes), 2), np.float32)
