"""The objects of a padded batch, and the cells and boxes that are matched to them.

Nothing here reads a tensor's values on the host, so a GPU never waits for Python.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from boxscout_models.networks.refiner.dense_head import CELL_STRIDES, Cells

NO_CLASS = -1

# The range of object sizes, in pixels, that each level predicts.
_LEVEL_SIZES = ((0, 26), (10, 104), (56, 208), (112, torch.inf))
# Beyond this aspect ratio an object also matches the levels of its width and of its length.
_THIN_ASPECT_RATIO = 6
# An object is matched to cells up to this many cells from its centre.
_WINDOW_RADIUS = 3
_CELLS_PER_OBJECT = 10
_NEAR_IOU = 0.3


class Targets(NamedTuple):
    """The objects of a batch of views, in pixels. Each view's are sorted by descending weight."""

    boxes: Tensor  # (batch, objects, 4)
    weights: Tensor  # (batch, objects): 1 for a label, less for a teacher's box, 0 for padding
    classes: Tensor  # (batch, objects): an index, or NO_CLASS
    ignored: Tensor  # (batch, regions, 4): crowds, and objects that the crop mostly cut off
    is_exhaustive: Tensor  # (batch, 1): whether every object of the labelled classes has a label


class CellMatches(NamedTuple):
    """Each tensor has shape (batch, cells)."""

    object_indexes: Tensor
    is_matched: Tensor
    ious: Tensor  # of the cell's box with its object
    scores: Tensor  # the objectness target; 0 except for each object's best cells
    weights: Tensor  # of the regression loss


class BoxMatches(NamedTuple):
    """The object that each box of each view fits best."""

    overlaps: Tensor  # (batch, boxes, objects): all IoUs
    object_indexes: Tensor  # (batch, boxes)
    ious: Tensor  # (batch, boxes)


@torch.no_grad()
def match_cells(cells: Cells, targets: Targets, width: int, height: int) -> CellMatches:
    """Give each object the central cells that predict it best, as in task-aligned assignment."""
    windows, centrality = _find_nearby_cells(targets, width, height)
    indexes = windows.flatten(1)
    predicted = gather_boxes(cells.boxes, indexes).unflatten(1, windows.shape[1:])
    ious = compute_paired_iou(predicted, targets.boxes[:, :, None])
    priority = centrality * (ious + 0.3) * (0.3 + targets.weights[..., None])
    highest = torch.zeros_like(cells.objectness).scatter_reduce(
        1, indexes, priority.flatten(1), "amax"
    )
    centrality = centrality * (priority >= highest.gather(1, indexes).view_as(priority))
    is_owned = centrality > 0

    alignment = centrality * (ious + 0.05) ** 3
    alignment *= alignment >= alignment.topk(_CELLS_PER_OBJECT).values[..., -1:]
    best_ious = (ious * (alignment > 0)).amax(2, keepdim=True)
    scores = alignment / alignment.amax(2, keepdim=True).clamp(min=1e-12) * best_ious
    # Every object gets about the same total weight, however many cells it covers.
    weights = _normalize_sum(alignment) + _normalize_sum(centrality.square())
    weights *= (0.3 + best_ious) * is_owned.sum(2, keepdim=True).clamp(max=4)

    # Invert the windows: each cell gets the one-based number of the window slot that owns it.
    numbers = torch.arange(1, indexes.shape[1] + 1, device=indexes.device) * is_owned.flatten(1)
    owners = indexes.new_zeros(highest.shape).scatter_reduce(1, indexes, numbers, "amax")
    is_matched, slots = owners > 0, (owners - 1).clamp(min=0)
    values = (x.flatten(1).gather(1, slots) * is_matched for x in (ious, scores, weights))
    return CellMatches(slots // windows.shape[2], is_matched, *values)


@torch.no_grad()
def match_boxes(boxes: Tensor, targets: Targets) -> BoxMatches:
    """Match boxes (batch, boxes, 4) by IoU. A label wins over a teacher's box that fits as well."""
    weights = targets.weights[:, None]
    overlaps = compute_paired_iou(boxes[:, :, None], targets.boxes[:, None]) * (weights > 0)
    indexes = (overlaps + 0.15 * weights * (overlaps > _NEAR_IOU)).argmax(2)
    return BoxMatches(overlaps, indexes, overlaps.gather(2, indexes[..., None])[..., 0])


def gather_boxes(boxes: Tensor, indexes: Tensor) -> Tensor:
    """From boxes (batch, m, 4) and indexes (batch, n) to boxes (batch, n, 4)."""
    return boxes.gather(1, indexes[..., None].expand(-1, -1, 4))


def compute_areas(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def compute_intersections(boxes: Tensor, others: Tensor) -> Tensor:
    """The area that two boxes have in common, with broadcasting over the leading axes."""
    sides = boxes[..., 2:].minimum(others[..., 2:]) - boxes[..., :2].maximum(others[..., :2])
    width, height = sides.clamp(min=0).unbind(-1)
    return width * height


def compute_paired_iou(boxes: Tensor, others: Tensor) -> Tensor:
    """The IoU of two boxes, with broadcasting over the leading axes."""
    intersections = compute_intersections(boxes, others)
    unions = compute_areas(boxes) + compute_areas(others) - intersections
    return intersections / unions.clamp(min=1e-6)


def _find_nearby_cells(targets: Targets, width: int, height: int) -> tuple[Tensor, Tensor]:
    """The indexes and centralities (batch, objects, window) of the cells around each centre."""
    steps = torch.arange(-_WINDOW_RADIUS, _WINDOW_RADIUS + 1, device=targets.boxes.device)
    window = torch.cartesian_prod(steps, steps)
    lower, upper = targets.boxes[:, :, None, :2], targets.boxes[:, :, None, 2:]
    sides, size = upper - lower, compute_areas(targets.boxes).sqrt()[..., None]
    min_size = size.minimum(sides.amin(-1) * _THIN_ASPECT_RATIO**0.5)
    max_size = size.maximum(sides.amax(-1) / _THIN_ASPECT_RATIO**0.5)
    indexes, centralities, offset = [], [], 0
    for stride, (level_min, level_max) in zip(CELL_STRIDES, _LEVEL_SIZES, strict=True):
        column_count, row_count = width // stride, height // stride
        grid = ((lower + upper - 1) / 2 / stride).round().long() + window
        centres = grid * stride + 0.5
        before, after = (centres - lower).clamp(min=0), (upper - centres).clamp(min=0)
        ratios = before.minimum(after) / before.maximum(after).clamp(min=1e-9)
        columns, rows = grid.unbind(-1)
        exists = (grid >= 0).all(-1) & (columns < column_count) & (rows < row_count)
        is_eligible = (max_size >= level_min) & (min_size <= level_max)
        is_eligible &= targets.weights[..., None] > 0
        centralities.append((ratios[..., 0] * ratios[..., 1]).sqrt() * (exists & is_eligible))
        # Slots outside the map have no centrality, so any index will do for them.
        indexes.append(offset + (rows * column_count + columns) * exists)
        offset += column_count * row_count
    return torch.cat(indexes, 2), torch.cat(centralities, 2)


def _normalize_sum(values: Tensor) -> Tensor:
    return values / values.sum(-1, keepdim=True).clamp(min=1e-12)
