"""Train the forest of Structured Edges. This needs no PyTorch."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from boxscout.training.forest.patches import sample_patches
from boxscout.training.forest.tree import grow_tree
from boxscout.training.reading import read_image
from boxscout.training.reporting import log_progress
from boxscout.training.runs import Output, Run
from boxscout.training.segmented import SegmentedData
from boxscout_core.arrays import Pixels
from boxscout_models.edges.forest import FOREST_FILE, serialize_forest
from boxscout_models.store import StoredModel, make_seen_images_file

log = logging.getLogger(__name__)

TREES = 8


def train_forest(roots: Sequence[Path], output: Output, patch_count: int, seed: int) -> StoredModel:
    """Train the trees that have no checkpoint in ``output``, and write the model there."""
    data = SegmentedData.read(roots)
    with output:
        run = Run.start(
            output, data.record | {"trees": TREES, "patches_per_tree": patch_count, "seed": seed}
        )
        images = [(read_image(image.path).pixels, image.segmentations) for image in data.images]
        trees = []
        for index in log_progress(range(TREES), "growing trees"):
            checkpoint = run.directory / f"tree{index}.npz"
            if not checkpoint.exists():
                rng = np.random.default_rng([seed, index])
                nodes, leaves = grow_tree(sample_patches(images, patch_count, rng), rng)
                with run.open(checkpoint) as file:
                    np.savez(file, nodes=nodes, leaves=leaves)
                log.info("tree %d of %d: %d leaves", index + 1, TREES, len(leaves))
            with np.load(checkpoint) as saved:
                trees.append((saved["nodes"], saved["leaves"]))
        files = {FOREST_FILE: _merge_trees(trees)} | make_seen_images_file(data.fingerprints)
        with output.stage_model() as directory:
            StoredModel.write(directory, "edge-forest", files, [run.record])
    return StoredModel.open(output.directory)


def _merge_trees(trees: list[tuple[NDArray[np.void], Pixels]]) -> bytes:
    """Serialise the trees as one node array, in which equal leaf segmentations are stored once."""
    leaves = np.concatenate([leaves for _, leaves in trees])
    keys = leaves.reshape(len(leaves), -1).view(f"V{leaves[0].size}")[:, 0]
    _, unique_indexes, patch_indexes = np.unique(keys, return_index=True, return_inverse=True)
    roots = np.cumsum([0] + [len(nodes) for nodes, _ in trees[:-1]], dtype=np.int32)
    for root, (nodes, _) in zip(roots, trees, strict=True):
        nodes["child"][nodes["child"] >= 0] += root
    nodes = np.concatenate([nodes for nodes, _ in trees])
    nodes["child"][nodes["child"] < 0] = ~patch_indexes
    return serialize_forest(nodes, roots, leaves[unique_indexes])
