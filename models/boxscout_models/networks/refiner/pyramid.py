"""The refiner's feature pyramid."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxscout_models.networks.backbone import TRUNK_CHANNELS, UPPER_CHANNELS
from boxscout_models.networks.layers import make_conv, make_separable, resize_map, upsample_2x
from boxscout_models.networks.refiner.context import CONTEXT_CHANNELS
from boxscout_models.networks.refiner.dense_head import (
    Cells,
    decode_cells,
    make_any_output,
    make_cell_output,
)
from boxscout_models.networks.refiner.sides import STRIP_CHANNELS

POOLED_CHANNELS = 32
_FINE_CHANNELS = 16


class PyramidMaps(NamedTuple):
    """Maps are (batch, channels, height, width)."""

    levels: list[Tensor]  # at strides 8, 16 and 32, to pool boxes from
    fine: Tensor  # at stride 4, for the side head
    cells: Cells
    context: Tensor  # the map that the classifier and the embedding head read
    edges: Tensor | None  # logits (batch, height, width) at stride 2


class Pyramid(nn.Module):
    """From the trunk's maps to those that the heads read, and the dense head's predictions.

    Without ``upper32``, the backbone's last stage, it reads DINOv2's features instead.
    """

    def __init__(self, upper16: nn.Module, upper32: nn.Module | None) -> None:
        super().__init__()
        self.upper16, self.upper32 = upper16, upper32
        stride2, stride4, stride8, stride16 = TRUNK_CHANNELS.values()
        if upper32:
            self.from32 = make_conv(UPPER_CHANNELS[1], 128)
        else:
            self.upper16.requires_grad_(False)
            self.neck = _ContextNeck(UPPER_CHANNELS[0] + stride16)
        self.from16 = make_conv(UPPER_CHANNELS[0] + stride16, 64)
        self.from8 = make_conv(stride8, 48, relu=False)
        self.from4 = make_conv(stride4, 48, 3, stride=2, relu=False)
        self.down16 = make_conv(128, 64, relu=False)
        self.down8 = make_conv(64, 48, relu=False)
        self.up32 = make_conv(64, 128, 3, stride=2, relu=False)
        self.mix32 = _Residuals(make_conv(128, 128, 3), make_conv(128, 128, 3, dilation=2))
        self.mix16 = _Residuals(make_conv(64, 64, 3), make_conv(64, 64, 3, dilation=2))
        self.mix8 = _Residuals(make_conv(48, 48, 3))
        self.cell_heads = nn.ModuleList(
            nn.Sequential(tower, make_cell_output(channels))
            for tower, channels in (
                (make_separable(48, 5), 48),
                (make_conv(64, 64, 3), 64),
                (make_conv(128, 96, 3), 96),
            )
        )
        self.projections = nn.ModuleList(
            make_conv(channels, POOLED_CHANNELS, relu=False) for channels in (48, 64, 128)
        )
        self.fine = _FineLevel(stride2, stride4, 48)
        self.any_outputs = nn.ModuleList(map(make_any_output, (_FINE_CHANNELS, 48, 64, 96)))
        self.edge_head: EdgeHead | None = None

    def forward(
        self,
        stride2: Tensor,
        stride4: Tensor,
        stride8: Tensor,
        stride16: Tensor,
        context: Tensor | None = None,
    ) -> PyramidMaps:
        upper16 = self.upper16(stride16)
        both16 = torch.cat([upper16, stride16], 1)
        level16 = self.from16(both16)
        if context is None:
            assert self.upper32
            context = self.upper32(upper16)
            level32 = self.mix32(self.from32(context))
        else:
            added16, level32 = self.neck(context, both16)
            level16, level32 = level16 + added16, self.mix32(level32)
        level16 = self.mix16(level16 + upsample_2x(self.down16(level32)))
        level8 = self.mix8(
            (self.from8(stride8) + self.from4(stride4) + upsample_2x(self.down8(level16))).relu()
        )
        levels = (level8, level16, (level32 + self.up32(level16)).relu())
        maps = [project(x).float() for project, x in zip(self.projections, levels, strict=True)]
        fine = self.fine(stride2, stride4, level8)
        outputs = []
        for (tower, output), added, level in zip(
            [self.fine.cell_head, *self.cell_heads], self.any_outputs, [fine, *levels], strict=True
        ):
            features = tower(level)
            outputs.append(torch.cat([output(features), added(features)], 1).float())
        edges = self.edge_head(fine).float() if self.edge_head else None
        strips = self.fine.strips(fine).float()
        return PyramidMaps(maps, strips, decode_cells(outputs), context, edges)


class EdgeHead(nn.Module):
    """From the fine level to edge logits (batch, height, width) at stride 2, for Edge Boxes."""

    def __init__(self) -> None:
        super().__init__()
        self.tower = make_separable(_FINE_CHANNELS, 3)
        self.output = nn.Conv2d(_FINE_CHANNELS, 4, 1)
        self.output.bias = nn.Parameter(torch.full([4], -2.0))

    def forward(self, fine: Tensor) -> Tensor:
        return functional.pixel_shuffle(self.output(self.tower(fine)), 2).squeeze(1)


class _FineLevel(nn.Module):
    """A narrow map at stride 4, for tiny objects and for where exactly an edge lies."""

    def __init__(self, channels2: int, channels4: int, channels8: int) -> None:
        super().__init__()
        self.from2 = make_conv(channels2, _FINE_CHANNELS, 3, stride=2, relu=False)
        self.from4 = make_conv(channels4, _FINE_CHANNELS, relu=False)
        self.from8 = make_conv(channels8, 4 * _FINE_CHANNELS, relu=False)
        self.mix = _Residuals(make_conv(_FINE_CHANNELS, _FINE_CHANNELS, 3))
        self.cell_head = nn.Sequential(nn.Identity(), make_cell_output(_FINE_CHANNELS))
        self.strips = nn.Conv2d(_FINE_CHANNELS, 2 * STRIP_CHANNELS, 1)

    def forward(self, stride2: Tensor, stride4: Tensor, level8: Tensor) -> Tensor:
        upsampled = functional.pixel_shuffle(self.from8(level8), 2)
        return self.mix.forward((self.from2(stride2) + self.from4(stride4) + upsampled).relu())


class _ContextNeck(nn.Module):
    """Joins the context to the trunk's finer view, and gives maps at strides 16 and 32."""

    def __init__(self, channels16: int) -> None:
        super().__init__()
        self.from_context = nn.Sequential(
            make_conv(CONTEXT_CHANNELS, 256), make_conv(256, 128, relu=False)
        )
        self.from16 = make_conv(channels16, 128, relu=False)
        self.mix = _Residuals(make_conv(128, 128, 3), make_conv(128, 128, 3, dilation=2))
        self.to16 = make_conv(128, 64, relu=False)
        self.to32 = make_conv(128, 128, 3, stride=2)

    def forward(self, context: Tensor, stride16: Tensor) -> tuple[Tensor, Tensor]:
        context = self.from_context(resize_map(context, *stride16.shape[2:]))
        joined = self.mix((context + self.from16(stride16)).relu())
        return self.to16(joined), self.to32(joined)


class _Residuals(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        for layer in self:
            input = input + layer(input)
        return input
