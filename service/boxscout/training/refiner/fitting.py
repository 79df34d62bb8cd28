"""Fits the weights of a refiner, or of a teacher and its student."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import nn

from boxscout.training.loop import Schedule, fit_model
from boxscout.training.refiner.batches import BatchSampler
from boxscout.training.runs import CHECKPOINT, Run
from boxscout_models.networks.edges.decoder import EdgeNetwork
from boxscout_models.networks.edges.export import load_edge_network
from boxscout_models.networks.refiner.export import FORMAT_3_LAYERS, load_weights
from boxscout_models.networks.refiner.losses import Losses
from boxscout_models.networks.refiner.network import RefinerNetwork
from boxscout_models.networks.refiner.objective import Batch
from boxscout_models.networks.weights import assign_weights
from boxscout_models.store import SHIPPED, StoredModel

# Factors on the learning rate. With few images, a backbone that learns quickly overfits.
_IMAGE_COUNTS, _BACKBONE_FACTORS = (50, 1000), (0.15, 0.5)
_HEAD_FACTOR = 0.6
# The layers that a checkpoint of format 1 or 2 lacks.
_OPTIONAL_WEIGHTS = tuple(f"{part}.{x}" for part, names in FORMAT_3_LAYERS.items() for x in names)


def create_network(start: StoredModel | None, reads_context: bool) -> RefinerNetwork:
    """With the weights of ``start``, or else the backbone's from ImageNet and every head."""
    network = RefinerNetwork(start is None, reads_context)
    if start:
        load_weights(network, start)
    else:
        network.add_edge_head()
        network.add_embedding_head()
    return network.eval()


def add_embedding_head(network: RefinerNetwork) -> None:
    """A new head starts from that of the shipped ``fast``, in the layers that fit."""
    if network.embedder:
        return
    network.add_embedding_head()
    shipped = create_network(StoredModel.open(SHIPPED / "fast"), reads_context=False)
    weights = {
        name: weight
        for name, weight in shipped.state_dict().items()
        if name.startswith("embed") and not (network.reads_context and "from_context" in name)
    }
    network.load_state_dict(weights, strict=False)


def restore_network(run: Run, reads_context: bool) -> RefinerNetwork:
    """With the layers, widths and weights of the run's checkpoint, and no other trained layer."""
    weights = torch.load(run.directory / CHECKPOINT, map_location="cpu")["model"]
    network = RefinerNetwork(False, reads_context)
    if any(name.startswith("pyramid.edge_head.") for name in weights):
        network.add_edge_head()
    if any(name.startswith("embedder.") for name in weights):
        network.add_embedding_head()
    assign_weights(network, weights, _OPTIONAL_WEIGHTS)
    return network.eval()


def fit_network(
    network: nn.Module,
    compute_losses: Callable[[Batch, EdgeNetwork], Losses],
    sampler: BatchSampler,
    schedule: Schedule,
    run: Run,
    device: torch.device,
    get_rate_factor: Callable[[str], float],
) -> None:
    """Leaves the network on the CPU, whichever device trained it."""
    edge_teacher = load_edge_network(StoredModel.open(SHIPPED / "network"))
    for module in (network, edge_teacher):
        module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    batches: Iterator[Batch] | None = None

    def compute_step_losses(step: int, rng: np.random.Generator) -> Losses:
        nonlocal batches
        batches = batches or sampler.load_batches(range(step, schedule.steps), device)
        batch = next(batches)
        torch.manual_seed(int(rng.integers(2**63)))
        return compute_losses(batch, edge_teacher)

    fit_model(
        network, compute_step_losses, schedule, run, "training", get_rate_factor, _OPTIONAL_WEIGHTS
    )
    network.cpu()


def make_rate_factors(image_count: int) -> Callable[[str], float]:
    """From the name of a ``RefinerNetwork``'s parameter to the factor on its learning rate."""
    backbone_factor = np.interp(np.log(image_count), np.log(_IMAGE_COUNTS), _BACKBONE_FACTORS)
    return partial(_get_rate_factor, float(backbone_factor))


def _get_rate_factor(backbone_factor: float, name: str) -> float:
    if name.startswith("pyramid.upper"):
        return backbone_factor
    return _HEAD_FACTOR if name.startswith("heads") and "sides" not in name else 1.0
