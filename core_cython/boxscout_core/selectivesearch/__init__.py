"""Selective Search: group a segmentation's regions, most similar first; each region gives a box."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxscout_core.arrays import Floats, Ints, Pixels, as_pixels, check_range
from boxscout_core.boxes import nms
from boxscout_core.selectivesearch import _regions, _segmentation
from boxscout_core.selectivesearch._graph import PixelGraph
from boxscout_core.selectivesearch._grouping import Adjacency, merge_regions
from boxscout_core.selectivesearch.colour_spaces import COLOUR_SPACES, compute_smoothed_planes

MIN_SCALE = 0.25

_MAX_K = 1000
_MIN_DOWNSCALED_SIDE = 256
_NMS_BOX_COUNT, _DUPLICATE_IOU = 500, 0.9


@dataclass(frozen=True)
class Strategies:
    """One hierarchy is built for every combination of the three lists.

    Attributes
    ----------
    colour_spaces
        Of ``hsv``, ``lab``, ``rgi``, ``hue``, ``intensity`` and ``rgb``.
    similarities
        Each a sum of C (colour), T (texture), S (size) and F (fill), such as ``"TSF"``.
    ks
        Segmentation thresholds, from 1 to 1000. Each is also the smallest region's size.
    sigma
        Smoothing before segmentation, in pixels.
    diagonals
        Whether diagonal pixels are neighbours, as in the paper. That is slower.
    scale
        From 0.25 to 1. The image is shrunk by this factor first, but not below a longer side of
        256. ``sigma``, the smallest region's size and the boxes stay in the image's own pixels.
    """

    colour_spaces: tuple[str, ...] = ("hsv",)
    similarities: tuple[str, ...] = ("CTSF",)
    ks: tuple[int, ...] = (100,)
    sigma: float = 0.8
    diagonals: bool = False
    scale: float = 1.0

    def __post_init__(self) -> None:
        if not (self.colour_spaces and set(self.colour_spaces) <= set(COLOUR_SPACES)):
            raise ValueError(
                f"colour_spaces must be some of {list(COLOUR_SPACES)}, not {self.colour_spaces!r}"
            )
        if isinstance(self.similarities, str) or not (
            self.similarities
            and all(set() < set(terms) <= set("CTSF") for terms in self.similarities)
        ):
            raise ValueError(
                f"similarities must be a list of sums of C, T, S and F, not {self.similarities!r}"
            )
        if not self.ks:
            raise ValueError("ks must contain at least one threshold")
        for k in self.ks:
            check_range("k", k, 1, _MAX_K)
        check_range("sigma", self.sigma, 0, 10)
        check_range("scale", self.scale, MIN_SCALE, 1)


PRESETS = {
    "fast": Strategies(("hsv", "lab"), ("CTSF", "TSF"), (50, 100), scale=0.6),
    "single": Strategies(scale=0.5),
    "quality": Strategies(
        ("hsv", "lab", "rgi", "hue", "intensity"), ("CTSF", "TSF", "F", "S"), (50, 100, 150, 300)
    ),
}


def selective_search(
    image: ArrayLike, strategies: str | Strategies = "fast", *, seed: int = 0, threads: int = 1
) -> tuple[Floats, Floats]:
    """Ranked boxes by Selective Search (Uijlings et al., IJCV 2013).

    Parameters
    ----------
    image : (height, width, 3) uint8 array
        RGB.
    strategies
        ``single``, ``fast``, ``quality``, or your own :class:`Strategies`.
    seed
        For the random part of the ranking.
    threads
        How many strategies may run at once. The result does not depend on it.

    Returns
    -------
    boxes : (n, 4) float32 array
        Distinct ``x1, y1, x2, y2``, best first. Among the first 500, those with an IoU above
        0.9 with a better box come last.
    scores : (n,) float32 array
        The sorted ``1 / (1 + rank)``; a rank is a hierarchy position times a uniform number.

    Examples
    --------
    >>> image = np.zeros((60, 80, 3), np.uint8)
    >>> image[20:40, 30:60] = 255
    >>> boxes, _ = selective_search(image, Strategies(("rgb",), sigma=0))
    >>> sorted(boxes.tolist())
    [[0.0, 0.0, 80.0, 60.0], [30.0, 20.0, 60.0, 40.0]]
    """
    pixels = as_pixels(image)
    if isinstance(strategies, str):
        if strategies not in PRESETS:
            raise ValueError(f"the preset must be one of {list(PRESETS)}, not {strategies!r}")
        strategies = PRESETS[strategies]
    if threads == 1:
        return _rank_boxes(_build_hierarchies(pixels, strategies, map), seed)
    with ThreadPoolExecutor(threads) as pool:
        return _rank_boxes(_build_hierarchies(pixels, strategies, pool.map), seed)


def _build_hierarchies(
    image: Pixels, strategies: Strategies, map_: Callable[..., Iterable[Any]]
) -> list[Ints]:
    """Return each hierarchy's (n, 4) boxes in the image's pixels, in merge order."""
    size = np.array(image.shape[1::-1])
    scale = min(1, max(strategies.scale, _MIN_DOWNSCALED_SIDE / max(size)))
    downscaled = _downscale_image(image, scale)

    def build_graph(colour_space: str) -> tuple[PixelGraph, Pixels]:
        planes = compute_smoothed_planes(downscaled, colour_space, strategies.sigma * scale)
        return PixelGraph(planes, strategies.diagonals), _regions.compute_sample_bins(planes)

    def group_regions(job: tuple[tuple[PixelGraph, Pixels], int]) -> list[Ints]:
        (graph, bins), k = job
        labels, borders = _segmentation.segment_graph(graph, k, round(k * scale**2))
        count = int(borders.max(initial=0)) + 1
        sizes, boxes = _regions.measure_regions(labels, count)
        histograms = dict(zip("CT", _regions.compute_histograms(labels, count, bins), strict=True))
        adjacency = Adjacency(borders, count)
        return [
            merge_regions(
                sizes,
                boxes,
                [histograms[term] for term in "CT" if term in terms],
                adjacency,
                "S" in terms,
                "F" in terms,
            )[0]
            for terms in strategies.similarities
        ]

    jobs = (
        (graph, k) for graph in map_(build_graph, strategies.colour_spaces) for k in strategies.ks
    )
    hierarchies = [
        boxes for job_hierarchies in map_(group_regions, jobs) for boxes in job_hierarchies
    ]
    return [_upscale_boxes(boxes, size / downscaled.shape[1::-1], size) for boxes in hierarchies]


def _downscale_image(image: Pixels, scale: float) -> Pixels:
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    # Down to a half, interpolation still reads every pixel, and it is much faster.
    method = cv2.INTER_LINEAR if scale >= 0.5 else cv2.INTER_AREA
    return np.asarray(cv2.resize(image, size, interpolation=method))


def _upscale_boxes(boxes: Ints, steps: NDArray[np.float64], size: NDArray[np.intp]) -> Ints:
    """Adds a margin, because mixed pixels on an outline tend to join the background region."""
    margins = np.minimum(steps - 1, steps / 2)
    scaled = boxes * np.tile(steps, 2) + np.concatenate([-margins, margins])
    return np.asarray(np.rint(scaled).clip(0, np.tile(size, 2)), np.int32)


def _rank_boxes(hierarchies: list[Ints], seed: int) -> tuple[Floats, Floats]:
    boxes = np.concatenate(hierarchies)
    positions = np.concatenate([np.arange(len(level), 0, -1) for level in hierarchies])
    ranks = positions * np.random.default_rng(seed).random(len(boxes))
    # Pack each box into a 64-bit key to find duplicates, which keep their smallest rank.
    keys = boxes.astype(np.uint16).view(np.uint64)[:, 0]
    by_key = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[by_key], prepend=np.uint64(0)))
    ranks = np.minimum.reduceat(ranks[by_key], starts)
    order = np.argsort(ranks)
    distinct = boxes[by_key[starts[order]]].astype(np.float32)
    scores = (1 / (1 + ranks[order])).astype(np.float32)
    # All hierarchies end in similar large boxes; move near-duplicates to the end.
    kept = nms(distinct[:_NMS_BOX_COUNT], scores[:_NMS_BOX_COUNT], _DUPLICATE_IOU)
    return np.vstack([distinct[kept], np.delete(distinct, kept, 0)]), scores
