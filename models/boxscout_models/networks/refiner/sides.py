"""The side head: moves each side of a box onto an edge, by a strip of the finest map across it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxscout_models.networks.layers import match_device
from boxscout_models.networks.refiner.sampling import make_point_matrix, sample_points

FINE_STRIDE = 4
STRIP_CHANNELS = 8
_ACROSS, _ALONG, _HIDDEN = 10, 3, 48
# A strip extends this fraction of the box, plus this many pixels, to each side.
_RADIUS_FRACTION, _RADIUS_PIXELS = 0.11, 4.0


def compute_running_sums(maps: Tensor) -> list[Tensor]:
    """Half of the channels summed downwards, for vertical sides, and half summed to the right.

    Two lookups then give the exact mean along a segment of any length.
    """
    vertical, horizontal = maps.split(STRIP_CHANNELS, 1)
    return [
        functional.pad(vertical, (0, 0, 1, 0)).cumsum(2),
        functional.pad(horizontal, (1, 0, 0, 0)).cumsum(3),
    ]


class SideHead(nn.Module):
    """From boxes (batch, boxes, 4) and their vectors to tighter boxes."""

    def __init__(self, vector_size: int) -> None:
        super().__init__()
        self.pairs = nn.ModuleList(_SidePair(axis, vector_size) for axis in (0, 1))

    def forward(
        self, sums: Sequence[Tensor], extent: Tensor, boxes: Tensor, vectors: Tensor
    ) -> Tensor:
        sizes = boxes[..., 2:] - boxes[..., :2]
        radii = _RADIUS_FRACTION * sizes + _RADIUS_PIXELS
        offsets = [
            pair(item, extent, torch.cat([boxes, radii], 2), sizes, vectors)
            for pair, item in zip(self.pairs, sums, strict=True)
        ]
        # However small the box, its sides cannot cross.
        limit = radii.minimum(0.45 * sizes)[:, :, None]
        return boxes + (torch.stack(offsets, 3).tanh() * limit).flatten(2)


class _SidePair(nn.Module):
    """The two sides across one axis. They share their weights, mirrored."""

    def __init__(self, axis: int, vector_size: int) -> None:
        super().__init__()
        self._axis, self._points = axis, _make_strip_matrix(axis)
        self.from_strip = nn.Linear(_ACROSS * _ALONG * STRIP_CHANNELS, _HIDDEN, bias=False)
        self.from_vector = nn.Linear(vector_size, 2 * _HIDDEN)
        self.from_size = nn.Linear(2, 2 * _HIDDEN, bias=False)
        self.output = nn.Linear(_HIDDEN, 1)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(
        self, sums: Tensor, extent: Tensor, strip_boxes: Tensor, sizes: Tensor, vectors: Tensor
    ) -> Tensor:
        is_along = match_device(torch.eye(2), extent)[1 - self._axis]
        scale = 2 / (extent + FINE_STRIDE * is_along)
        # A cell is centred on its first pixel; a sum stands at its cell's end, after one zero.
        shift = (FINE_STRIDE / 2 * (1 + is_along) - 0.5) * scale - 1
        points = self._points.shape[1] // 2
        grid = strip_boxes @ (
            match_device(self._points, extent) * scale.repeat(points)
        ) + shift.repeat(points)
        # ONNX Runtime's border padding mode is ten times slower.
        last = (1 - FINE_STRIDE / 2 * scale).repeat(points)
        samples = sample_points(sums, grid.minimum(last).maximum(-last), points)
        strips = samples.reshape(samples.shape[0], -1, 2, points // 2 * STRIP_CHANNELS)

        # Differencing the weights, not the sums, leaves nothing to do for each box.
        weights = self.from_strip.weight.reshape(_HIDDEN, _ACROSS, _ALONG, STRIP_CHANNELS)
        zeros = weights[:, :, :1] * 0
        weights = torch.cat([zeros, weights], 2) - torch.cat([weights, zeros], 2)
        per_cell = _ALONG * FINE_STRIDE / (sizes @ is_along[:, None]).clamp(min=1)
        hidden = strips @ weights.flatten(1).T * per_cell[..., None]
        box_features = self.from_vector(vectors) + self.from_size(sizes.clamp(min=1).log() - 4)
        outward = self.output((hidden + box_features.reshape_as(hidden)).relu()).flatten(2)
        return torch.mul(outward, match_device(torch.tensor([-1, 1]), extent))


def _make_strip_matrix(axis: int) -> Tensor:
    """The matrix that takes a box and its strips' radii to the points of both strips."""
    side, across, along = (
        item.flatten()
        for item in torch.meshgrid(
            torch.tensor([0.0, 1.0]),
            torch.linspace(-1, 1, _ACROSS),
            torch.linspace(0, 1, _ALONG + 1),
            indexing="ij",
        )
    )
    by_radius = torch.zeros(2, len(side), 2)
    by_radius[axis, :, axis] = across * (2 * side - 1)
    by_box = make_point_matrix(along, side) if axis else make_point_matrix(side, along)
    return torch.cat([by_box, by_radius.flatten(1)])
