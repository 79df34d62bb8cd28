"""Smaller and faster graphs, by storing their weights in fewer bits."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.external_data_helper import set_external_data

from boxscout_models.runtime.sessions import get_int8_file_name, get_weights_file_name

# Small tensors hold biases and geometry, which need full precision.
_MIN_HALVED_SIZE = 2048
# With seven bits, AVX2's paired products cannot saturate, so every CPU gives the same sums.
_LARGEST_INTEGER = 63
# Shapes and indexes must stay in the graph, where shape inference reads them.
_MIN_SHARED_BYTES = 256
_CONTRIB = "com.microsoft"


def halve_weights(model: onnx.ModelProto) -> None:
    """Store weights as float16. The casts fold away at load time, so arithmetic is float32."""
    for tensor in model.graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.dtype == np.float32 and values.size >= _MIN_HALVED_SIZE:
            name = tensor.name
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            model.graph.node.insert(0, _make_float_cast(tensor.name, name))


def quantise_model(model: onnx.ModelProto, name: str) -> dict[str, bytes]:
    """One file of integer matrices and two graphs that read it.

    The graph ``name`` turns them into floats as it loads, which suits a GPU. The other multiplies
    integers, which is twice as fast on a CPU.
    """
    matrices = _quantise_matrices(model.graph)
    halve_weights(model)
    weights = bytearray()
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) >= _MIN_SHARED_BYTES:
            set_external_data(
                tensor, get_weights_file_name(name), len(weights), len(tensor.raw_data)
            )
            weights += tensor.raw_data
            tensor.ClearField("raw_data")

    integers = onnx.ModelProto()
    integers.CopyFrom(model)
    integers.opset_import.append(helper.make_opsetid(_CONTRIB, 1))
    for node in integers.graph.node:
        if node.op_type == "MatMul" and (matrix := node.input[1]) in matrices:
            node.op_type, node.domain = "DynamicQuantizeMatMul", _CONTRIB
            node.input[1:] = [f"{matrix}.integers", f"{matrix}.scale"]
    for matrix in matrices:
        factors = [f"{matrix}.floats", f"{matrix}.scale"]
        model.graph.node.insert(0, helper.make_node("Mul", factors, [matrix]))
        model.graph.node.insert(0, _make_float_cast(f"{matrix}.integers", factors[0]))
    return {
        name: model.SerializeToString(),
        get_int8_file_name(name): integers.SerializeToString(),
        get_weights_file_name(name): bytes(weights),
    }


def _quantise_matrices(graph: onnx.GraphProto) -> list[str]:
    """Replace each matrix by integers and a scale for each column; returns their names."""
    factors = {node.input[1] for node in graph.node if node.op_type == "MatMul"}
    matrices = {tensor.name: tensor for tensor in graph.initializer if tensor.name in factors}
    for name, tensor in matrices.items():
        values = numpy_helper.to_array(tensor)
        scale = np.abs(values).max(0).clip(min=1e-20) / _LARGEST_INTEGER
        integers = np.rint(values / scale).astype(np.int8)
        tensor.CopyFrom(numpy_helper.from_array(integers, f"{name}.integers"))
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
    return list(matrices)


def _make_float_cast(source: str, target: str) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [target], to=onnx.TensorProto.FLOAT)
