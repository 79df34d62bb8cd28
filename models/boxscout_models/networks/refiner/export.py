"""From a refiner's modules to the ONNX files of a model directory, and back."""

import onnx
import torch
from torch import Tensor

from boxscout_models.networks.backbone import TRUNK_CHANNELS
from boxscout_models.networks.quantise import quantise_model
from boxscout_models.networks.refiner.branches import (
    EVIDENCE_SIZE,
    Classifier,
    Rejector,
    make_classifier_inputs,
)
from boxscout_models.networks.refiner.context import CONTEXT_CHANNELS, ContextEncoder
from boxscout_models.networks.refiner.heads import VECTOR_SIZE
from boxscout_models.networks.refiner.network import RefinerNetwork
from boxscout_models.networks.refiner.pyramid import POOLED_CHANNELS
from boxscout_models.networks.refiner.sampling import build_atlas
from boxscout_models.networks.refiner.sides import compute_running_sums
from boxscout_models.networks.tracing import EXAMPLE_PIXELS, export_graph, export_trunk, trace_graph
from boxscout_models.networks.weights import assign_weights, read_weights
from boxscout_models.runtime.sessions import get_weights_file_name
from boxscout_models.store import StoredModel
from boxscout_models.store.manifest import CONTEXT, EMBEDDER, EMBEDDING_MAP, LABELS

_NETWORK_FILES = ("trunk.onnx", "pyramid.onnx", "heads.onnx", "gradient.onnx")
# The layers that format 3 added.
FORMAT_3_LAYERS = {"pyramid": ("fine.", "any_outputs."), "heads": ("sides.", "any_output.")}

_HEAD_INPUTS = ("level_atlas", "level_sums_down", "level_sums_across")
_CELLS = "cell_boxes:4,cell_objectness,cell_any_objectness,cell_quality"
_BOX_OUTPUTS = "regressed:4,objectness,any_objectness,iou"

_EXTENT = torch.tensor([96.0, 64.0])
_BOXES = torch.tensor([[[0.0, 0, 20, 30], [0, 0, 150, 100], [0, 0, 300, 400]]])


@torch.no_grad()
def export_context(encoder: ContextEncoder) -> dict[str, bytes]:
    """The files that give a refiner DINOv2's features, by name."""
    return quantise_model(
        trace_graph(encoder, encoder, {"pixels": EXAMPLE_PIXELS}, ["context"]), CONTEXT
    )


@torch.no_grad()
def export_refiner(network: RefinerNetwork) -> dict[str, bytes]:
    """The files of a refiner, by name."""
    pyramid, heads = network.pyramid.eval(), network.heads

    def run_pyramid(*inputs: Tensor) -> tuple[Tensor, ...]:
        levels, fine, cells, context, edges = pyramid(*inputs)
        probabilities = torch.stack(
            [cells.objectness, cells.any_objectness, cells.quality], 1
        ).sigmoid()
        results = (
            build_atlas(levels),
            *compute_running_sums(fine),
            *(level.permute(0, 2, 3, 1) for level in levels[1:]),
            torch.cat([cells.boxes.transpose(1, 2), probabilities], 1).transpose(1, 2),
        )
        results += () if network.reads_context else (context,)
        return results if edges is None else (*results, edges.sigmoid())

    def run_heads(extent: Tensor, boxes: Tensor, atlas: Tensor, *sums: Tensor) -> list[Tensor]:
        results = heads(atlas, sums, extent, boxes)
        probabilities = torch.cat(
            [results.objectness, results.any_objectness, results.iou], 2
        ).sigmoid()
        return [torch.cat([results.boxes, probabilities], 2), results.vector]

    def run_gradient(extent: Tensor, boxes: Tensor, atlas: Tensor) -> Tensor:
        return torch.cat(heads.compute_iou_and_gradient(atlas, extent, boxes), 2)

    inputs = dict(zip(TRUNK_CHANNELS, network.trunk(EXAMPLE_PIXELS), strict=True))
    outputs = [*_HEAD_INPUTS, "level16", "level32", _CELLS]
    if network.reads_context:
        inputs["context"] = torch.zeros(1, CONTEXT_CHANNELS, 3, 5)
    else:
        outputs.append("context")
    if pyramid.edge_head:
        outputs.append("edge_strength")
    values = inputs | dict(zip(outputs, run_pyramid(*inputs.values()), strict=True))
    maps = [(name, values[name]) for name in _HEAD_INPUTS]
    geometry = {"extent": _EXTENT, "boxes": _BOXES}
    return {
        "trunk.onnx": export_trunk(network.trunk),
        "pyramid.onnx": export_graph(pyramid, run_pyramid, inputs, outputs),
        "heads.onnx": export_graph(
            heads, run_heads, geometry | dict(maps), [_BOX_OUTPUTS, "vector"]
        ),
        "gradient.onnx": export_graph(
            heads, run_gradient, geometry | dict(maps[:1]), ["iou,gradient:4"]
        ),
    } | _export_embedding_head(network, values)


def _export_embedding_head(network: RefinerNetwork, maps: dict[str, Tensor]) -> dict[str, bytes]:
    """Two graphs of their own, so that only a request that needs embeddings runs them."""
    if not (network.embedding_map and network.embedder):
        return {}
    mapper, embedder = network.embedding_map.eval(), network.embedder
    inputs = {name: maps[name] for name in ("stride4", "stride8", "stride16", "context")}
    box_inputs = {"level8_embedding": mapper(*inputs.values()), "boxes": _BOXES}
    return {
        EMBEDDING_MAP: export_graph(mapper, mapper, inputs, ["level8_embedding"]),
        EMBEDDER: export_graph(embedder, embedder, box_inputs, ["embedding"]),
    }


@torch.no_grad()
def export_rejector(rejector: Rejector) -> dict[str, bytes]:
    """The file of one stage of the cascade, by name."""
    inputs = {
        f"level{rejector.stage.stride}": torch.zeros(1, 2, 3, POOLED_CHANNELS),
        "boxes": _BOXES,
        "evidence": torch.zeros(1, 3, EVIDENCE_SIZE),
    }
    return {rejector.stage.file: export_graph(rejector, rejector, inputs, ["margin"])}


@torch.no_grad()
def export_classifier(classifier: Classifier) -> dict[str, bytes]:
    """The file that labels boxes, by name."""

    def classify_boxes(context: Tensor, extent: Tensor, boxes: Tensor, vector: Tensor) -> Tensor:
        logits = classifier(make_classifier_inputs(context, extent, boxes, vector).flatten(0, 1))
        return torch.softmax(logits, 1)[:, :-1].reshape(*boxes.shape[:2], -1)

    inputs = {
        "context": torch.zeros(1, classifier.hidden.in_features - VECTOR_SIZE, 4, 5),
        "extent": _EXTENT,
        "boxes": _BOXES,
        "vector": torch.zeros(1, 3, VECTOR_SIZE),
    }
    return {LABELS: export_graph(classifier, classify_boxes, inputs, ["probabilities"])}


def read_network_files(model: StoredModel) -> dict[str, bytes]:
    """The files of a refiner's network, ready for a new classifier."""
    names = (*_NETWORK_FILES, EMBEDDING_MAP, EMBEDDER)
    files = {name: model.read(name) for name in names if name in model.manifest.files}
    pyramid = onnx.load_from_string(files["pyramid.onnx"])
    graph = pyramid.graph
    # Format 1 had no classes, and so gave no map for them. Its coarsest level serves.
    if "context" not in (value.name for value in (*graph.input, *graph.output)):
        transpose = onnx.helper.make_node("Transpose", ["level32"], ["context"], perm=[0, 3, 1, 2])
        graph.node.append(transpose)
        graph.output.append(onnx.helper.make_empty_tensor_value_info("context"))
        files["pyramid.onnx"] = pyramid.SerializeToString()
    return files


def load_weights(network: RefinerNetwork, model: StoredModel) -> None:
    """Load a refiner's weights into the network, and add its optional heads."""
    files = model.manifest.files
    weights = {x: read_weights(model.read(f"{x}.onnx")) for x in ("trunk", "pyramid", "heads")}
    is_before_format_3 = "fine.strips.weight" not in weights["pyramid"]
    optional: dict[str, tuple[str, ...]] = dict(FORMAT_3_LAYERS) if is_before_format_3 else {}
    if "edge_head.output.weight" in weights["pyramid"]:
        network.add_edge_head()
    if network.reads_context != (CONTEXT in files):
        optional["pyramid"] = ("neck.", *optional.get("pyramid", ()))
    elif EMBEDDER in files:
        network.add_embedding_head()
        weights["embedding_map"] = read_weights(model.read(EMBEDDING_MAP))
        weights["embedder"] = read_weights(model.read(EMBEDDER))
    for part, part_weights in weights.items():
        assign_weights(network.get_submodule(part), part_weights, optional.get(part, ()))


def load_context_encoder(model: StoredModel) -> ContextEncoder:
    """A refiner's DINOv2 as a PyTorch module."""
    encoder = ContextEncoder(pretrained=False)
    assign_weights(
        encoder, read_weights(model.read(CONTEXT), model.read(get_weights_file_name(CONTEXT)))
    )
    return encoder
