"""The forest's file: plain arrays in an .npz, with no pickle."""

import io

import numpy as np
from numpy.typing import NDArray

from boxscout_core.arrays import Pixels
from boxscout_core.edges.forest import NODE, Forest
from boxscout_models.store import StoredModel

FOREST_FILE = "forest.npz"


def load_forest(model: StoredModel) -> Forest:
    """Read the forest from a model directory."""
    with np.load(io.BytesIO(model.read(FOREST_FILE)), allow_pickle=False) as arrays:
        nodes = np.rec.fromarrays([arrays[name] for name in NODE.names or ()], NODE)
        return Forest(nodes, arrays["roots"], arrays["segmentations"])


def serialize_forest(
    nodes: NDArray[np.void], roots: NDArray[np.int32], segmentations: Pixels
) -> bytes:
    """The content of ``FOREST_FILE``. One array for each node field compresses better."""
    buffer = io.BytesIO()
    fields = {name: nodes[name] for name in NODE.names or ()}
    np.savez_compressed(
        buffer, allow_pickle=False, roots=roots, segmentations=segmentations, **fields
    )
    return buffer.getvalue()
