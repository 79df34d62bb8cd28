"""Chooses the scoring constants and the thresholds of search by example, on held-out images."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from boxscout.datasets import Dataset, Sample
from boxscout.evaluation.queries import Query, list_queries
from boxscout.jobs.examples import compute_example_options
from boxscout.pipeline.options import Options
from boxscout.pipeline.proposer import Proposer
from boxscout.pipeline.results import Proposals
from boxscout.training.metrics import fit_score_threshold
from boxscout.training.reporting import log_progress
from boxscout_core import nms
from boxscout_core.arrays import Floats
from boxscout_models.refiner.similarity import (
    Examples,
    combine_scores,
    compute_log_areas,
    compute_similarities,
)
from boxscout_models.store import StoredModel
from boxscout_models.store.tuning import Tuning

log = logging.getLogger(__name__)

# Searched on cached boxes. similarity_scale stays, since similarity_weight has a similar effect.
_CHOICES = {
    "similarity_weight": (0.2, 0.3, 0.4, 0.5, 0.6, 0.7),
    "similarity_offset": (0.4, 0.5, 0.6, 0.7, 0.8),
    "similarity_size_weight": (0.25, 0.5, 1, 1.5, 2),
    "example_nms_iou": (0.2, 0.3, 0.4, 0.5),
}
_ROUND_COUNT = 2
_MIN_GAIN = 0.1  # percentage points of AP; less is noise
_MAX_QUERIES, _EXAMPLE_IMAGE_COUNT = 20, 3  # for each data set
_MAX_BOXES = 300  # for each query


class _CachedQuery(NamedTuple):
    """The example and then the other boxes, with all that their scores are computed from."""

    query: Query
    result: Proposals
    comparison: tuple[Floats, Floats]

    def rank_boxes(self, tuning: Tuning) -> Floats:
        similarities = compute_similarities(*self.comparison, tuning)
        scores = combine_scores(self.result.scores, similarities, tuning)
        scores[0] = 1
        return self.result.boxes[nms(self.result.boxes, scores, tuning.example_nms_iou)]


def tune_examples(
    model: StoredModel, tuning: Tuning, datasets: Sequence[Dataset], fixed: Collection[str] = ()
) -> Tuning:
    """``tuning`` with the best values for examples. The fields in ``fixed`` are not changed."""
    groups = [_subsample_items(queries) for x in datasets if (queries := list_queries(x.samples))]
    if groups:
        unranked = tuning.model_copy(update={"similarity_weight": 0, "example_nms_iou": 1})
        proposer = _create_proposer(model, unranked)
        cached = [[_cache_query(proposer, x) for x in log_progress(y, "examples")] for y in groups]
        tuning = _search_constants(tuning, cached, fixed)
    proposer = _create_proposer(model, tuning)
    detections = {
        "example_score": [[_run_query(proposer, query) for query in group] for group in groups],
        "example_embedding_score": [_search_other_images(proposer, x) for x in datasets],
    }
    thresholds = {
        name: fit_score_threshold(*results, default=getattr(tuning, name))
        for name, results in detections.items()
        if name not in fixed
    }
    log.info("thresholds for examples: %s", thresholds)
    return tuning.model_copy(update=thresholds)


def _subsample_items[T](items: Sequence[T]) -> Sequence[T]:
    return items[:: 1 + (len(items) - 1) // _MAX_QUERIES or 1]


def _create_proposer(model: StoredModel, tuning: Tuning) -> Proposer:
    manifest = model.manifest.model_copy(update={"tuning": tuning})
    return Proposer("cpu", models=[replace(model, manifest=manifest)])


def _propose_boxes(proposer: Proposer, sample: Sample, **options: Any) -> Proposals:
    return proposer.propose(sample.path, min_score=0, top_k=_MAX_BOXES, **options)


def _cache_query(proposer: Proposer, query: Query) -> _CachedQuery:
    result = _propose_boxes(proposer, query.sample, example_boxes=query.example, embeddings=True)
    assert result.embeddings is not None
    example = Examples(result.embeddings[:1], compute_log_areas(result.boxes[:1]))
    return _CachedQuery(query, result, example.compare_boxes(result.embeddings, result.boxes))


def _search_constants(
    tuning: Tuning, groups: Sequence[Sequence[_CachedQuery]], fixed: Collection[str]
) -> Tuning:
    """Coordinate ascent on the mean AP. Each group has the same weight."""

    def compute_mean_ap(candidate: Tuning) -> float:
        aps = (
            [x.query.compute_average_precision(x.rank_boxes(candidate)) for x in group]
            for group in groups
        )
        return float(np.mean([np.mean(values) for values in aps]))

    best_ap = initial_ap = compute_mean_ap(tuning)
    for name in [name for name in _CHOICES if name not in fixed] * _ROUND_COUNT:
        for value in _CHOICES[name]:
            candidate = tuning.model_copy(update={name: value})
            if (ap := compute_mean_ap(candidate)) > best_ap + _MIN_GAIN:
                tuning, best_ap = candidate, ap
    values = tuning.model_dump(include=set(_CHOICES))
    log.info("AP50 with an example: %.1f before, %.1f with %s", initial_ap, best_ap, values)
    return tuning


def _run_query(proposer: Proposer, query: Query) -> tuple[Sample, Proposals]:
    result = _propose_boxes(proposer, query.sample, example_boxes=query.example)
    return query.sample, result[query.find_scored_rows(result.boxes)]


def _search_other_images(proposer: Proposer, dataset: Dataset) -> list[tuple[Sample, Proposals]]:
    """What ``propose --examples`` finds with the data set's first images as the examples."""
    samples = [sample for sample in dataset.samples if sample.scored_objects]
    if len(samples) <= _EXAMPLE_IMAGE_COUNT:
        return []
    examples = replace(dataset, samples=samples[:_EXAMPLE_IMAGE_COUNT])
    options = compute_example_options(proposer, examples, Options())
    labels = options["example_labels"]
    return [
        (
            replace(sample, objects=[x for x in sample.objects if x.label in labels]),
            _propose_boxes(proposer, sample, **options),
        )
        for sample in _subsample_items(samples[_EXAMPLE_IMAGE_COUNT:])
    ]
