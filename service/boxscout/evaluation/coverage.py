"""Recall metrics for ranked boxes. Each object is matched to its best box."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from boxscout.datasets import Sample, stack_boxes
from boxscout_core import box_iou
from boxscout_core.arrays import Floats
from boxscout_core.boxes import compute_box_sizes

AR_THRESHOLDS = np.linspace(0.5, 0.95, 10)
REPORTED_COUNTS = (10, 100, 1000)
# An IoU that equals a threshold must reach it despite float32 rounding.
_IOU_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Coverage:
    """The best IoU that each object gets from the first n boxes, for each n in ``counts``."""

    counts: Sequence[int | None]  # None means all boxes
    ious: Floats  # (objects, counts)
    labels: NDArray[np.str_]
    areas: Floats

    @classmethod
    def from_results(
        cls,
        results: Iterable[tuple[Sample, Floats]],
        counts: Sequence[int | None] = (*REPORTED_COUNTS, None),
    ) -> Coverage:
        """Measure each sample's ranked boxes; difficult objects and crowds are left out."""
        ious, objects = [np.empty((0, len(counts)), np.float32)], []
        for sample, boxes in results:
            overlaps = box_iou(stack_boxes(sample.scored_objects), boxes)
            ious.append(np.stack([overlaps[:, :count].max(1, initial=0) for count in counts], 1))
            objects += sample.scored_objects
        labels = np.array([obj.label for obj in objects], np.str_)
        return cls(
            counts, np.concatenate(ious), labels, compute_box_sizes(stack_boxes(objects)).prod(1)
        )

    def filter_objects(self, mask: NDArray[np.bool_]) -> Coverage:
        """The coverage of the objects where ``mask``, of shape (objects,), is true."""
        return Coverage(self.counts, self.ious[mask], self.labels[mask], self.areas[mask])

    def compute_recall(self, count: int | None, iou: float) -> float:
        """The percentage of objects that one of the first boxes overlaps by ``iou`` or more."""
        return 100 * float(np.mean(self._get_best_ious(count) >= iou - _IOU_TOLERANCE))

    def compute_average_recall(self, count: int | None) -> float:
        """Recall averaged over IoU 0.50 to 0.95."""
        return float(np.mean([self.compute_recall(count, iou) for iou in AR_THRESHOLDS]))

    def compute_mabo(self, count: int | None) -> float:
        """The mean over classes of the average best overlap."""
        ious = self._get_best_ious(count)
        return float(
            np.mean([ious[self.labels == label].mean() for label in np.unique(self.labels)])
        )

    def summarize(self, count: int | None) -> dict[str, float]:
        """The four metrics that are reported for the first ``count`` boxes."""
        return {
            "R50": self.compute_recall(count, 0.5),
            "R70": self.compute_recall(count, 0.7),
            "AR": self.compute_average_recall(count),
            "MABO": self.compute_mabo(count),
        }

    def _get_best_ious(self, count: int | None) -> Floats:
        return self.ious[:, self.counts.index(count)]
