"""Narrows a refiner's backbone before it is trained."""

from copy import deepcopy

import torch
from torch import nn
from torch.nn import functional

from boxscout.training.loop import Schedule
from boxscout.training.refiner.batches import BatchSampler
from boxscout.training.refiner.fitting import fit_network
from boxscout.training.runs import Run
from boxscout_models.networks.backbone import TRUNK_CHANNELS
from boxscout_models.networks.pruning import prune_channels
from boxscout_models.networks.refiner.losses import Losses
from boxscout_models.networks.refiner.network import RefinerNetwork
from boxscout_models.networks.refiner.objective import Batch
from boxscout_models.networks.unfreezing import unfreeze_folded_layers

_PRUNING_VIEW_COUNT = 128
_MAX_RECOVERY_STEPS, _RECOVERY_LEARNING_RATE = 300, 0.012


def prune_network(
    network: RefinerNetwork, part: nn.Module, fraction: float, sampler: BatchSampler
) -> None:
    """Drop a fraction of the expansion channels in one part of the network."""

    def run_examples() -> None:
        step = view_count = 0
        while view_count < _PRUNING_VIEW_COUNT:
            batch = sampler[step].to(network.trunk.mean.device)
            network.pyramid(*network.trunk(batch.pixels), batch.context)
            step, view_count = step + 1, view_count + len(batch.pixels)

    prune_channels(part, 1 - fraction, run_examples)


def prune_trunk(
    network: RefinerNetwork,
    fraction: float,
    sampler: BatchSampler,
    schedule: Schedule,
    run: Run,
    device: torch.device,
) -> None:
    """Prune the trunk, then train it to give its former maps, which the pyramids expect."""
    original = deepcopy(network.to(device))
    prune_network(network, network.trunk, fraction, sampler)

    def compute_losses(batch: Batch, edge_teacher: object) -> Losses:
        pairs = zip(network.run_trunk(batch.pixels), original.run_trunk(batch.pixels), strict=True)
        return {
            name: functional.mse_loss(actual.float(), expected.float()) / expected.float().var()
            for name, (actual, expected) in zip(TRUNK_CHANNELS, pairs, strict=True)
        }

    steps = min(_MAX_RECOVERY_STEPS, schedule.steps)
    recovery = Schedule(steps, _RECOVERY_LEARNING_RATE, schedule.seed)
    with unfreeze_folded_layers(network.trunk):
        subrun = run.make_subrun("trunk")
        fit_network(network.trunk, compute_losses, sampler, recovery, subrun, device, lambda _: 1)
