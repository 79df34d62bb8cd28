"""Small building blocks for the networks."""

from torch import Tensor, nn
from torch.nn import functional


def make_conv(
    in_channels: int,
    out_channels: int,
    kernel_size: int = 1,
    *,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    relu: bool = True,
) -> nn.Sequential:
    """A convolution that keeps the map's extent, with batch norm."""
    padding = dilation * (kernel_size - 1) // 2
    return nn.Sequential(
        nn.Conv2d(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias=False
        ),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True) if relu else nn.Identity(),
    )


def make_separable(channels: int, kernel_size: int) -> nn.Sequential:
    """A depthwise convolution and a pointwise one."""
    return nn.Sequential(
        make_conv(channels, channels, kernel_size, groups=channels, relu=False),
        make_conv(channels, channels),
    )


def match_device(constant: Tensor, reference: Tensor) -> Tensor:
    """``constant`` with the dtype and device of ``reference``, without waiting for a GPU."""
    return constant.to(reference, non_blocking=True)


def upsample_2x(features: Tensor) -> Tensor:
    """The map at half its stride."""
    return functional.interpolate(features, scale_factor=2.0, mode="nearest")


def resize_map(features: Tensor, height: int, width: int) -> Tensor:
    """The map over the same extent, with another number of cells."""
    return functional.interpolate(features, (height, width), mode="bilinear")
