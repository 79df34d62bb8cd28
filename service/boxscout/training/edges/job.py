"""Train the edge network."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from boxscout.training.edges.examples import EdgeExample, compute_edge_loss
from boxscout.training.loop import Schedule, fit_model
from boxscout.training.reading import read_image
from boxscout.training.runs import Output, Run
from boxscout.training.segmented import SegmentedData
from boxscout_models.networks.backbone import BACKBONE, load_backbone
from boxscout_models.networks.edges.decoder import EdgeDecoder
from boxscout_models.networks.edges.export import export_edge_network
from boxscout_models.networks.precision import use_mixed_precision
from boxscout_models.store import StoredModel, make_seen_images_file

_BATCH_SIZE = 8
# The sampling weight of an image at each scale. Downscaled masks provide the outlines of small
# objects, which BSDS500 has few of.
_SEGMENTATION_WEIGHTS = {1.0: 0.75, 0.65: 0.25}
_MASK_WEIGHTS = {1.0: 0.15, 0.65: 0.25, 0.42: 0.25}


def train_edge_network(
    roots: Sequence[Path], output: Output, schedule: Schedule, device: torch.device
) -> StoredModel:
    """Train on BSDS500 and VOC directories, and write the model to ``output``."""
    data = SegmentedData.read(roots)
    recipe = {"backbone": BACKBONE, "batch_size": _BATCH_SIZE, **asdict(schedule)}
    with output:
        run = Run.start(output, data.record | recipe)
        files = _fit_network(data, schedule, run, device) | make_seen_images_file(data.fingerprints)
        with output.stage_model() as directory:
            StoredModel.write(directory, "edge-network", files, [run.record])
    return StoredModel.open(output.directory)


def _fit_network(
    data: SegmentedData, schedule: Schedule, run: Run, device: torch.device
) -> dict[str, bytes]:
    """Train the decoder, and return the network's ONNX files by name."""
    views = [
        (image, scale, weight)
        for image in data.images
        for scale, weight in (
            _MASK_WEIGHTS if image.objects_only else _SEGMENTATION_WEIGHTS
        ).items()
    ]
    examples = [
        EdgeExample.from_image(read_image(image.path).pixels, image, scale)
        for image, scale, _ in views
    ]
    weights = np.array([weight for _, _, weight in views])

    torch.manual_seed(schedule.seed)
    trunk = load_backbone(pretrained=True)[0].to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    decoder = EdgeDecoder().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def compute_losses(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        indexes = rng.choice(len(examples), _BATCH_SIZE, p=weights / weights.sum())
        crops = [examples[index].sample_crop(rng) for index in indexes]
        pixels, targets = (
            torch.tensor(np.stack(arrays), device=device) for arrays in zip(*crops, strict=True)
        )
        with use_mixed_precision(device):
            logits = decoder(*trunk(pixels))
        return {"edges": compute_edge_loss(logits.float(), targets)}

    fit_model(decoder, compute_losses, schedule, run)
    return export_edge_network(trunk.cpu(), decoder.cpu())
