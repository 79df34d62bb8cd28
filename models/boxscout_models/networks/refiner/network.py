"""The whole refiner as one module."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from boxscout_models.networks.backbone import UPPER_CHANNELS, load_backbone
from boxscout_models.networks.precision import keep_depthwise_float32, use_mixed_precision
from boxscout_models.networks.refiner.context import CONTEXT_CHANNELS
from boxscout_models.networks.refiner.embedding import EMBEDDING_SIZE, BoxEmbedder, EmbeddingMap
from boxscout_models.networks.refiner.heads import BoxHeads
from boxscout_models.networks.refiner.pyramid import EdgeHead, Pyramid, PyramidMaps
from boxscout_models.networks.refiner.sampling import build_atlas
from boxscout_models.networks.refiner.sides import compute_running_sums


class FeatureMaps(NamedTuple):
    """All that a refiner computes once for a batch of images."""

    pyramid: PyramidMaps
    atlas: Tensor
    sums: list[Tensor]
    embedding_map: Tensor | None


class RefinerNetwork(nn.Module):
    """Trunk, pyramid and heads. DINOv2's features are an input, so they can come from a cache."""

    def __init__(self, pretrained: bool, reads_context: bool = False) -> None:
        super().__init__()
        self.reads_context = reads_context
        self.trunk, upper16, upper32 = load_backbone(pretrained)
        self.pyramid = Pyramid(upper16, None if reads_context else upper32)
        self.heads = BoxHeads()
        self.embedding_map: EmbeddingMap | None = None
        self.embedder: BoxEmbedder | None = None
        self.prototypes: nn.Parameter | None = None  # one for each class; not exported
        keep_depthwise_float32(self.pyramid)
        for layer in upper32.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups > 1:
                layer.requires_grad_(False)  # Few weights, whose gradient is slow to compute.

    def add_edge_head(self) -> None:
        self.pyramid.edge_head = self.pyramid.edge_head or EdgeHead()

    def add_embedding_head(self) -> None:
        channels = CONTEXT_CHANNELS if self.reads_context else UPPER_CHANNELS[1]
        self.embedding_map = self.embedding_map or EmbeddingMap(channels)
        self.embedder = self.embedder or BoxEmbedder()

    def add_prototypes(self, class_count: int) -> None:
        """Let the embedding head, if there is one, learn these classes across images."""
        if self.embedder and class_count > 1:
            self.prototypes = nn.Parameter(0.01 * torch.randn(class_count, EMBEDDING_SIZE))

    def freeze_all_but_embedding(self) -> None:
        self.pyramid.requires_grad_(False)
        self.heads.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        """A frozen pyramid keeps its batch statistics too."""
        super().train(mode)
        self.pyramid.train(mode and any(x.requires_grad for x in self.pyramid.parameters()))
        return self

    def run_trunk(self, pixels: Tensor) -> list[Tensor]:
        """The trunk's four maps, for uint8 pixels (batch, height, width, 3)."""
        with use_mixed_precision(pixels.device):
            if pixels.is_cuda:
                return list(self.trunk(pixels))
            # A CPU is fastest on one image at a time, which fits its cache, in planar layout.
            planar = pixels.permute(0, 3, 1, 2).contiguous().permute(0, 2, 3, 1)
            maps = zip(*map(self.trunk, planar.split(1)), strict=True)
            return [torch.cat(x).contiguous(memory_format=torch.channels_last) for x in maps]

    def forward(self, trunk_maps: Sequence[Tensor], context: Tensor | None) -> FeatureMaps:
        with use_mixed_precision(trunk_maps[0].device):
            maps, embedding_map = self.pyramid(*trunk_maps, context), None
            if self.embedding_map:
                embedding_map = self.embedding_map(*trunk_maps[1:], maps.context).float()
        return FeatureMaps(
            maps, build_atlas(maps.levels), compute_running_sums(maps.fine), embedding_map
        )
