"""From a function of tensors to an ONNX graph, whose dynamic axes depend on the tensor names."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence

import onnx
import torch
from torch import Tensor, nn

from boxscout_models.networks.backbone import TRUNK_CHANNELS, Trunk
from boxscout_models.networks.quantise import halve_weights

OPSET = 17
EXAMPLE_PIXELS = torch.zeros(1, 64, 96, 3, dtype=torch.uint8)


class _Traced(nn.Module):
    def __init__(self, weights: nn.Module, function: Callable[..., object]) -> None:
        super().__init__()
        self.weights, self.function = weights, function

    def forward(self, *inputs: Tensor) -> object:
        return self.function(*inputs)


def export_graph(
    weights: nn.Module,
    function: Callable[..., object],
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
) -> bytes:
    """The file of ``trace_graph``, with its weights in float16."""
    model = trace_graph(weights, function, inputs, outputs)
    halve_weights(model)
    return bytes(model.SerializeToString())


def export_trunk(trunk: Trunk) -> bytes:
    """The file that the edge network and the refiners share."""
    return export_graph(trunk, trunk, {"pixels": EXAMPLE_PIXELS}, list(TRUNK_CHANNELS))


def trace_graph(
    weights: nn.Module,
    function: Callable[..., object],
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
) -> onnx.ModelProto:
    """``function`` reads the parameters of ``weights``."""
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        warnings.filterwarnings("ignore", "torch.tensor results are|Constant folding - Only")
        # The newer exporter starts at opset 18.
        torch.onnx.export(
            _Traced(weights, function).eval(),
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={name: _get_dynamic_axes(name) for name in (*inputs, *outputs)},
            opset_version=OPSET,
            dynamo=False,
            # Weights keep their names, so a model can be trained further. Loading folds them.
            do_constant_folding=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    # The trunk must stay byte-identical: models share its session by hash.
    if not isinstance(weights, Trunk):
        _shorten_names(model.graph)
    onnx.checker.check_model(model)
    return model


def _shorten_names(graph: onnx.GraphProto) -> None:
    """The exporter names each value by its module's path, which is most of a graph's bytes."""
    short_names: dict[str, str] = {}
    for node in graph.node:
        node.ClearField("name")
        for names in (node.input, node.output):
            names[:] = [
                short_names.setdefault(name, f"{len(short_names):x}")
                if name.startswith("/")
                else name
                for name in names
            ]


def _get_dynamic_axes(name: str) -> dict[int, str]:
    if name.startswith(("stride", "context", "level_")):
        return {0: "batch", 2: f"{name}_height", 3: f"{name}_width"}
    if name.startswith(("level", "pixels", "strength", "edge_strength")):
        return {0: "batch", 1: f"{name}_height", 2: f"{name}_width"}
    if name == "extent":
        return {}
    return {0: "batch", 1: "cells" if name.startswith("cell") else "boxes"}
