"""RefinedBox's and IoU-Net's heads, on features pooled from the level that fits each box."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from boxscout_models.networks.refiner.pyramid import POOLED_CHANNELS
from boxscout_models.networks.refiner.sampling import BINS, BinCentres
from boxscout_models.networks.refiner.sides import SideHead

VECTOR_SIZE = 256
_OFFSET_SCALE = 0.2


class BoxPredictions(NamedTuple):
    """The heads' outputs, each of shape (batch, boxes, ...)."""

    regressed_boxes: Tensor
    boxes: Tensor  # after the side head
    objectness: Tensor  # logits: a human-labelled object
    any_objectness: Tensor  # logits: a human-labelled or teacher-labelled object
    iou: Tensor  # logits, of the input box; trained near objects only
    vector: Tensor  # the input of all branches


class BoxHeads(nn.Module):
    """One shared layer, then branches for ranking and regression, for IoU and for the sides."""

    def __init__(self) -> None:
        super().__init__()
        self.shared = nn.Linear(BINS * BINS * POOLED_CHANNELS, VECTOR_SIZE)
        self.box_hidden = nn.Linear(VECTOR_SIZE, VECTOR_SIZE)
        self.box_output = nn.Linear(VECTOR_SIZE, 5)
        self.any_output = nn.Linear(VECTOR_SIZE, 1)  # added to objectness
        self.iou_hidden, self.iou_output = nn.Linear(VECTOR_SIZE, 128), nn.Linear(128, 1)
        self.sides = SideHead(VECTOR_SIZE)
        nn.init.normal_(self.box_output.weight, std=0.003)
        nn.init.zeros_(self.any_output.weight)

    def forward(
        self, atlas: Tensor, sums: Sequence[Tensor], extent: Tensor, boxes: Tensor
    ) -> BoxPredictions:
        shared = self.shared(BinCentres(boxes, extent).read_features(atlas)).relu()
        hidden = self.box_hidden(shared).relu()
        offsets, objectness = self.box_output(hidden).split([4, 1], 2)
        iou = self.iou_output(self.iou_hidden(shared).relu())
        rough = _apply_offsets(boxes, offsets)
        tight = self.sides(sums, extent, rough.detach(), shared)
        return BoxPredictions(
            rough, tight, objectness, objectness + self.any_output(hidden), iou, shared
        )

    def compute_iou_and_gradient(
        self, atlas: Tensor, extent: Tensor, boxes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The predicted IoU and its gradient in the box, without autograd, for the export."""
        bins = BinCentres(boxes, extent)
        shared = self.shared(bins.read_features(atlas)).relu()
        hidden = self.iou_hidden(shared).relu()
        iou = self.iou_output(hidden).sigmoid()
        by_hidden = iou * (1 - iou) * self.iou_output.weight * hidden.sign()
        by_shared = (by_hidden @ self.iou_hidden.weight) * shared.sign()
        return iou, bins.compute_gradient(atlas, by_shared @ self.shared.weight)


def _apply_offsets(boxes: Tensor, offsets: Tensor) -> Tensor:
    """Apply centre and log-size offsets."""
    size = boxes[..., 2:] - boxes[..., :2]
    centre = boxes[..., :2] + size * (0.5 + _OFFSET_SCALE * offsets[..., :2])
    half = 0.5 * size * (2 * _OFFSET_SCALE * offsets[..., 2:]).clamp(-2, 2).exp()
    return torch.cat([centre - half, centre + half], 2)
