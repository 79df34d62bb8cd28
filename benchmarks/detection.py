"""VOC2007's mean average precision."""

from collections.abc import Sequence

import numpy as np

from boxscout import Proposals
from boxscout.datasets import Sample, stack_boxes
from boxscout.datasets.classes import get_class_key
from boxscout_core import box_iou


def compute_mean_average_precision(
    samples: Sequence[Sample], results: Sequence[Proposals]
) -> float:
    """At IoU 0.5, by eleven points. A detection may spell its class as COCO does."""
    classes = {annotation.label for sample in samples for annotation in sample.scored_objects}
    precisions = []
    for label in classes:
        outcomes = [
            outcome
            for sample, detections in zip(samples, results, strict=True)
            for outcome in _match_detections(sample, label, detections)
        ]
        hits = np.cumsum([hit for _, hit in sorted(outcomes, key=lambda outcome: -outcome[0])])
        total = sum(
            annotation.label == label for sample in samples for annotation in sample.scored_objects
        )
        precision = hits / np.arange(1, len(hits) + 1)
        precisions += [precision[10 * hits >= tenth * total].max(initial=0) for tenth in range(11)]
    return 100 * float(np.mean(precisions))


def _match_detections(sample: Sample, label: str, results: Proposals) -> list[tuple[float, bool]]:
    """Each detection's confidence, and whether it is right. Difficult objects do not count."""
    objects = [annotation for annotation in sample.objects if annotation.label == label]
    confidences = results.scores * results.confidences
    overlaps, matched_indexes, outcomes = box_iou(results.boxes, stack_boxes(objects)), set(), []
    for index in np.argsort(-confidences):
        if get_class_key(results.labels[index]) != get_class_key(label):
            continue
        if overlaps[index].max(initial=0) < 0.5:
            outcomes.append((confidences[index], False))
        elif not objects[best := overlaps[index].argmax()].difficult:
            outcomes.append((confidences[index], best not in matched_indexes))
            matched_indexes.add(best)
    return outcomes
