"""Scale-dependent pooling (Yang et al., 2016) in one operation, at the same cost for any box.

The levels are stacked vertically in one map, the atlas, so a box's level only moves the points that
it reads. No shape depends on the boxes' values, which lets a GPU take several images at once.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from boxscout_models.networks.layers import match_device
from boxscout_models.networks.refiner.pooling import MARGIN

STRIDES = (8, 16, 32)
BINS = 7
# Square roots of the areas at which pooling moves to the next level.
_LEVEL_SIDES = (80, 224)


def build_atlas(levels: Sequence[Tensor]) -> Tensor:
    """Maps (batch, channels, height, width) at ``STRIDES``, each followed by a row of zeros."""
    rows = [
        torch.cat([level, *[level * 0] * (stride // STRIDES[0] - 1)], 3)
        for level, stride in zip(levels, STRIDES, strict=True)
    ]
    return torch.cat([functional.pad(row, (0, 0, 0, 1)) for row in rows], 2)


class BinCentres:
    """Where the bins of boxes (batch, boxes, 4) lie in the atlas of images of size ``extent``."""

    def __init__(self, boxes: Tensor, extent: Tensor) -> None:
        self._point_matrix = match_device(_make_bin_matrix(), boxes)
        is_y = self._point_matrix[1] + self._point_matrix[3]
        strides = match_device(torch.tensor(STRIDES), boxes)
        heights = extent[1] / strides
        tops = (heights + 1).cumsum(0) - (heights + 1)

        sizes = boxes[..., 2:] - boxes[..., :2]
        min_areas = match_device(torch.tensor([0, *_LEVEL_SIDES]) ** 2, boxes)
        differences = match_device(torch.eye(3) - torch.eye(3).roll(-1, 1).tril(), boxes)
        level = (sizes[..., :1] * sizes[..., 1:] >= min_areas).to(boxes) @ differences
        self._per_pixel = level @ (1 / strides)[:, None]
        # Clamp a point outside its level to the zero row, so it cannot read the next level.
        last = level @ (heights[:, None] * is_y + extent[0] * (1 - is_y))
        cells = ((boxes - 0.5) * self._per_pixel) @ self._point_matrix
        clamped = cells.clamp(min=-1).minimum(last)
        self._is_unclamped = 1 - (cells - clamped).abs().sign()
        self._cells = clamped + level @ (tops[:, None] * is_y)
        self._size = (heights + 1).sum() * is_y + extent[0] / STRIDES[0] * (1 - is_y)

    def read_features(self, atlas: Tensor) -> Tensor:
        """The features (batch, boxes, bins * bins * channels), interpolated bilinearly."""
        return self._read_cells(atlas, self._cells).flatten(2)

    def compute_gradient(self, atlas: Tensor, upstream: Tensor) -> Tensor:
        """The gradient of ``(read(atlas) * upstream).sum()`` in the boxes."""
        by_axis = []
        for axis in (0, 1):
            along = self._point_matrix[axis] + self._point_matrix[axis + 2]
            before = self._cells + along * (self._cells.floor() - self._cells)
            slope = self._read_cells(atlas, before + along) - self._read_cells(atlas, before)
            by_axis.append((slope * upstream.reshape_as(slope)).sum(3))
        by_point = torch.stack(by_axis, 3).flatten(2) * self._is_unclamped
        return torch.matmul(by_point, self._point_matrix.T) * self._per_pixel

    def _read_cells(self, atlas: Tensor, cells: Tensor) -> Tensor:
        return sample_points(atlas, (2 * cells + 1) / self._size - 1, BINS**2)


def sample_points(maps: Tensor, grid: Tensor, points: int) -> Tensor:
    """Read at each box's x, y, x, y..., from -1 to 1, into (batch, boxes, points, channels)."""
    grid = grid.reshape(grid.shape[0], -1, points, 2)
    return functional.grid_sample(maps, grid, "bilinear", "zeros", False).permute(0, 2, 3, 1)


def _make_bin_matrix() -> Tensor:
    """The matrix that takes a box to the x, y, x, y... of its bins' centres, row by row."""
    fractions = (torch.arange(BINS) + 0.5) / BINS * (1 + 2 * MARGIN) - MARGIN
    ys, xs = torch.meshgrid(fractions, fractions, indexing="ij")
    return make_point_matrix(xs.flatten(), ys.flatten())


def make_point_matrix(xs: Tensor, ys: Tensor) -> Tensor:
    """The matrix that takes a box to the points at these fractions of its width and height."""
    zeros = torch.zeros_like(xs)
    columns = [torch.stack([1 - xs, zeros, xs, zeros]), torch.stack([zeros, 1 - ys, zeros, ys])]
    return torch.stack(columns, 2).flatten(1)
