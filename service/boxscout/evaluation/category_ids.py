"""Resolve the category ids of another tool's COCO results to a data set's classes."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from boxscout.datasets import Dataset, stack_boxes
from boxscout.pipeline.results import Proposals
from boxscout_core import box_iou

log = logging.getLogger(__name__)

_MIN_IOU = 0.5
# Ids that are all valid as they are get renumbered only on the evidence of this many objects.
_MIN_EVIDENCE_COUNT = 5
_MAX_LISTED_IDS = 10


def resolve_category_ids(path: Path, results: list[Proposals], dataset: Dataset) -> list[Proposals]:
    """Replace the ids in each result's ``labels`` with class names, or drop them all.

    Tools number classes from 0, from 1, or without the gaps in the data set's ids. A numbering
    other than the data set's is used only if the labelled objects confirm it, and is logged.
    """
    used_ids = {str(label) for result in results for label in result.labels or ()}
    if not used_ids:
        return results
    names = {str(category_id): name for name, category_id in dataset.categories.items()}
    pair_counts = _count_matched_pairs(results, dataset)

    def count_agreements(numbering: dict[str, str]) -> int:
        return sum(pair_counts[pair] for pair in numbering.items())

    alternatives = {
        description: numbering
        for description, numbering in _list_numberings(dataset).items()
        if used_ids <= numbering.keys()
    }
    best = max(alternatives, key=lambda key: count_agreements(alternatives[key]), default=None)
    min_count = max(2 * count_agreements(names), pair_counts.total() / 2)
    if used_ids <= names.keys():
        min_count = max(min_count, _MIN_EVIDENCE_COUNT - 1)
    if best and count_agreements(alternatives[best]) > min_count:
        log.warning("%s: read category_id as %s, which the labelled objects confirm", path, best)
        names = alternatives[best]
    if unknown_ids := sorted(used_ids - names.keys()):
        listed = ", ".join(unknown_ids[:_MAX_LISTED_IDS])
        log.warning(
            "%s: the data set has no category_id %s; those boxes have no class", path, listed
        )
    elif len(used_ids) == 1 < len(names):
        log.warning("%s: every category_id is that of %r", path, names[min(used_ids)])
    if used_ids.isdisjoint(names):
        return [replace(result, labels=None) for result in results]
    return rename_labels(results, names)


def rename_labels(results: list[Proposals], names: dict[str, str]) -> list[Proposals]:
    """Replace category ids with their ``names``. An unknown id gets a name that no class has."""
    return [
        replace(result, labels=[names.get(str(x), f"category {x}") for x in result.labels])
        if result.labels
        else result
        for result in results
    ]


def _list_numberings(dataset: Dataset) -> dict[str, dict[str, str]]:
    """Class names by id, for each common numbering, by its description."""
    ids = {name: int(key) for name, key in dataset.categories.items() if str(key).isdecimal()}
    numberings = {
        f"the data set's id {offset:+}": {str(key + offset): name for name, key in ids.items()}
        for offset in (1, -1)
    }
    for start in (0, 1):
        indexes = enumerate(dataset.class_names, start)
        numberings[f"the class index from {start}"] = {str(index): name for index, name in indexes}
    return numberings


def _count_matched_pairs(
    results: Sequence[Proposals], dataset: Dataset
) -> Counter[tuple[str, str]]:
    """Count (category id, class name) over the objects and their highest-scoring boxes."""
    counts = Counter[tuple[str, str]]()
    for sample, result in zip(dataset.samples, results, strict=True):
        if result.labels:
            overlaps = box_iou(stack_boxes(sample.scored_objects), result.boxes) >= _MIN_IOU
            for labelled, row in zip(sample.scored_objects, overlaps, strict=True):
                if row.any():
                    counts[result.labels[row.argmax()], labelled.label] += 1
    return counts
