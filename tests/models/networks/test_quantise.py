import numpy as np
import pytest

from boxscout_models.runtime.sessions import Runtime
from boxscout_models.store import StoredModel

torch = pytest.importorskip("torch")

from boxscout_models.networks.quantise import quantise_model
from boxscout_models.networks.tracing import trace_graph


@pytest.mark.parametrize("left_out", [None, "small.int8.onnx"])
@torch.no_grad()
def test_int8_and_float_graphs_approximate_the_exact_product(tmp_path, left_out):
    torch.manual_seed(0)
    weights, vector = torch.nn.ParameterList([torch.randn(64, 48)]), torch.randn(1, 5, 64)
    graph = trace_graph(weights, lambda x: x @ weights[0], {"vector": vector}, ["product"])
    files = quantise_model(graph, "small.onnx")
    assert len(files["small.weights"]) == 64 * 48
    files.pop(left_out, None)
    model = StoredModel.write(tmp_path, "refiner", files, [])
    (product,) = (
        Runtime("cpu", 1)
        .load_graph(model, "small.onnx")
        .session.run(None, {"vector": vector.numpy()})
    )
    assert 0 < np.abs(product - (vector @ weights[0]).numpy()).mean() < 0.15
