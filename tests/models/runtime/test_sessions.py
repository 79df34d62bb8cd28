from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

from benchmarks.server import wait_until
from boxscout import Proposer
from boxscout_core import box_iou
from boxscout_models.runtime.sessions import Graph, Runtime
from boxscout_models.store import SHIPPED
from boxscout_models.store.manifest import CONTEXT
from tests.models.runtime.graphs import HEADS, HEADS_OF_FORMAT_2, PYRAMID, serialize_graph

# ONNX Runtime's CUDA provider has a kernel for each. Check that before adding one.
CUDA_OPERATORS = """
    Abs Add AveragePool BatchNormalization Cast Clip Concat Constant ConstantOfShape Conv CumSum
    DepthToSpace Div Equal Erf Exp Expand Flatten Floor Gather Gemm GreaterOrEqual GridSample
    HardSigmoid HardSwish Identity LayerNormalization Log MatMul Max Min Mul Neg NonZero Pad Range
    Reciprocal ReduceL2 ReduceMax ReduceMean ReduceSum Relu Reshape Resize Round Shape Sigmoid Sign
    Slice Softmax Split Squeeze Sub Tanh Tile TopK Transpose Unsqueeze Where
"""


class RecordingGraph(Graph):
    """Records the shape of the boxes of each run."""

    def __init__(self, text):
        providers = ["CPUExecutionProvider"]
        super().__init__(onnxruntime.InferenceSession(serialize_graph(text), providers=providers))
        self.shapes = []

    def run_inference(self, values):
        self.shapes.append(values.get("boxes", values["pixels"]).shape)
        return super().run_inference(values)


def make_grey_image(value, height=40, width=50):
    return np.full((height, width, 3), value, np.uint8)


def make_boxes(count):
    return np.arange(4 * count, dtype=np.float32).reshape(count, 4)


def run_in_one_batch(runtime, process_item, items):
    """Map ``process_item`` over ``items``, with all images queued before the first one runs."""
    futures = []
    with ThreadPoolExecutor(len(items)) as pool:

        def fill_queue(size):
            runtime.on_batch = lambda size: None
            futures.extend(pool.submit(process_item, item) for item in items)
            wait_until(lambda: runtime.batcher.queue_length == len(items))

        runtime.on_batch = fill_queue
        runtime.extract_features([RecordingGraph(PYRAMID)], make_grey_image(0))
        return [future.result(30) for future in futures]


def test_packed_outputs_are_split_and_the_vector_output_is_optional():
    features, heads = (
        Runtime("cpu", 1).extract_features([RecordingGraph(PYRAMID)], make_grey_image(7)),
        RecordingGraph(HEADS),
    )
    outputs = features.run_box_graph(heads, make_boxes(2))
    assert outputs["moved"].tolist() == [[7, 8, 9], [11, 12, 13]]
    assert outputs["last"].tolist() == [10, 14]
    (vectors,) = features.run_box_graph(heads.select_output("vector"), make_boxes(2)).values()
    assert np.array_equal(vectors, -make_boxes(2))


@pytest.mark.parametrize("text", [HEADS, HEADS_OF_FORMAT_2], ids=["format 3", "format 2"])
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("count", [0, 1, 512, 5000])
def test_box_count_of_each_run_is_nonzero_and_bounded(text, batched, count):
    features = Runtime("cpu", 1, batched).extract_features(
        [RecordingGraph(PYRAMID)], make_grey_image(7)
    )
    heads = RecordingGraph(text)
    outputs = features.run_box_graph(heads, make_boxes(count))
    assert np.array_equal(outputs["moved"][:, :3], make_boxes(count)[:, :3] + 7)
    assert all(1 <= shape[-2] <= 2048 for shape in heads.shapes)


@pytest.mark.parametrize(
    ("text", "runs"),
    [(HEADS, [(4, 5, 4)]), (HEADS_OF_FORMAT_2, [(1, 4), (5, 4)])],
    ids=["format 3", "format 2"],
)
def test_each_image_of_a_batch_gets_the_outputs_of_its_own_boxes(text, runs):
    runtime, pyramid, heads = (
        Runtime("cpu", 1, True, barrier_timeout=60),
        RecordingGraph(PYRAMID),
        RecordingGraph(text),
    )

    def process_item(count):
        features = runtime.extract_features(
            [pyramid], make_grey_image(10 * count, 40 + count, 50 - count)
        )
        # The others must not wait for a request that ends early.
        return (
            features.run_box_graph(heads, make_boxes(count))["moved"][:, :3] if count != 3 else None
        )

    one, _, five = run_in_one_batch(runtime, process_item, [1, 3, 5])
    assert np.array_equal(one, make_boxes(1)[:, :3] + 10)
    assert np.array_equal(five, make_boxes(5)[:, :3] + 50)
    assert pyramid.shapes == [(4, 64, 64, 3)]
    assert sorted(heads.shapes) == runs


def test_batched_and_unbatched_requests_give_equal_boxes(photo):
    proposer = Proposer(threads=1, runtime=Runtime("cpu", 1, is_batched=True, barrier_timeout=60))

    def propose(image):
        return proposer.propose(image, top_k=10, max_side=128, refine_steps=1, features=True)

    images = [photo, photo[::-1], photo[20:, ::-1]]
    for image, result in zip(
        images, run_in_one_batch(proposer.runtime, propose, images), strict=True
    ):
        unbatched = propose(image)
        np.testing.assert_allclose(result.boxes, unbatched.boxes, atol=0.05)
        np.testing.assert_allclose(result.features, unbatched.features, atol=0.01)


def test_the_tuning_adds_a_padded_side_for_its_own_model(proposer, tmp_path):
    fast, runtime = proposer.catalog.stored["fast"], Runtime("cpu", 1, is_batched=True)
    shapes = []
    for max_side in (150, 256):
        model = fast.copy(
            tmp_path / str(max_side), fast.tuning.model_copy(update={"max_side": max_side})
        )
        features = runtime.extract_features(
            [runtime.load_graph(model, "trunk.onnx")], make_grey_image(0, 150, 150)
        )
        shapes.append(features["pixels"].shape)
    assert shapes == [(160, 160, 3), (256, 256, 3)]


def test_cuda_padding_preserves_the_top_boxes(proposer, photo):
    padded = Proposer(threads=1, runtime=Runtime("cpu", 1, is_batched=True))
    image = photo[:150, 30:286]
    unpadded_boxes = proposer.propose(image, top_k=3).boxes
    assert box_iou(unpadded_boxes, padded.propose(image, top_k=20).boxes).max(1).mean() > 0.75


def test_float_context_correlates_with_int8_context(gpu, proposer, photo):
    model, image = proposer.catalog.stored["accurate"], photo[:128, :256]
    maps = [
        runtime.extract_features([runtime.load_graph(model, CONTEXT)], image)["context"].ravel()
        for runtime in (Runtime("cuda", 1), proposer.runtime)
    ]
    assert 0.97 < np.corrcoef(maps)[0, 1] < 1 - 1e-6


def test_the_shipped_networks_share_one_trunk(proposer):
    edges, refiner = proposer.catalog.get_edge_network(), proposer.catalog.get_refiner("fast")
    assert edges.graphs[0].session is refiner.graphs[0].session


@pytest.mark.parametrize(
    "path",
    sorted({*SHIPPED.glob("*/*.onnx")} - {*SHIPPED.glob("*/*.int8.onnx")}),
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_graphs_use_standard_operators_with_cuda_kernels(path):
    model = onnx.load(path, load_external_data=False)
    operators = {node.op_type for node in model.graph.node}
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
    assert operators <= set(CUDA_OPERATORS.split())
    # The number of boxes is unbounded, and cuDNN would plan for each.
    assert "Conv" not in operators or "boxes" not in [value.name for value in model.graph.input]
