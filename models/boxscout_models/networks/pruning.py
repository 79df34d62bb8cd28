"""Narrows MobileNetV3's inverted residual blocks, whose expansion layer is largely redundant."""

from collections.abc import Callable
from typing import Any

import torch
from timm.models._efficientnet_blocks import InvertedResidual
from torch import Tensor, nn

from boxscout_models.networks.weights import assign_weights

# ONNX Runtime's fastest convolutions work on this many channels at a time.
_CHANNEL_MULTIPLE = 16
_EPSILON = 1e-12


@torch.no_grad()
def prune_channels(
    module: nn.Module, kept_fraction: float, run_examples: Callable[[], object]
) -> None:
    """Keep the channels of each block that best predict the rest, and refit by least squares."""
    blocks: list[Any] = [layer for layer in module.modules() if isinstance(layer, InvertedResidual)]
    moments: dict[nn.Module, Tensor] = {}

    def accumulate_moments(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        values = inputs[0].movedim(1, 0).flatten(1).double()
        moments[layer] = moments.get(layer, 0) + values @ values.T

    def get_readers(block: Any) -> list[nn.Conv2d]:
        return [block.conv_pwl, *([block.se.conv_reduce] if _has_gate(block) else [])]

    hooks = [
        x.register_forward_pre_hook(accumulate_moments)
        for block in blocks
        for x in get_readers(block)
    ]
    run_examples()
    for hook in hooks:
        hook.remove()

    for block in blocks:
        count = round(block.conv_pwl.in_channels * kept_fraction / _CHANNEL_MULTIPLE)
        output = block.conv_pwl.weight.flatten(1)
        if isinstance(block.bn3, nn.BatchNorm2d):  # The trunk's are folded into the weights.
            gain = block.bn3.weight / block.bn3.get_buffer("running_var").sqrt()
            output = output * gain[:, None]
        kept = _select_channels(moments[block.conv_pwl], output, count * _CHANNEL_MULTIPLE)
        for layer in get_readers(block):
            _refit_layer(layer, moments[layer], kept)
        writers = [block.conv_pw, block.bn1, block.conv_dw, block.bn2]
        for layer in writers + ([block.se.conv_expand] if _has_gate(block) else []):
            assign_weights(
                layer, {name: x[kept] for name, x in layer.state_dict().items() if x.ndim}
            )


def _has_gate(block: Any) -> bool:
    """Whether the block has a squeeze-and-excitation layer."""
    return not isinstance(block.se, nn.Identity)


def _select_channels(moments: Tensor, output: Tensor, count: int) -> list[int]:
    """Greedily select the channels that explain the largest residual of the output."""
    residual, floor = moments.clone(), 1e-6 * moments.diagonal().mean() + _EPSILON
    explained, kept = output.double() @ residual, list[int]()
    for _ in range(count):
        gains = explained.square().sum(0) / (residual.diagonal() + floor)
        gains[kept] = -1
        kept.append(best := int(gains.argmax()))
        step = residual[best] / (residual[best, best] + floor)
        explained -= explained[:, best].outer(step)
        residual -= residual[:, best].outer(step)
    return sorted(kept)


def _refit_layer(layer: nn.Conv2d, moments: Tensor, kept: list[int]) -> None:
    """Refit a pointwise convolution to estimate the removed channels from the kept ones."""
    weights = layer.weight.flatten(1).double()
    # Ridge regression towards the current weights, which an all-zero input leaves unchanged.
    moments = moments + (1e-3 * moments.diagonal().mean() + _EPSILON) * torch.eye(len(moments)).to(
        moments
    )
    fitted = weights @ torch.linalg.solve(moments[kept][:, kept], moments[kept]).T
    assign_weights(layer, {"weight": fitted[..., None, None]}, optional=("bias",))
