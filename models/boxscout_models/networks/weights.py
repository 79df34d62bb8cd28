"""Loads stored weights into modules, and resizes their layers to the stored widths."""

from collections.abc import Mapping

import onnx
import torch
from onnx import numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data
from torch import Tensor, nn

from boxscout_models.errors import ModelError


def assign_weights(
    module: nn.Module, weights: Mapping[str, Tensor], optional: tuple[str, ...] = ()
) -> None:
    """Replace parameters and buffers by name.

    ``weights`` may lack only names that start with one of ``optional``; those keep their values.
    """
    for name, old in module.state_dict(keep_vars=True).items():
        if name not in weights:
            # Inference does not read this counter, so no graph stores it.
            if name.startswith(optional) or name.endswith("num_batches_tracked"):
                continue
            raise ModelError(f"the stored weights lack {name!r} of {type(module).__name__}")
        new = weights[name]
        old.data = old.data.copy_(new) if new.shape == old.shape else new.to(old)
        layer = module.get_submodule(name.rpartition(".")[0])
        if isinstance(layer, nn.Conv2d):
            layer.groups = len(layer.weight) if layer.groups > 1 else 1
            layer.in_channels = layer.weight.shape[1] * layer.groups


def read_weights(graph_file: bytes, external_data: bytes = b"") -> dict[str, Tensor]:
    """The weights in an exported graph, by the names that their module gave them."""
    graph = onnx.load_from_string(graph_file).graph
    for tensor in filter(uses_external_data, graph.initializer):
        info = ExternalDataInfo(tensor)
        tensor.raw_data = external_data[info.offset :][: info.length]
        tensor.data_location = onnx.TensorProto.DEFAULT
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    # A float16 weight passes through Cast, a quantised one through Cast and Mul, and one that
    # equals another through Identity.
    for node in graph.node:
        if node.input and all(name in arrays for name in node.input):
            if node.op_type in ("Cast", "Identity"):
                arrays[node.output[0]] = arrays[node.input[0]]
            elif node.op_type == "Mul":
                arrays[node.output[0]] = arrays[node.input[0]] * arrays[node.input[1]]
    return {name.removeprefix("weights."): torch.tensor(array) for name, array in arrays.items()}
