"""The large detectors that the refiners are compared with. They need the `train` extra."""

from functools import cache
from pathlib import Path

import numpy as np
from joblib import Memory

from boxscout import Proposals
from boxscout.datasets import stack_boxes
from boxscout.pipeline.images import load_image

DETR = "facebook/detr-resnet-50"


def run_owl_vit(encoded: bytes) -> Proposals:
    """As `boxscout train label --no-sam` runs it, but its best boxes however low they score."""
    image = load_image(encoded)
    detections = _load_owl_vit()(image.pixels, min_score=0)
    scores = np.float32([detection.score for detection in detections])
    return Proposals(image.width, image.height, stack_boxes(detections), scores)


def run_detr(encoded: bytes) -> Proposals:
    """All 100 of its boxes, at a short side of 400."""
    import torch

    image, (processor, model) = load_image(encoded), _load_detr()
    planes = torch.tensor(image.pixels).permute(2, 0, 1)
    with torch.no_grad():
        outputs = model(
            **processor(planes, return_tensors="pt", input_data_format="channels_first")
        )
    (detections,) = processor.post_process_object_detection(outputs, 0, [image.pixels.shape[:2]])
    boxes, scores, labels = (
        detections[name][detections["scores"].argsort(descending=True, stable=True)].numpy()
        for name in ("boxes", "scores", "labels")
    )
    names = [model.config.id2label[class_id] for class_id in labels.tolist()]
    return Proposals(
        image.width, image.height, boxes, scores, labels=names, confidences=np.ones_like(scores)
    )


def cache_detector(detector, directory: Path | None):
    """The detector, with its results cached in a directory, since each takes a second or so."""
    return Memory(directory, verbose=0).cache(detector)


@cache
def _load_owl_vit():
    import torch

    from boxscout.training.teachers import OwlVit

    torch.set_num_threads(1)
    return OwlVit(torch.device("cpu"))


@cache
def _load_detr():
    import torch
    from transformers import AutoImageProcessor, DetrForObjectDetection

    torch.set_num_threads(1)
    size = {"shortest_edge": 400, "longest_edge": 666}
    processor = AutoImageProcessor.from_pretrained(DETR, size=size)
    return processor, DetrForObjectDetection.from_pretrained(DETR).eval()
