"""Stage 3: run the networks that take a whole view, and the edge detector."""

from itertools import product

import numpy as np

from boxscout.pipeline.catalog import Catalog
from boxscout.pipeline.plan import EdgePlan
from boxscout.pipeline.timing import track_stage
from boxscout_core.arrays import Floats, Pixels
from boxscout_models.refiner.refiner import Refiner
from boxscout_models.runtime.sessions import Features, Graph

# The edge network needs 200 bytes per pixel, so a larger image runs in overlapping patches.
_PATCH_SIDE, _PATCH_MARGIN = 1024, 64


def run_backbone(
    pixels: Pixels, catalog: Catalog, refiner: Refiner | None, edges: EdgePlan | None = None
) -> tuple[Features | None, Floats | None]:
    """The refiner's feature maps and the edge strength, each if it is requested.

    The edge strength has shape (height, width), or half of that from a refiner's edge head.
    """
    features = None
    if refiner:
        with_edges = edges is not None and edges.detector == "network"
        graphs = list_graphs(catalog, refiner, with_edges)
        with track_stage("networks"):
            features = catalog.runtime.extract_features(graphs, pixels)
        if with_edges and catalog.uses_edge_head(refiner):
            rows, columns = ((length + 1) // 2 for length in pixels.shape[:2])
            return features, features["edge_strength"][:rows, :columns]
        if with_edges:
            return features, catalog.get_edge_network().get_strength(features)
    return features, detect_edges(pixels, catalog, edges) if edges else None


def list_graphs(catalog: Catalog, refiner: Refiner, with_edges: bool) -> list[Graph]:
    """The chain of whole-image graphs. A trunk that the edge network shares runs once."""
    needs_network = with_edges and not catalog.uses_edge_head(refiner)
    return [*(catalog.get_edge_network().graphs if needs_network else ()), *refiner.graphs]


def detect_edges(pixels: Pixels, catalog: Catalog, edges: EdgePlan) -> Floats:
    """The (height, width) edge strength from 0 to 1, before thinning."""
    if edges.detector == "forest":
        with track_stage("edges"):
            return catalog.get_forest().detect_edges(pixels, edges.sharpen, edges.multiscale)
    network, strength = catalog.get_edge_network(), np.empty(pixels.shape[:2], np.float32)
    for rows, columns in product(*map(_split_into_patches, strength.shape)):
        source, valid, destination = zip(rows, columns, strict=True)
        with track_stage("networks"):
            patch = network.get_strength(
                catalog.runtime.extract_features(network.graphs, pixels[source])
            )
        strength[destination] = patch[valid]
    return strength


def _split_into_patches(length: int) -> list[tuple[slice, slice, slice]]:
    """Along one axis: each patch's input range, its valid range, and that range in the output."""
    if length <= _PATCH_SIDE:
        return [(slice(None),) * 3]
    step, patches = _PATCH_SIDE - 2 * _PATCH_MARGIN, []
    for start in range(0, length, step):
        margin = min(start, _PATCH_MARGIN)
        source = slice(start - margin, start + step + _PATCH_MARGIN)
        patches.append((source, slice(margin, margin + step), slice(start, start + step)))
    return patches
