"""One training step: run a refiner, or a teacher and its student, and collect the losses."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxscout_models.networks.backbone import UPPER_CHANNELS
from boxscout_models.networks.edges.decoder import EdgeNetwork
from boxscout_models.networks.layers import match_device
from boxscout_models.networks.precision import use_mixed_precision
from boxscout_models.networks.refiner import losses
from boxscout_models.networks.refiner.context import CONTEXT_CHANNELS, ContextEncoder
from boxscout_models.networks.refiner.dense_head import Cells
from boxscout_models.networks.refiner.heads import BoxPredictions
from boxscout_models.networks.refiner.losses import Losses
from boxscout_models.networks.refiner.network import FeatureMaps, RefinerNetwork
from boxscout_models.networks.refiner.targets import (
    Targets,
    compute_paired_iou,
    gather_boxes,
    match_boxes,
    match_cells,
)

MIN_BOX_SIDE = 2

_RANKED_CELL_COUNT, _PREDICTED_BOX_COUNT, _MAX_PREDICTED_IOU = 500, 80, 0.75
_EXAMPLE_COUNT = 16
# The edge head learns from one view in this many, since its teacher is slow.
_EDGE_VIEW_STEP = 8


class Batch(NamedTuple):
    """Views of one size."""

    pixels: Tensor  # uint8 (batch, height, width, 3)
    targets: Targets
    boxes: Tensor  # (batch, boxes, 4): jittered objects, candidates and random boxes
    context: Tensor | None  # (batch, channels, rows, columns): cached DINOv2 features
    trunk_maps: Sequence[Tensor] = ()  # those of a frozen trunk

    def to(self, device: torch.device) -> Batch:
        def move_tensor(tensor: Tensor) -> Tensor:
            return tensor.to(device, non_blocking=True)

        context = None if self.context is None else move_tensor(self.context)
        return Batch(
            move_tensor(self.pixels),
            Targets(*map(move_tensor, self.targets)),
            move_tensor(self.boxes),
            context,
            [*map(move_tensor, self.trunk_maps)],
        )

    @property
    def extent(self) -> Tensor:
        """The width and the height, in pixels."""
        return match_device(torch.tensor(self.pixels.shape[2:0:-1]), self.boxes)


class _Step(NamedTuple):
    losses: Losses
    boxes: Tensor
    predictions: BoxPredictions
    embeddings: Tensor | None


def compute_losses(network: RefinerNetwork, batch: Batch, edge_teacher: EdgeNetwork) -> Losses:
    """The losses of one refiner."""
    maps = network(network.run_trunk(batch.pixels), batch.context)
    edges = _predict_edges(edge_teacher, batch) if network.pyramid.edge_head else None
    return _run_step(network, maps, batch, edges).losses


class JointNetwork(nn.Module):
    """A refiner with DINOv2, and one without it that also learns from the first. Both read the
    student's trunk.
    """

    def __init__(
        self, teacher: RefinerNetwork, encoder: ContextEncoder, student: RefinerNetwork
    ) -> None:
        super().__init__()
        teacher.trunk = student.trunk
        self.student, self.teacher, self.encoder = student, teacher, encoder
        self.adapter = nn.Conv2d(UPPER_CHANNELS[1], CONTEXT_CHANNELS // 2, 1)

    def compute_losses(self, batch: Batch, edge_teacher: EdgeNetwork) -> Losses:
        trunk_maps = batch.trunk_maps or self.student.run_trunk(batch.pixels)
        with use_mixed_precision(batch.pixels.device):
            context = self.encoder(batch.pixels) if batch.context is None else batch.context
        teacher_maps, student_maps = (
            self.teacher(trunk_maps, context),
            self.student(trunk_maps, None),
        )
        edges = _predict_edges(edge_teacher, batch)
        teacher = _run_step(self.teacher, teacher_maps, batch, edges)
        student = _run_step(self.student, student_maps, batch, edges)
        return (
            {f"teacher {name}": loss for name, loss in teacher.losses.items()}
            | student.losses
            | self._compute_distillation_losses(student, student_maps, teacher_maps, batch.extent)
        )

    def _compute_distillation_losses(
        self, student: _Step, student_maps: FeatureMaps, teacher_maps: FeatureMaps, extent: Tensor
    ) -> Losses:
        assert self.teacher.embedder
        assert student.embeddings is not None
        with use_mixed_precision(extent.device):
            features = self.adapter(student_maps.pyramid.context)
        with torch.no_grad():
            boxes = student.boxes
            predictions = self.teacher.heads(teacher_maps.atlas, teacher_maps.sums, extent, boxes)
            embeddings = self.teacher.embedder(teacher_maps.embedding_map, boxes)
            last_block = teacher_maps.pyramid.context[:, CONTEXT_CHANNELS // 2 :].float()
            expected = functional.adaptive_avg_pool2d(last_block, features.shape[2:])
        cells = student_maps.pyramid.cells, teacher_maps.pyramid.cells
        return losses.compute_cell_distillation_losses(*cells) | {
            "distilled objectness": losses.compute_box_distillation_loss(
                student.predictions, predictions
            ),
            "distilled embedding": 1 - (student.embeddings * embeddings).sum(2).mean(),
            "distilled context": 1
            - functional.cosine_similarity(features.float(), expected).mean(),
        }


def _run_step(
    network: RefinerNetwork, maps: FeatureMaps, batch: Batch, edges: Tensor | None
) -> _Step:
    cells, targets, extent = maps.pyramid.cells, batch.targets, batch.extent
    height, width = batch.pixels.shape[1:3]
    boxes = torch.cat([batch.boxes, _sample_predicted_boxes(cells, extent)], 1)
    predictions, matches = (
        network.heads(maps.atlas, maps.sums, extent, boxes),
        match_boxes(boxes, targets),
    )
    terms = losses.compute_cell_losses(cells, match_cells(cells, targets, width, height), targets)
    terms |= losses.compute_box_losses(predictions, boxes, matches, targets)
    if maps.pyramid.edges is not None and edges is not None:
        logits = maps.pyramid.edges[::_EDGE_VIEW_STEP]
        terms["edges"] = 2 * functional.binary_cross_entropy_with_logits(logits, edges)
    if not network.embedder:
        return _Step(terms, boxes, predictions, None)
    examples = targets.boxes[:, :_EXAMPLE_COUNT]
    both = network.embedder(maps.embedding_map, torch.cat([examples, boxes], 1))
    examples, embeddings = both.split([examples.shape[1], boxes.shape[1]], 1)
    terms["examples"] = losses.compute_example_loss(examples, embeddings, boxes, matches, targets)
    if network.prototypes is not None:
        terms["prototypes"] = losses.compute_prototype_loss(examples, network.prototypes, targets)
    return _Step(terms, boxes, predictions, embeddings)


@torch.no_grad()
def _sample_predicted_boxes(cells: Cells, extent: Tensor) -> Tensor:
    """Mostly the dense head's best boxes, but the heads will also see the rest of its list."""
    best = cells.any_objectness.topk(min(_RANKED_CELL_COUNT, len(cells.centres))).indices
    boxes = gather_boxes(cells.boxes, best)
    lower = boxes[..., :2].clamp(min=0).minimum(extent - MIN_BOX_SIDE)
    boxes = torch.cat([lower, boxes[..., 2:].minimum(extent).maximum(lower + MIN_BOX_SIDE)], 2)
    overlaps = compute_paired_iou(boxes[:, :, None], boxes[:, None]).triu(1).amax(1)
    is_kept = overlaps < _MAX_PREDICTED_IOU
    keys = (is_kept.cumsum(1) + 5 + 1e4 * ~is_kept) * torch.rand_like(overlaps)
    return gather_boxes(boxes, keys.topk(_PREDICTED_BOX_COUNT, largest=False).indices)


@torch.no_grad()
def _predict_edges(teacher: EdgeNetwork, batch: Batch) -> Tensor:
    """The edge network's strength (views, height / 2, width / 2)."""
    with use_mixed_precision(batch.pixels.device):
        logits = teacher(batch.pixels[::_EDGE_VIEW_STEP])
    return functional.avg_pool2d(logits.float().sigmoid(), 2)
