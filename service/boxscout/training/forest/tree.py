"""Grow one tree of Structured Edges."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from boxscout.training.forest.patches import Patches
from boxscout_core.arrays import Floats, Pixels
from boxscout_core.edges._splits import compare_segment_pairs, find_best_split
from boxscout_core.edges.channels import LABEL_SIDE
from boxscout_core.edges.forest import LEAF_THRESHOLD, NODE

_PIXEL_PAIR_COUNT = 256
_FEATURES_PER_NODE = 192
_MIN_CHILD_SIZE = 8
_MAX_DEPTH = 64
# Enough windows to find the principal component, and few enough to stay in the cache.
_CHUNK_SIZE = 1024
_POWER_ITERATIONS = 4


def grow_tree(patches: Patches, rng: np.random.Generator) -> tuple[NDArray[np.void], Pixels]:
    """The nodes, breadth first, and the segmentation (leaves, 16, 16) of each leaf."""
    nodes, biases = [], patches.biases
    leaves: list[Pixels] = []
    queue = deque([(np.arange(len(patches.labels)), 0)])
    while queue:
        samples, depth = queue.popleft()
        pairs = rng.integers(LABEL_SIDE**2, size=(_PIXEL_PAIR_COUNT, 2), dtype=np.uint8)
        subset = samples if len(samples) <= _CHUNK_SIZE else rng.choice(samples, _CHUNK_SIZE)
        centred = compare_segment_pairs(patches.labels, subset, pairs)
        mean = centred.mean(0)
        centred -= mean
        distances = np.einsum("ij,ij->i", centred, centred)

        feature = -1
        if len(samples) >= 2 * _MIN_CHILD_SIZE and depth < _MAX_DEPTH and distances.any():
            axis = _find_principal_axis(centred, centred[distances.argmax()])
            classes = _project_labels(patches.labels, samples, pairs, axis) > mean @ axis
            indexes = np.sort(rng.choice(len(patches.features), _FEATURES_PER_NODE, replace=False))
            feature, threshold = find_best_split(
                patches.values, samples, classes.view(np.uint8), indexes, _MIN_CHILD_SIZE
            )
        if feature < 0:
            nodes.append((0, LEAF_THRESHOLD, ~len(leaves)))
            leaves.append(_renumber_segments(patches.labels[subset[distances.argmin()]]))
            continue
        first_child = len(nodes) + len(queue) + 1
        nodes.append((patches.features[feature], threshold - biases[feature], first_child))
        is_above = patches.values[samples, feature] > threshold
        queue.extend([(samples[~is_above], depth + 1), (samples[is_above], depth + 1)])
    return np.array(nodes, NODE), np.stack(leaves).reshape(-1, LABEL_SIDE, LABEL_SIDE)


def _find_principal_axis(centred: Floats, axis: Floats) -> Floats:
    for _ in range(_POWER_ITERATIONS):
        axis = (centred @ axis) @ centred
        axis /= np.abs(axis).max()
    return axis


def _project_labels(
    labels: Pixels, samples: NDArray[np.intp], pairs: Pixels, axis: Floats
) -> Floats:
    chunks = (samples[start : start + _CHUNK_SIZE] for start in range(0, len(samples), _CHUNK_SIZE))
    return np.concatenate([compare_segment_pairs(labels, chunk, pairs) @ axis for chunk in chunks])


def _renumber_segments(label: Pixels) -> Pixels:
    """Number segments by first occurrence, so that equal segmentations have equal bytes."""
    _, first_indexes, inverse = np.unique(label, return_index=True, return_inverse=True)
    return first_indexes.argsort().argsort().astype(np.uint8)[inverse]
