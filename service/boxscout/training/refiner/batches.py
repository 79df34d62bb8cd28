"""Samples the batches of a run from its images, their tiles and composed scenes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from joblib import cpu_count
from numpy.random import Generator
from numpy.typing import NDArray
from torch.utils.data import DataLoader

from boxscout.errors import InvalidInputError
from boxscout.pipeline.options import NO_REFINER
from boxscout.pipeline.proposer import Proposer
from boxscout.training.refiner.classes import index_classes
from boxscout.training.refiner.composing.composer import Composer
from boxscout.training.refiner.composing.degradations import apply_degradations
from boxscout.training.refiner.context_cache import ContextCache
from boxscout.training.refiner.crops import Crop, CropSampler
from boxscout.training.refiner.data import TrainingData
from boxscout.training.refiner.recipe import Recipe
from boxscout.training.refiner.scale import Scale, has_constant_magnification
from boxscout.training.refiner.scenes import DihedralTransform, Scene, make_empty_boxes
from boxscout.training.refiner.views import View, collate_views, sample_view
from boxscout_core.arrays import Floats
from boxscout_models.networks.refiner.objective import Batch
from boxscout_models.runtime.sessions import SIZE_MULTIPLE, Graph, Runtime
from boxscout_models.store import StoredModel
from boxscout_models.store.manifest import CONTEXT

_MAX_VIEW_SIDE = 512
_IMAGE_ZOOM_RANGE, _COMPOSED_ZOOM_RANGE = (0.82, 1.45), (1.0, 1.2)
# Where objects have one size, that size helps to recognise them, so it must not vary much.
_MAGNIFIED_ZOOM_RANGE = (0.93, 1.08)
# An image's probability grows with the square root of its object count plus this.
_EMPTY_IMAGE_WEIGHT = 0.25
_CACHED_SCENE_COUNT = 300


class BatchSampler:
    """For fine-tuning. A batch is all portrait or all landscape, so little of it is padding.

    The batch of a step depends on ``seed`` and the step alone, whichever process samples it.
    """

    _MIN_WORKER_COUNT = 0

    def __init__(
        self,
        data: TrainingData,
        scale: Scale,
        recipe: Recipe,
        seed: int,
        context: ContextCache | None = None,
    ) -> None:
        self.crops, self._recipe, self._seed = CropSampler(data.images, scale), recipe, seed
        self._context = context
        self.classes, self._class_indexes = index_classes(data.training)
        self._probabilities = compute_image_probabilities(data, dict(recipe.fractions))
        sizes = np.array([image.size for image in data.images])
        self._is_portrait = sizes[:, 1] > sizes[:, 0]
        longer = min(scale.side, _MAX_VIEW_SIDE if np.median(sizes.max(1)) > 256 else 256)
        self._view_sides = [SIZE_MULTIPLE * round(longer * x / SIZE_MULTIPLE) for x in (1, 0.75)]
        self._is_magnified = [
            has_constant_magnification([x for x in data.images if x.dataset_index == index])
            for index in range(len(data.training))
        ]

    def __getitem__(self, step: int) -> Batch:
        rng, batch_size = np.random.default_rng([self._seed, step]), self._recipe.batch_size
        size = self._sample_size(rng)
        composed_count = int(self._recipe.composed * batch_size + rng.random())
        # In random order, since only some positions of a batch train the edge head.
        views = [
            self._sample_composed_view(size, rng) if x else self._sample_image_view(size, rng)
            for x in rng.permutation(batch_size) < composed_count
        ]
        return collate_views(views, self._class_indexes)

    def load_batches(
        self, steps: range, device: torch.device, worker_count: int = 0
    ) -> Iterator[Batch]:
        """The batches of ``steps`` on ``device``. A GPU gets worker processes by default."""
        is_cuda, dataset = device.type == "cuda", self._copy_without_caches()
        default_count = max(1, cpu_count() - 2) if is_cuda else self._MIN_WORKER_COUNT
        loader = DataLoader(
            dataset,
            batch_size=None,
            sampler=steps,
            num_workers=worker_count or default_count,
            pin_memory=is_cuda,
            worker_init_fn=_initialize_worker,
        )
        return (batch.to(device) for batch in loader)

    def _copy_without_caches(self) -> Any:
        """The cached properties hold sessions and closures, which cannot be pickled."""
        other = object.__new__(type(self))
        vars(other).update({k: v for k, v in vars(self).items() if not hasattr(type(self), k)})
        return other

    def _sample_size(self, rng: Generator) -> tuple[int, int]:
        longer, shorter = self._view_sides
        is_portrait = rng.random() < self._probabilities[self._is_portrait].sum()
        return (shorter, longer) if is_portrait else (longer, shorter)

    def _sample_image_view(self, size: tuple[int, int], rng: Generator) -> View:
        weights = self._probabilities * (self._is_portrait == (size[1] > size[0]))
        crop = self.crops.sample_crop(int(rng.choice(len(weights), p=weights / weights.sum())), rng)
        scene = self._load_scene(crop)
        candidates = self._get_candidates(crop) if self._recipe.candidates else make_empty_boxes()
        if not self._is_magnified[self.crops.images[crop.image_index].dataset_index]:
            return self._sample_view(scene, candidates, size, _IMAGE_ZOOM_RANGE, rng)
        transform = _sample_transform(rng)
        candidates = transform.apply_to_boxes(candidates, scene)
        scene = transform.apply_to_scene(scene)
        return self._sample_view(scene, candidates, size, _MAGNIFIED_ZOOM_RANGE, rng)

    def _sample_composed_view(self, size: tuple[int, int], rng: Generator) -> View:
        number = int(rng.integers(max(1, self._recipe.composed_scenes // 2)))
        scene = self._composer.compose_scene(*size, np.random.default_rng([*size, number]))
        return self._sample_view(scene, make_empty_boxes(), size, _COMPOSED_ZOOM_RANGE, rng)

    def _sample_view(
        self,
        scene: Scene,
        candidates: Floats,
        size: tuple[int, int],
        zoom_range: tuple[float, float],
        rng: Generator,
    ) -> View:
        context = self._context.get_map(scene.pixels) if self._context else None
        return sample_view(scene, candidates, context, size, zoom_range, rng)

    @cached_property
    def _composer(self) -> Composer:
        return Composer(self.crops.images, self._probabilities)

    @cached_property
    def _load_scene(self) -> Callable[[Crop], Scene]:
        return lru_cache(_CACHED_SCENE_COUNT)(self.crops.load_scene)

    @cached_property
    def _get_candidates(self) -> Callable[[Crop], Floats]:
        propose = partial(Proposer("cpu", threads=1).propose, refiner=NO_REFINER)

        @cache
        def generate_candidates(crop: Crop) -> Floats:
            pixels = self._load_scene(crop).pixels
            edges = propose(pixels, max_candidates=100)
            regions = propose(pixels, method="selective-search", preset="single")
            return np.vstack([edges.boxes, regions.boxes])

        return generate_candidates


class GeneralBatchSampler(BatchSampler):
    """For a general model: larger views, a wider zoom range and more degradations.

    Images are not grouped by aspect ratio, which would give each data set batch statistics of its
    own.
    """

    _VIEW_SIDE, _ZOOM_RANGE = 512, (0.72, 1.22)
    _TRANSFORM_PROBABILITY, _DEGRADATION_PROBABILITY = 0.15, 0.35

    def _sample_size(self, rng: Generator) -> tuple[int, int]:
        side, difference = self._VIEW_SIDE, 64 * int(rng.integers(2))
        return side + difference, side - difference

    def _sample_image_view(self, size: tuple[int, int], rng: Generator) -> View:
        image = self._composer.sample_image(rng)
        scene = image.load_scene(self.crops.scale.side)
        if self._is_magnified[image.dataset_index] or rng.random() < self._TRANSFORM_PROBABILITY:
            scene = _sample_transform(rng).apply_to_scene(scene)
        if rng.random() < self._DEGRADATION_PROBABILITY:
            scene = replace(scene, pixels=apply_degradations(scene.pixels, rng))
        # The pipeline enlarges a small image too.
        zoom = max(1, _MAX_VIEW_SIDE / scene.size.max())
        zoom_range = zoom * self._ZOOM_RANGE[0], zoom * self._ZOOM_RANGE[1]
        return self._sample_view(scene, make_empty_boxes(), size, zoom_range, rng)


class EncodingBatchSampler(GeneralBatchSampler):
    """Adds the maps of a model's trunk and DINOv2, which ONNX Runtime computes in a worker.

    On a CPU, that is three times as fast as PyTorch.
    """

    _VIEW_SIDE, _MIN_WORKER_COUNT = 384, 1

    def __init__(
        self, data: TrainingData, scale: Scale, recipe: Recipe, seed: int, model_directory: Path
    ) -> None:
        super().__init__(data, scale, recipe, seed)
        self._model_directory = model_directory

    def __getitem__(self, step: int) -> Batch:
        batch, maps = super().__getitem__(step), defaultdict[str, list[torch.Tensor]](list)
        for pixels, graph in product(batch.pixels.numpy(), self._graphs):
            for name, array in graph.run_inference({"pixels": pixels[None]}).items():
                maps[name].append(torch.from_numpy(array).permute(0, 2, 3, 1))
        *trunk_maps, context = (torch.cat(x).permute(0, 3, 1, 2) for x in maps.values())
        return batch._replace(context=context, trunk_maps=trunk_maps)

    @cached_property
    def _graphs(self) -> list[Graph]:
        runtime, model = Runtime("cpu", 1), StoredModel.open(self._model_directory)
        return [runtime.load_graph(model, name) for name in ("trunk.onnx", CONTEXT)]


def check_fractions(data: TrainingData, fractions: Mapping[str, float]) -> None:
    """Fail if ``fractions`` names an unknown data set, or leaves no views for the other sets."""
    names = list(data.image_counts)
    if unknown := fractions.keys() - names:
        raise InvalidInputError(f"--fraction: {min(unknown)!r} is not among {', '.join(names)}")
    if sum(fractions.values()) >= 1 or min(fractions.values(), default=1) <= 0:
        raise InvalidInputError("--fraction: the values must be positive, with a sum under 1")


def compute_image_probabilities(
    data: TrainingData, fractions: Mapping[str, float]
) -> NDArray[np.float64]:
    """How often each image is sampled.

    ``fractions`` fixes the fraction of the views for some data sets, by name. The other sets divide
    the rest by the square roots of their image counts, so a small one is still sampled often.
    """
    check_fractions(data, fractions)
    names = list(data.image_counts)
    indexes = np.array([image.dataset_index for image in data.images])
    is_free = np.array([name not in fractions for name in names])
    free = np.sqrt(np.bincount(indexes, minlength=len(names))) * is_free
    totals = np.array([fractions.get(name, 0) for name in names], float)
    totals += free * (1 - totals.sum()) / max(1, free.sum())
    weights = np.sqrt([image.labels.weights.sum() + _EMPTY_IMAGE_WEIGHT for image in data.images])
    probabilities = totals[indexes] * weights / np.bincount(indexes, weights)[indexes]
    return np.asarray(probabilities / probabilities.sum())


def _sample_transform(rng: Generator) -> DihedralTransform:
    return DihedralTransform(*(rng.random(2) < 0.5).tolist())


def _initialize_worker(worker_index: int) -> None:
    cv2.setNumThreads(0)
