"""MobileNetV3 in two parts: a frozen trunk that every model shares, and the layers above it."""

from itertools import pairwise

import timm
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

BACKBONE = "timm/mobilenetv3_large_100.ra_in1k"
TRUNK_CHANNELS = {"stride2": 16, "stride4": 24, "stride8": 40, "stride16": 80}
UPPER_CHANNELS = (112, 960)


def load_backbone(pretrained: bool) -> tuple[Trunk, nn.Module, nn.Module]:
    """The trunk, and the stages that lead from it to strides 16 and 32."""
    network = timm.create_model(BACKBONE.removeprefix("timm/"), pretrained=pretrained).eval()
    stages = list(network.get_submodule("blocks").children())
    stem = nn.Sequential(network.get_submodule("conv_stem"), network.get_submodule("bn1"))
    trunk = Trunk([nn.Sequential(stem, stages[0]), *stages[1:4]])
    return trunk, stages[4], nn.Sequential(*stages[5:])


class PixelReader(nn.Module):
    """A frozen network that was pretrained on pixels with ImageNet's mean and deviation removed."""

    mean: Tensor
    gain: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1) * 255)
        self.register_buffer("gain", 1 / torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1) / 255)

    def normalise_pixels(self, pixels: Tensor) -> Tensor:
        return (pixels.permute(0, 3, 1, 2).float() - self.mean) * self.gain


class Trunk(PixelReader):
    """From uint8 RGB pixels (batch, height, width, 3) to maps at strides 2, 4, 8 and 16."""

    def __init__(self, stages: list[nn.Module]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        _fold_batch_norms(self.stages)
        self.requires_grad_(False)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        features = self.normalise_pixels(pixels)
        maps = []
        for stage in self.stages:
            features = stage(features)
            maps.append(features)
        return tuple(maps)


def _fold_batch_norms(module: nn.Module) -> None:
    """Fold each of timm's norm-and-activation layers into the convolution before it."""
    children = list(module.named_children())
    for (name, convolution), (norm_name, norm) in pairwise(children):
        if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            setattr(module, name, fuse_conv_bn_eval(convolution, norm))
            setattr(module, norm_name, norm.act)
    for _, child in children:
        _fold_batch_norms(child)
