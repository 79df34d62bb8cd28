"""Evaluate a model on held-out images, through the pipeline."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, logit

from boxscout.datasets import Dataset, Sample, compute_fingerprint
from boxscout.evaluation.coverage import Coverage
from boxscout.evaluation.detection import score_detections
from boxscout.evaluation.matching import match_boxes
from boxscout.pipeline.options import NO_REFINER
from boxscout.pipeline.proposer import Proposer
from boxscout.pipeline.results import Proposals
from boxscout.training.reporting import log_progress
from boxscout_models.store import StoredModel

# A table row, keyed by column heading.
Row = dict[str, str | int | float]

_MAX_IMAGES = 150
# Keeps the fit finite if every true positive scores above every false positive.
_SLOPE_PENALTY = 1e-3


class ModelEvaluator:
    """Runs one model over labelled images."""

    def __init__(self, model: StoredModel) -> None:
        self._model, self._is_refiner = model, model.manifest.kind == "refiner"
        self._proposer = Proposer("cpu", models=[model])

    def detect_objects(self, samples: Sequence[Sample]) -> list[tuple[Sample, Proposals]]:
        """A refiner's ``distinct`` boxes, before any threshold."""
        return self._propose_all(samples, refiner=self._model.name, distinct=True, min_score=0)

    def compute_recall_row(self, samples: Sequence[Sample]) -> Row:
        """Recall with default options. An edge model runs without a refiner, at a higher top_k."""
        min_k, max_k = (10, 100) if self._is_refiner else (100, 1000)
        options: dict[str, Any] = {"refiner": self._model.name}
        if not self._is_refiner:
            options = {"refiner": NO_REFINER, "edges": self._model.name}
        results = self._propose_all(samples, top_k=max_k, **options)
        coverage = Coverage.from_results(
            ((sample, result.boxes) for sample, result in results), [min_k, max_k]
        )
        return {
            "Images": len(samples),
            "Objects": len(coverage.ious),
            f"R50@{min_k}": coverage.compute_recall(min_k, 0.5),
            f"R50@{max_k}": coverage.compute_recall(max_k, 0.5),
            f"AR@{max_k}": coverage.compute_average_recall(max_k),
        }

    def _propose_all(
        self, samples: Sequence[Sample], **options: Any
    ) -> list[tuple[Sample, Proposals]]:
        paths = (sample.path for sample in samples)
        results = self._proposer.propose_many(paths, **options)
        return list(zip(log_progress(samples, f"scoring {self._model.name}"), results, strict=True))


def exclude_seen_images(
    datasets: Iterable[Dataset], seen: frozenset[str]
) -> list[tuple[Dataset, int]]:
    """Each data set with scored objects, without the images in ``seen``, and how many those are."""
    results = []
    for dataset in datasets:
        samples = [
            sample for sample in dataset.samples if compute_fingerprint(sample.path) not in seen
        ]
        subset = samples[:: 1 + (len(samples) - 1) // _MAX_IMAGES or 1]
        if any(sample.scored_objects for sample in subset):
            results.append((replace(dataset, samples=subset), len(dataset.samples) - len(samples)))
    return results


def compute_detection_row(results: Sequence[tuple[Sample, Proposals]]) -> Row:
    scores = score_detections(results)
    return {"AP50": scores.ap50, "Best F1": scores.f1}


class _F1Curve(NamedTuple):
    scores: NDArray[np.float64]  # (boxes,), descending
    f1: NDArray[np.float64]  # (boxes + 1,): the expected F1 of the first n boxes
    best_threshold: float | None  # None if the boxes are all true or all false positives


def fit_score_threshold(*datasets: Sequence[tuple[Sample, Proposals]], default: float) -> float:
    """The ``min_score`` with the best mean of the data sets' expected F1.

    Returns ``default`` if no data set has both true and false positives.
    """
    curves = [_fit_f1_curve(results) for results in datasets if results]
    thresholds = [curve.best_threshold for curve in curves if curve.best_threshold is not None]
    if not thresholds:
        return default
    scores = np.unique(np.hstack([curve.scores for curve in curves]))
    totals = np.sum([x.f1[np.searchsorted(-x.scores, -scores, "right")] for x in curves], 0)
    # Every threshold between two adjacent scores keeps the same boxes; the fits decide among them.
    best = int(totals.argmax())
    return round(
        float(np.clip(np.mean(thresholds), scores[best - 1] * (best > 0), scores[best])), 3
    )


def _fit_f1_curve(results: Sequence[tuple[Sample, Proposals]]) -> _F1Curve:
    """The F1 of a few images is noisy, so a logistic fit gives each box's expected precision.

    A box raises F1 if that precision is above half of F1.
    """
    images = [
        match_boxes(sample.objects, result.boxes, result.scores) for sample, result in results
    ]
    scores, tp, fp = np.hstack([(x.scores, x.tp[0], x.fp[0]) for x in images])
    order = np.argsort(-scores)
    order = order[(tp + fp)[order] > 0]
    scores, tp = scores[order], tp[order]

    def compute_loss(line: NDArray[np.float64]) -> float:
        logits = np.polyval(line, scores)
        return float((np.logaddexp(0, logits) - tp * logits).sum() + _SLOPE_PENALTY * line[0] ** 2)

    def compute_f1(precisions: NDArray[np.float64]) -> NDArray[np.float64]:
        counts = np.arange(len(scores)) + 1 + sum(image.object_count for image in images)
        return np.hstack([0, 2 * precisions.cumsum() / counts])

    if tp.all() or not tp.any():
        return _F1Curve(scores, compute_f1(tp), None)
    slope, offset = minimize(compute_loss, (5, -2), bounds=[(1, None), (None, None)]).x
    f1 = compute_f1(expit(slope * scores + offset))
    return _F1Curve(scores, f1, float((logit(f1.max() / 2) - offset) / slope))
