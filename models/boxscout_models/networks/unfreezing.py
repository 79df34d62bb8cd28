"""Trains layers whose normalisation was folded into their weights."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from torch.nn.utils import parametrize


class _ChannelScale(nn.Module):
    """Stores a weight relative to the root mean square of each output channel.

    Folding scales channels by very different factors, which no single learning rate suits.
    """

    scale: Tensor

    def __init__(self, weight: Tensor, input_axes: list[int]) -> None:
        super().__init__()
        scale = weight.detach().square().mean(input_axes, keepdim=True).sqrt()
        self.register_buffer("scale", scale.clamp(min=1e-8))

    def forward(self, relative: Tensor) -> Tensor:
        return relative * self.scale

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight / self.scale


@contextmanager
def unfreeze_folded_layers(module: nn.Module) -> Iterator[None]:
    """In this context the convolutions and matrices of ``module`` learn, in relative units."""
    layers: list[tuple[nn.Module, str, list[int]]]
    layers = [(x, "weight", [1, 2, 3]) for x in module.modules() if isinstance(x, nn.Conv2d)]
    layers += [(x, "matrix", [0]) for x in module.modules() if hasattr(x, "matrix")]
    for layer, name, input_axes in layers:
        scale = _ChannelScale(layer.requires_grad_().get_parameter(name), input_axes)
        parametrize.register_parametrization(layer, name, scale)
    yield
    for layer, name, _ in layers:
        parametrize.remove_parametrizations(layer, name)
    module.requires_grad_(False)
