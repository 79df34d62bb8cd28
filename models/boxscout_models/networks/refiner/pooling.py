"""Precise RoI pooling (Jiang et al., 2018) from standard operators.

A bin is the exact mean of the bilinearly interpolated map, which is zero beyond its cells. The
integral separates into ``Wy @ map @ Wx.T``. That costs a pass over the map for each bin, so it
serves where bins are few and wide. Boxes are in cells, whose centres are the integers.
"""

import torch
from torch import Tensor

MARGIN = 0.15  # of the box's extent, on each side


def pool_boxes(maps: Tensor, boxes: Tensor, bins: int, margin: float = MARGIN) -> Tensor:
    """Pool (batch, height, width, channels) into (batch, boxes, bins, bins, channels)."""
    _, height, width, channels = maps.shape
    y_weights = _compute_bin_weights(boxes[..., 1], boxes[..., 3], height, bins, margin)
    x_weights = _compute_bin_weights(boxes[..., 0], boxes[..., 2], width, bins, margin)
    rows = y_weights.flatten(1, 2) @ maps.flatten(2)
    return x_weights[:, :, None] @ rows.reshape(*y_weights.shape[:3], width, channels)


def compute_box_means(maps: Tensor, extent: Tensor, boxes: Tensor) -> Tensor:
    """The mean of (batch, channels, rows, columns) over boxes in an image of size ``extent``."""
    ones = torch.ones_like(maps[0, 0])
    density = torch.stack([ones[0].sum(), ones[:, 0].sum()]) / extent
    cells = boxes * density.repeat(2) - 0.5
    return pool_boxes(maps.permute(0, 2, 3, 1), cells, bins=1, margin=0).flatten(2)


def _compute_bin_weights(
    start: Tensor, end: Tensor, cells: int, bins: int, margin: float
) -> Tensor:
    """The weight (batch, boxes, bins, cells) of each cell in each bin, along one axis."""
    fractions = torch.linspace(-margin, 1 + margin, bins + 1).to(start)[:, None]
    length = (end - start)[..., None, None]
    borders = start[..., None, None] + fractions * length
    offsets = (borders - torch.arange(cells).to(start)).clamp(-1, 1)
    hat_integral = offsets * (1 - 0.5 * offsets.abs())
    return (hat_integral[:, :, 1:] - hat_integral[:, :, :-1]) * (bins / (1 + 2 * margin) / length)
