"""From the edge network's modules to the ONNX files of a model directory, and back."""

import torch

from boxscout_models.networks.backbone import TRUNK_CHANNELS, Trunk, load_backbone
from boxscout_models.networks.edges.decoder import EdgeDecoder, EdgeNetwork
from boxscout_models.networks.tracing import EXAMPLE_PIXELS, export_graph, export_trunk
from boxscout_models.networks.weights import assign_weights, read_weights
from boxscout_models.store import StoredModel


@torch.no_grad()
def export_edge_network(trunk: Trunk, decoder: EdgeDecoder) -> dict[str, bytes]:
    """The files of an edge network, by name."""
    maps = dict(zip(TRUNK_CHANNELS, trunk(EXAMPLE_PIXELS), strict=True))
    return {
        "trunk.onnx": export_trunk(trunk),
        "decoder.onnx": export_graph(
            decoder, lambda *maps: decoder(*maps).sigmoid(), maps, ["strength"]
        ),
    }


def load_edge_network(model: StoredModel) -> EdgeNetwork:
    """A stored edge network as a PyTorch module, in evaluation mode."""
    network = EdgeNetwork(load_backbone(pretrained=False)[0])
    for part, module in network.named_children():
        assign_weights(module, read_weights(model.read(f"{part}.onnx")))
    return network.eval()
