"""Score proposals against a labelled data set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxscout.datasets import Sample
from boxscout.evaluation.coverage import REPORTED_COUNTS, Coverage
from boxscout.evaluation.detection import DetectionScores, score_detections
from boxscout.pipeline.results import Proposals

# The points of the curve of recall against the number of boxes.
CURVE_COUNTS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 200, 300, 500, 1000)
# COCO's object sizes, by area.
SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}


@dataclass(frozen=True)
class Evaluation:
    """The metrics of one method."""

    name: str
    coverage: Coverage
    detection: DetectionScores
    images: int
    boxes_per_image: float
    milliseconds: float | None  # per image, on one thread; None for a proposal file

    @classmethod
    def from_results(cls, name: str, results: Sequence[tuple[Sample, Proposals]]) -> Evaluation:
        """Evaluate each sample's ranked boxes."""
        return cls(
            name,
            Coverage.from_results(
                ((sample, result.boxes) for sample, result in results), (*CURVE_COUNTS, None)
            ),
            score_detections(results),
            len(results),
            float(np.mean([len(result) for _, result in results])),
            float(np.mean([sum(result.timings.values()) for _, result in results])) or None,
        )

    def get_ar_by_size(self, count: int) -> dict[str, float]:
        """AR for each size that has objects."""
        areas = self.coverage.areas
        groups = {name: (areas >= low) & (areas < high) for name, (low, high) in SIZES.items()}
        return self._get_ar_by_group(groups, count)

    def get_ar_by_class(self, count: int) -> dict[str, float]:
        """AR for each class."""
        labels = self.coverage.labels
        return self._get_ar_by_group(
            {str(label): labels == label for label in np.unique(labels)}, count
        )

    def to_dict(self) -> dict[str, Any]:
        detection = self.detection
        return {
            "name": self.name,
            "images": self.images,
            "objects": len(self.coverage.ious),
            "boxes_per_image": self.boxes_per_image,
            "ms_per_image": self.milliseconds,
            "at": {
                count: {**self.coverage.summarize(count), "AR one-to-one": detection.ar[count]}
                for count in REPORTED_COUNTS
            },
            "MABO of all boxes": self.coverage.compute_mabo(None),
            "AR@100 by size": self.get_ar_by_size(100),
            "AR@100 by class": self.get_ar_by_class(100),
            **detection.summarize(),
            **{f"m{name}": value for name, value in detection.mean_over_classes.items()},
            "by class": {name: scores.summarize() for name, scores in detection.by_class.items()},
        }

    def _get_ar_by_group(self, groups: dict[str, Any], count: int) -> dict[str, float]:
        return {
            name: self.coverage.filter_objects(mask).compute_average_recall(count)
            for name, mask in groups.items()
            if mask.any()
        }
