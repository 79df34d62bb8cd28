"""Queries for search by example: given one object of a class, find the others in its image."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxscout.datasets import Sample, stack_boxes
from boxscout_core import box_iou
from boxscout_core.arrays import Floats

_MATCH_IOU = 0.5


class Query(NamedTuple):
    """A (1, 4) example box, and its image with only the other objects of that class."""

    example: Floats
    sample: Sample

    def find_scored_rows(self, boxes: Floats) -> NDArray[np.intp]:
        """The indexes of the (n, 4) boxes that do not cover the example."""
        return np.flatnonzero(box_iou(boxes, self.example)[:, 0] < _MATCH_IOU)

    def compute_average_precision(self, boxes: Floats) -> float:
        """AP at IoU 0.5 of ranked (n, 4) boxes, in percent, without interpolation."""
        ious = box_iou(boxes[self.find_scored_rows(boxes)], stack_boxes(self.sample.objects))
        matched_ranks = np.flatnonzero(ious.max(1) >= _MATCH_IOU)
        _, first_matches = np.unique(ious.argmax(1)[matched_ranks], return_index=True)
        ranks = np.sort(matched_ranks[first_matches])
        precisions = np.arange(1, len(ranks) + 1) / (ranks + 1)
        return 100 * float(precisions.sum()) / len(self.sample.objects)


def list_queries(samples: Iterable[Sample]) -> list[Query]:
    """One query for each class with several objects in an image. Its first box is the example."""
    queries = []
    for sample in samples:
        for label in dict.fromkeys(labelled.label for labelled in sample.scored_objects):
            example, *others = (x for x in sample.scored_objects if x.label == label)
            if others:
                queries.append(Query(stack_boxes([example]), replace(sample, objects=others)))
    return queries
