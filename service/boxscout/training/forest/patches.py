"""Labelled windows for one tree of the forest."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from boxscout_core.arrays import Pixels
from boxscout_core.edges.channels import (
    FEATURE_COUNT,
    LABEL_SIDE,
    LOOKUP_FEATURE_COUNT,
    compute_channels,
    get_feature_offsets,
)
from boxscout_core.edges.forest import find_region_borders

_FEATURES_PER_TREE = 1024
_NEAR_BOUNDARY_FRACTION = 0.55


@dataclass(frozen=True)
class Patches:
    """Windows, with some of their features and their segmentations."""

    features: NDArray[np.intp]
    values: Pixels  # (windows, features): value plus bias, clipped to uint8
    labels: Pixels  # (windows, 256)

    @property
    def biases(self) -> NDArray[np.int16]:
        return _get_biases(self.features)


def sample_patches(
    images: Sequence[tuple[Pixels, NDArray[np.uint16]]], count: int, rng: np.random.Generator
) -> Patches:
    """Sample about ``count`` windows from images and their annotators' segmentations."""
    features = np.sort(rng.choice(FEATURE_COUNT, _FEATURES_PER_TREE, replace=False))
    values, labels = [], []
    for pixels, segmentations in images:
        # Augment with a 90° rotation and a mirror, which differ for each tree.
        rotation_count, step = rng.choice([0, 0, 1, 3]), rng.choice([-1, 1])
        pixels = np.ascontiguousarray(np.rot90(pixels, rotation_count)[:, ::step])
        planes = compute_channels(pixels)
        first, second = get_feature_offsets(planes.shape)[features].T
        for regions in np.rot90(segmentations, rotation_count, (1, 2))[..., ::step]:
            ys, xs = _sample_centres(regions, -(-count // (len(images) * len(segmentations))), rng)
            starts = (ys * planes.shape[2] + xs)[:, None]
            value = (
                planes.take(starts + first) + _get_biases(features) - planes.take(starts + second)
            )
            values.append(value.clip(0, 255).astype(np.uint8))
            windows = sliding_window_view(regions, (LABEL_SIDE, LABEL_SIDE))
            labels.append(
                windows[2 * ys - LABEL_SIDE // 2, 2 * xs - LABEL_SIDE // 2].astype(np.uint8)
            )
    return Patches(
        features, np.concatenate(values), np.concatenate(labels).reshape(-1, LABEL_SIDE**2)
    )


def _get_biases(features: NDArray[np.intp]) -> NDArray[np.int16]:
    return np.where(features < LOOKUP_FEATURE_COUNT, 0, 128).astype(np.int16)


def _sample_centres(
    regions: NDArray[np.uint16], count: int, rng: np.random.Generator
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Sample window centres as (rows, columns) of cells: some near a boundary, the rest not."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (LABEL_SIDE - 1, LABEL_SIDE - 1))
    near_boundary = cv2.dilate(np.ascontiguousarray(find_region_borders(regions), np.uint8), disc)
    margin = LABEL_SIDE // 2
    near_boundary = near_boundary[margin:-margin:2, margin:-margin:2]
    selected = []
    for is_near, fraction in ((1, _NEAR_BOUNDARY_FRACTION), (0, 1 - _NEAR_BOUNDARY_FRACTION)):
        cells = np.flatnonzero(near_boundary == is_near)
        selected.append(rng.choice(cells, min(len(cells), round(count * fraction)), replace=False))
    ys, xs = np.divmod(np.sort(np.concatenate(selected)), near_boundary.shape[1])
    return ys + margin // 2, xs + margin // 2
