"""Detection metrics: average precision, and the score threshold with the best F1."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxscout.datasets import Sample
from boxscout.datasets.classes import map_class_names
from boxscout.evaluation.coverage import REPORTED_COUNTS
from boxscout.evaluation.matching import Matches, match_boxes
from boxscout.pipeline.results import Proposals

# As in pycocotools, AP reads precision at these recalls, from this many boxes of each image.
RECALLS = np.linspace(0, 1, 101)
AP_BOXES = 100


@dataclass(frozen=True)
class DetectionScores:
    """Percentages. Precision, recall and F1 are at IoU 0.5, for the boxes from ``threshold`` up."""

    ap50: float
    ap: float
    precision: float
    recall: float
    f1: float
    threshold: float  # the ``min_score`` that gives the best F1
    ar: dict[int, float]  # one-to-one average recall, by number of boxes
    precisions: NDArray[np.float64]  # at IoU 0.5 and each of RECALLS
    f1_curve: NDArray[np.float64]  # rows of a threshold and its F1
    by_class: dict[str, DetectionScores] = field(default_factory=dict)

    @property
    def mean_over_classes(self) -> dict[str, float]:
        """mAP50 and mAP, if the boxes have classes."""
        rows = [(scores.ap50, scores.ap) for scores in self.by_class.values()]
        return dict(zip(("AP50", "AP"), np.mean(rows, 0).tolist(), strict=True)) if rows else {}

    def summarize(self) -> dict[str, float]:
        return {
            "AP50": self.ap50,
            "AP": self.ap,
            "precision": self.precision,
            "recall": self.recall,
            "F1": self.f1,
            "threshold": self.threshold,
        }


def score_detections(results: Iterable[tuple[Sample, Proposals]]) -> DetectionScores:
    """Class-agnostic metrics, and per-class metrics if the results have labels."""
    # pycocotools breaks ties between scores by the images' ids.
    ordered = sorted(results, key=lambda pair: (isinstance(pair[0].id, str), pair[0].id))
    overall = _get_metrics(
        [match_boxes(sample.objects, result.boxes, result.scores) for sample, result in ordered]
    )
    predicted = sorted({str(label) for _, result in ordered for label in result.labels or ()})
    if not predicted:
        return overall
    classes = sorted({obj.label for sample, _ in ordered for obj in sample.scored_objects})
    renames = map_class_names(predicted, classes)
    by_score, by_class_score = defaultdict[str, list[Matches]](list), defaultdict(list)
    for sample, result in ordered:
        labels = np.array([renames[str(label)] for label in result.labels or ()], np.str_)
        class_scores = result.scores * (1 if result.confidences is None else result.confidences)
        for name in {*labels.tolist(), *(obj.label for obj in sample.objects)} & {*classes}:
            objects = [obj for obj in sample.objects if obj.label == name]
            indexes = np.flatnonzero(labels == name)
            boxes, scores = result.boxes[indexes], class_scores[indexes]
            by_score[name].append(match_boxes(objects, boxes, result.scores[indexes]))
            order = np.argsort(-scores, kind="stable")
            by_class_score[name].append(match_boxes(objects, boxes[order], scores[order]))
    by_class = {}
    for name in classes:
        # AP ranks by score times confidence. The threshold is a `min_score`, so F1 does not.
        ap, f1 = _get_metrics(by_class_score[name]), _get_metrics(by_score[name])
        by_class[name] = replace(f1, ap50=ap.ap50, ap=ap.ap, precisions=ap.precisions)
    return replace(overall, by_class=by_class)


def _get_metrics(images: Sequence[Matches]) -> DetectionScores:
    object_count = max(1, sum(image.object_count for image in images))
    ar = {
        count: 100
        * float(sum(image.tp[:, :count].sum(1).mean() for image in images))
        / object_count
        for count in REPORTED_COUNTS
    }
    _, tp, fp = _accumulate_counts(images, slice(None), AP_BOXES)
    precisions = 100 * np.stack(
        [_sample_pr_curve(*counts, object_count) for counts in zip(tp, fp, strict=True)]
    )

    scores, (tp,), (fp,) = _accumulate_counts(images, slice(1), None)
    if not len(scores):
        return DetectionScores(0, 0, 0, 0, 0, 0, ar, precisions[0], np.empty((0, 2)))
    # A threshold cannot separate equal scores. The midpoint of two scores maximises the margin.
    cut_indexes = np.flatnonzero(np.diff(scores, append=-np.inf))
    thresholds = (scores[cut_indexes] + scores[np.minimum(cut_indexes + 1, len(scores) - 1)]) / 2
    tp, fp = tp[cut_indexes], fp[cut_indexes]
    f1 = 200 * tp / (tp + fp + object_count)
    best_index = f1.argmax()
    return DetectionScores(
        float(precisions[0].mean()),
        float(precisions.mean()),
        float(100 * tp[best_index] / max(1, tp[best_index] + fp[best_index])),
        float(100 * tp[best_index] / object_count),
        float(f1[best_index]),
        float(thresholds[best_index]),
        ar,
        precisions[0],
        np.stack([thresholds, f1], 1),
    )


def _accumulate_counts(
    images: Sequence[Matches], thresholds: slice, count: int | None
) -> tuple[NDArray[np.float64], NDArray[Any], NDArray[Any]]:
    """All scores in descending order, and the cumulative true and false positive counts."""
    scores = np.concatenate([image.scores[:count] for image in images], dtype=np.float64)
    order = np.argsort(-scores, kind="stable")
    tp = np.hstack([image.tp[thresholds, :count] for image in images])[:, order]
    fp = np.hstack([image.fp[thresholds, :count] for image in images])[:, order]
    return scores[order], tp.cumsum(1), fp.cumsum(1)


def _sample_pr_curve(tp: NDArray[Any], fp: NDArray[Any], object_count: int) -> NDArray[np.float64]:
    """The maximum precision at or above each of RECALLS; 0 if that recall is not reached."""
    precision = np.append(tp / (tp + fp).clip(1), 0)
    envelope: NDArray[np.float64] = np.maximum.accumulate(precision[::-1])[::-1]
    return envelope[np.searchsorted(tp / object_count, RECALLS)]
