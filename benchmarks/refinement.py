"""Accuracy of the predicted IoU, and the gain of ``refine`` on jittered and DETR boxes."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import detectors
from benchmarks.common import SharedNetworks, print_table
from boxscout import Proposals, Proposer
from boxscout.datasets import read_dataset, stack_boxes
from boxscout_core import box_iou
from boxscout_core.boxes import clip_boxes, compute_box_sizes

_STEPS = (0, 5)
_MATCHED_IOU, _MIN_DETR_SCORE = 0.5, 0.5


def jitter_boxes(
    objects: np.ndarray, size: tuple[int, int], rng: np.random.Generator
) -> np.ndarray:
    """One box for each object, with an IoU from 0.5 to 0.8."""
    boxes, is_pending = objects.copy(), np.ones(len(objects), np.bool_)
    for _ in range(200):
        shifted = objects + rng.uniform(-0.25, 0.25, objects.shape) * np.tile(
            compute_box_sizes(objects), 2
        )
        boxes[is_pending] = clip_boxes(shifted, *size)[is_pending]
        is_pending = np.abs(box_iou(boxes, objects).diagonal() - 0.65) > 0.15
        if not is_pending.any():
            break
    return boxes


def match_detections(detections: Proposals, objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A detector's confident boxes that overlap an object, and those objects."""
    boxes = clip_boxes(
        detections.boxes[detections.scores >= _MIN_DETR_SCORE], detections.width, detections.height
    )
    overlaps = box_iou(boxes, objects)
    hits = np.flatnonzero(overlaps.max(1, initial=0) >= _MATCHED_IOU)
    return boxes[hits], objects[[overlaps[index].argmax() for index in hits]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take only every nth image")
    parser.add_argument("--refiner", default="fast")
    parser.add_argument("--detr", action="store_true", help="refine DETR's boxes, not loose ones")
    parser.add_argument("--keep", type=Path, help="a cache directory for DETR's results")
    arguments = parser.parse_args()
    proposer, rng = Proposer(), np.random.default_rng(0)
    SharedNetworks(proposer)
    propose, refine = (
        partial(x, refiner=arguments.refiner) for x in (proposer.propose, proposer.refine)
    )
    detr = detectors.cache_detector(detectors.run_detr, arguments.keep)
    predicted, true, ious = [], [], []
    for sample in read_dataset(arguments.dataset).samples[:: arguments.every]:
        objects, result = stack_boxes(sample.scored_objects), propose(sample.path, method="dense")
        predicted.append(result.ious)
        true.append(box_iou(result.boxes, objects).max(1, initial=0))
        if arguments.detr:
            jittered, objects = match_detections(detr(sample.path.read_bytes()), objects)
        else:
            jittered = jitter_boxes(objects, (result.width, result.height), rng)
        tight = (
            refine(sample.path, jittered, refine_steps=step_count).boxes for step_count in _STEPS
        )
        ious.append([box_iou(boxes, objects).diagonal() for boxes in (jittered, *tight)])
    predicted, true = np.concatenate(predicted), np.concatenate(true)
    correlation = np.corrcoef(predicted[true > 0.5], true[true > 0.5])[0, 1]
    print(f"Correlation of predicted and true IoU, over boxes above 0.5: {correlation:.3f}")
    means = [f"{mean:.4f}" for mean in np.hstack(ious).mean(1)]
    print_table(["As given", *(f"{step_count} steps" for step_count in _STEPS)], [means])


if __name__ == "__main__":
    main()
