"""The small networks that are trained on frozen features: the cascade's, and the classifier."""

import torch
from torch import Tensor, nn

from boxscout_models.networks.refiner.pooling import compute_box_means, pool_boxes
from boxscout_models.networks.refiner.pyramid import POOLED_CHANNELS
from boxscout_models.store.tuning import Stage

EVIDENCE_SIZE = 5

_REJECTOR_BINS, _REJECTOR_CHANNELS, _REJECTOR_HIDDEN = 3, 4, 48
_CLASSIFIER_HIDDEN = 192


class Rejector(nn.Module):
    """From coarsely pooled boxes (batch, boxes, 4) and their evidence to their margins."""

    threshold: Tensor

    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.stage = stage
        self.project = nn.Linear(POOLED_CHANNELS, _REJECTOR_CHANNELS, bias=False)
        inputs = _REJECTOR_BINS**2 * _REJECTOR_CHANNELS + 2 + 2 * EVIDENCE_SIZE
        self.hidden = nn.Linear(inputs, _REJECTOR_HIDDEN)
        self.output = nn.Linear(_REJECTOR_HIDDEN, 1)
        self.register_buffer("threshold", torch.zeros(()))

    def forward(self, level: Tensor, boxes: Tensor, evidence: Tensor) -> Tensor:
        pooled = pool_boxes(self.project(level), (boxes - 0.5) / self.stage.stride, _REJECTOR_BINS)
        sizes = (boxes[..., 2:] - boxes[..., :2]).log() - 4
        inputs = torch.cat([pooled.flatten(2), sizes, evidence, (evidence + 0.01).log() / 2], 2)
        return torch.flatten(self.output(self.hidden(inputs).relu()), 1) - self.threshold


class Classifier(nn.Module):
    """RefinedBox's Fast R-CNN branch, from inputs to logits: the classes', then background's."""

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(inputs, eps=0.01)
        self.hidden = nn.Linear(inputs, _CLASSIFIER_HIDDEN)
        self.output = nn.Linear(_CLASSIFIER_HIDDEN, classes + 1)

    def forward(self, inputs: Tensor, dropout: Tensor | float = 1.0) -> Tensor:
        return self.output.forward(self.hidden(self.norm(inputs) * dropout).relu())


def make_classifier_inputs(
    context: Tensor, extent: Tensor, boxes: Tensor, vectors: Tensor
) -> Tensor:
    """The mean of the context over each box, and its vector."""
    return torch.cat([compute_box_means(context, extent, boxes), vectors], 2)
