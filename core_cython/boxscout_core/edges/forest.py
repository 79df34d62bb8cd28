"""Structured Edges (Dollár and Zitnick, PAMI 2015): inference."""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxscout_core.arrays import Floats, Ints, Pixels, as_pixels, check_range
from boxscout_core.edges import _forest
from boxscout_core.edges.channels import (
    FEATURE_COUNT,
    LABEL_SIDE,
    PATCH_SIDE,
    compute_channels,
    get_feature_offsets,
)

# A window goes to `child`, or to the node after it if the feature is above the threshold. A leaf
# has the largest threshold, and the complement of its patch's index as `child`.
NODE = np.dtype([("feature", np.uint16), ("threshold", np.int16), ("child", np.int32)])
LEAF_THRESHOLD = np.iinfo(np.int16).max

_PATCH_BLOCK_SIZE = 1024
_SCALES = (0.5, 1.0, 2.0)
_WINDOWS_PER_PIXEL = (LABEL_SIDE // 2) ** 2
# By sharpening radius: votes scatter less when they are sharpened.
_GAINS = (3.6, 3.0, 2.7)


def find_region_borders(regions: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Mark the pixels whose right or lower neighbour lies in another region, as BSDS500 does."""
    # As one long row: NumPy is many times slower on rows as short as a patch's.
    row, width = regions.ravel(), regions.shape[-1]
    right, below = np.empty(regions.shape, np.bool_), np.empty(regions.shape, np.bool_)
    np.not_equal(row[1:], row[:-1], out=right.ravel()[:-1])
    np.not_equal(row[width:], row[:-width], out=below.ravel()[:-width])
    right[..., -1] = below[..., -1, :] = False
    right |= below
    return right


def _list_border_pixels(patches: Pixels) -> tuple[Pixels, Ints]:
    """Return the concatenated border pixel indexes of all patches, and each patch's offset."""
    pixels, counts = [], [np.zeros(1, np.intp)]
    for start in range(0, len(patches), _PATCH_BLOCK_SIZE):
        block = patches[start : start + _PATCH_BLOCK_SIZE]
        indexes = np.flatnonzero(find_region_borders(block))
        pixels.append(indexes.astype(np.uint8))  # A patch has 256 pixels, so this wraps at each.
        counts.append(np.diff(np.searchsorted(indexes, np.arange(len(block) + 1) * LABEL_SIDE**2)))
    return np.concatenate(pixels), np.concatenate(counts).cumsum(dtype=np.int32)


class Forest:
    """Trees that map a 32 x 32 window to a 16 x 16 segmentation.

    Parameters
    ----------
    nodes : array of ``NODE``
        All the trees; children come after their parent.
    roots : array of int
        Each tree's first node. A window uses every second tree, so their number is even.
    segmentations : (patches, 16, 16) uint8 array
        What the leaves predict.
    """

    def __init__(self, nodes: NDArray[np.void], roots: ArrayLike, segmentations: Pixels) -> None:
        self._nodes = np.array(nodes, NODE)
        self._roots = np.ascontiguousarray(roots, np.int32)
        self._segmentations = np.ascontiguousarray(segmentations, np.uint8)
        self._validate_indexes()
        self._patch_of_node = ~self._nodes["child"]
        leaves = np.flatnonzero(self._patch_of_node >= 0)
        self._nodes["child"][leaves] = leaves
        self._border_pixels, self._border_starts = _list_border_pixels(self._segmentations)

    def detect_edges(self, image: ArrayLike, sharpen: int = 0, multiscale: bool = False) -> Floats:
        """Soft edge strength (height, width) of an RGB uint8 image, for ``thin_edges``.

        ``sharpen`` is how many pixels, up to 2, a boundary may move to fit the colours.
        ``multiscale`` averages the maps at half, full and double size.
        """
        pixels = as_pixels(image)
        check_range("sharpen", sharpen, 0, len(_GAINS) - 1)
        if not multiscale:
            return self._detect_at_scale(pixels, sharpen)
        size = pixels.shape[1::-1]
        total = np.zeros(pixels.shape[:2], np.float32)
        for scale in _SCALES:
            scaled = cv2.resize(pixels, [max(1, round(side * scale)) for side in size])
            total += cv2.resize(self._detect_at_scale(np.asarray(scaled), sharpen), size)
        total /= len(_SCALES)
        return total

    def _detect_at_scale(self, pixels: Pixels, sharpen: int) -> Floats:
        planes = compute_channels(pixels)
        rows, columns = (side - PATCH_SIDE + 1 for side in planes.shape[1:])
        leaves = np.empty((len(self._roots) // 2, rows, columns), np.int32)
        _forest.find_leaves(
            self._nodes, self._roots, planes, get_feature_offsets(planes.shape), leaves
        )
        patches = self._patch_of_node.take(leaves)

        margin, (height, width, _) = LABEL_SIDE // 2, pixels.shape
        votes = np.zeros((height + LABEL_SIDE + 1, width + LABEL_SIDE + 1), np.uint16)
        if sharpen:
            colours = cv2.copyMakeBorder(
                cv2.GaussianBlur(pixels, (3, 3), 0), *(margin, margin + 1) * 2, cv2.BORDER_REFLECT
            )
            _forest.add_sharpened_borders(
                patches, self._border_starts, self._segmentations, colours, sharpen, votes
            )
        else:
            _forest.add_borders(patches, self._border_starts, self._border_pixels, votes)
        gain = np.float32(_GAINS[sharpen] / (_WINDOWS_PER_PIXEL * len(patches)))
        strength = votes[margin : margin + height, margin : margin + width] * gain
        return np.asarray(cv2.GaussianBlur(strength, (5, 5), 0))

    def _validate_indexes(self) -> None:
        """The kernels follow these indexes unchecked."""
        nodes, child = self._nodes, self._nodes["child"]
        has_valid_child = (child > np.arange(len(nodes))) & (child < len(nodes) - 1)
        is_leaf = (child < 0) & (~child < len(self._segmentations))
        if not (
            (has_valid_child | is_leaf & (nodes["threshold"] == LEAF_THRESHOLD)).all()
            and (nodes["feature"] < FEATURE_COUNT).all()
            and self._segmentations.shape[1:] == (LABEL_SIDE, LABEL_SIDE)
            and len(self._roots) in range(2, 1000, 2)
            and ((self._roots >= 0) & (self._roots < len(nodes))).all()
        ):
            raise ValueError("the arrays do not describe a forest")
