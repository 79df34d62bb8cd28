"""Reduced precision, where the hardware is faster with it."""

from functools import partial

import torch
from torch import Tensor, nn


def use_mixed_precision(device: torch.device) -> torch.autocast:
    """A context in which convolutions and matrix products use bfloat16, if the device has it."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=is_native)


def keep_depthwise_float32(module: nn.Module) -> None:
    """Run 5 x 5 depthwise convolutions in float32: a CPU trains bfloat16 ten times slower."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d) and layer.groups > 1 and layer.kernel_size[0] > 3:
            layer.forward = partial(_run_in_float32, layer)  # type: ignore[method-assign]


def _run_in_float32(layer: nn.Conv2d, maps: Tensor) -> Tensor:
    if not torch.is_autocast_enabled("cpu"):
        return nn.Conv2d.forward(layer, maps)
    with torch.autocast("cpu", enabled=False):
        return nn.Conv2d.forward(layer, maps.float()).to(maps.dtype)
