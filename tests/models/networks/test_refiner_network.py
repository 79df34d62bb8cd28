import cv2
import numpy as np
import onnxruntime
import pytest

from boxscout import Proposer
from boxscout_models.errors import ModelError
from boxscout_models.store import SHIPPED, StoredModel
from tests.releases import extract_released_model

torch = pytest.importorskip("torch")

import timm

from boxscout_models.networks.layers import resize_map
from boxscout_models.networks.pruning import prune_channels
from boxscout_models.networks.refiner.context import CONTEXT_BACKBONE, ContextEncoder
from boxscout_models.networks.refiner.export import export_refiner, load_weights
from boxscout_models.networks.refiner.network import RefinerNetwork
from boxscout_models.networks.refiner.sampling import build_atlas
from boxscout_models.networks.refiner.sides import compute_running_sums
from boxscout_models.networks.weights import assign_weights, read_weights

BOXES = torch.tensor([[[0.0, 0, 288, 192], [150, 90, 200, 150], [80, 15, 200, 130]]]) + 0.13


@pytest.fixture
def network():
    loaded = RefinerNetwork(pretrained=False).eval()
    load_weights(loaded, StoredModel.open(SHIPPED / "fast"))
    return loaded


@pytest.fixture
def pixels(photo):
    return torch.from_numpy(photo[:192, :288].copy())[None]


def test_the_exported_graphs_agree_with_pytorch(tmp_path, network, pixels):
    tuning = StoredModel.open(SHIPPED / "fast").tuning
    StoredModel.write(tmp_path / "again", "refiner", export_refiner(network), [], tuning=tuning)
    proposer = Proposer("cpu", 1, models=[tmp_path / "again"])
    with torch.no_grad():
        maps = network.pyramid(*network.trunk(pixels))
    boxes, extent = BOXES.clone().requires_grad_(), torch.tensor([288.0, 192])
    expected = network.heads(
        build_atlas(maps.levels), compute_running_sums(maps.fine), extent, boxes
    )
    expected.iou.sigmoid().sum().backward()

    for name in ("fast", "again"):
        load = proposer.runtime.load_graph
        model = proposer.catalog.stored[name]
        features = proposer.runtime.extract_features(
            proposer.catalog.get_refiner(name).graphs, pixels[0].numpy()
        )
        np.testing.assert_allclose(features["cell_boxes"], maps.cells.boxes[0], atol=0.05)
        outputs = features.run_box_graph(load(model, "heads.onnx"), BOXES[0].numpy())
        np.testing.assert_allclose(outputs["regressed"], expected.boxes[0].detach(), atol=0.01)
        for part in ("objectness", "any_objectness", "iou"):
            probability = getattr(expected, part).detach().sigmoid().flatten()
            np.testing.assert_allclose(outputs[part], probability, atol=1e-3)
        gradient = features.run_box_graph(load(model, "gradient.onnx"), BOXES[0].numpy())[
            "gradient"
        ]
        np.testing.assert_allclose(gradient, boxes.grad[0], atol=1e-5)


@torch.no_grad()
def test_pruning_narrows_the_blocks_and_preserves_their_outputs(network, pixels):
    def compute_outputs():
        return network.pyramid(*network.trunk(pixels)).levels[1].flatten()

    count, before = sum(map(torch.numel, network.parameters())), compute_outputs()
    prune_channels(network.pyramid, 0.7, compute_outputs)
    assert sum(map(torch.numel, network.parameters())) < count - 200_000
    assert np.corrcoef(before, compute_outputs())[0, 1] > 0.97


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0", "0.3.0"])
def test_the_weights_of_each_release_load(tmp_path, version):
    for name in ("fast",) if version == "0.1.0" else ("fast", "accurate"):
        model = StoredModel.open(extract_released_model(version, name, tmp_path / name))
        network = RefinerNetwork(False, name == "accurate")
        load_weights(network, model)
        stored, loaded = read_weights(model.read("heads.onnx")), network.heads.state_dict()
        assert (names := stored.keys() & loaded.keys())
        assert all(torch.equal(loaded[x], stored[x].float()) for x in names)


def test_a_missing_weight_is_an_error_unless_it_is_optional():
    layer = torch.nn.Linear(2, 1)
    with pytest.raises(ModelError, match="lack 'bias' of Linear"):
        assign_weights(layer, {"weight": torch.ones(1, 2)})
    assign_weights(layer, {"weight": torch.zeros(1, 2)}, optional=("bias",))
    assert not layer.weight.any()


def run_graph(content, values):
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    outputs = session.run(None, {node.name: values[node.name] for node in session.get_inputs()})
    return values | {node.name: x for node, x in zip(session.get_outputs(), outputs, strict=True)}


@torch.no_grad()
def test_the_edge_and_embedding_graphs_agree_with_pytorch_on_a_batch(network, pixels):
    network.add_edge_head()
    network.add_embedding_head()
    files = export_refiner(network.eval())
    pixels, boxes = torch.cat([pixels, pixels.flip(1)]), torch.cat([BOXES, BOXES / 2])
    values = {"pixels": pixels.numpy(), "boxes": boxes.numpy()}
    for name in ("trunk", "pyramid", "embedding_map", "embedder"):
        values = run_graph(files[f"{name}.onnx"], values)
    trunk_maps = network.trunk(pixels)
    maps = network.pyramid(*trunk_maps)
    embeddings = network.embedder(network.embedding_map(*trunk_maps[1:], maps.context), boxes)
    assert values["edge_strength"].shape == (2, 96, 144)
    np.testing.assert_allclose(values["edge_strength"], maps.edges.sigmoid(), atol=5e-3)
    np.testing.assert_allclose(values["embedding"], embeddings, atol=5e-3)


@torch.no_grad()
def test_the_context_encoder_computes_the_features_of_dinov2(pixels):
    try:
        reference = timm.create_model(
            CONTEXT_BACKBONE.removeprefix("timm/"), pretrained=True, img_size=364
        ).eval()
    except OSError as error:
        pytest.skip(f"DINOv2 cannot be downloaded: {error}")
    encoder = ContextEncoder().eval()
    # 512 pixels give the 26 x 26 patches for which the position embeddings need no resampling.
    pixels = torch.from_numpy(cv2.resize(pixels[0].numpy(), (512, 512)))[None]
    image = resize_map(encoder.normalise_pixels(pixels), 364, 364)
    blocks = reference.forward_intermediates(
        image, [7, 11], output_fmt="NLC", intermediates_only=True
    )
    expected = torch.cat([torch.layer_norm(x, [384], eps=1e-6) for x in blocks], 2)
    torch.testing.assert_close(encoder(pixels).flatten(2).mT, expected, atol=5e-3, rtol=1e-3)
