"""The dense head: the candidate box that each cell of each level predicts."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from boxscout_models.networks.refiner.sampling import STRIDES
from boxscout_models.networks.refiner.sides import FINE_STRIDE

CELL_STRIDES = (FINE_STRIDE, *STRIDES)


class Cells(NamedTuple):
    """One prediction for each cell, level by level and row by row."""

    centres: Tensor  # (cells, 2), in pixels
    boxes: Tensor  # (batch, cells, 4)
    objectness: Tensor  # logits (batch, cells): a human-labelled object
    any_objectness: Tensor  # logits: a human-labelled or teacher-labelled object
    quality: Tensor  # logits of the box's IoU, learnt on objects alone


def make_cell_output(channels: int) -> nn.Conv2d:
    """Four log distances to the box's sides, objectness (initially low) and quality."""
    layer = nn.Conv2d(channels, 6, 1)
    nn.init.normal_(layer.weight, std=0.01)
    layer.bias = nn.Parameter(torch.tensor([-0.7, -0.7, -0.7, -0.7, -4.5, 0]))
    return layer


def make_any_output(channels: int) -> nn.Conv2d:
    """The offset from objectness to any-object objectness, initialised to zero."""
    layer = nn.Conv2d(channels, 1, 1)
    nn.init.zeros_(layer.weight)
    return layer


def decode_cells(outputs: list[Tensor]) -> Cells:
    """From each level's map of ``make_cell_output`` and ``make_any_output``."""
    grids = []
    for output, stride in zip(outputs, CELL_STRIDES, strict=True):
        ones = torch.ones_like(output[0, 0])
        grid = torch.stack([ones.cumsum(1) - 1, ones.cumsum(0) - 1, ones])
        grids.append(grid.flatten(1) * stride)
    positions, strides = torch.cat(grids, 1).split([2, 1])
    centres = positions + 0.5  # The backbone's padding centres a cell on its first pixel.
    values = torch.cat([output.flatten(2) for output in outputs], 2)
    distances = values[:, :4].clamp(max=4).exp() * (3 * strides)
    boxes = torch.cat([centres - distances[:, :2], centres + distances[:, 2:]], 1).transpose(1, 2)
    return Cells(centres.T, boxes, values[:, 4], values[:, 4] + values[:, 6], values[:, 5])
