"""Select the training device."""

import torch

from boxscout_models.errors import DeviceError


def select_device(requested: str) -> torch.device:
    """Resolve ``auto``, ``cpu`` or ``cuda`` for PyTorch."""
    has_cuda = requested != "cpu" and torch.cuda.is_available()
    if requested == "cuda" and not has_cuda:
        raise DeviceError("CUDA does not work: PyTorch finds no GPU; use --device cpu")
    return torch.device("cuda" if has_cuda else "cpu")
