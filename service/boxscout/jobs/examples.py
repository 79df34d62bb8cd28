"""Turn a labelled data set into the examples of a job."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from boxscout.datasets import Dataset, Sample, compute_oriented_fingerprint, stack_boxes
from boxscout.errors import DatasetError, InvalidInputError
from boxscout.pipeline.input_boxes import MAX_BOXES
from boxscout.pipeline.options import MAX_EXAMPLE_EMBEDDINGS, Options
from boxscout.pipeline.proposer import Proposer
from boxscout_core.arrays import Floats

# The options that decide the scale at which an object is embedded.
_VIEW_OPTIONS = {"refiner", "max_side", "tile", "tile_overlap"}


def compute_example_options(
    proposer: Proposer, dataset: Dataset, options: Options
) -> dict[str, Any]:
    """``example_embeddings`` and ``example_labels``: the mean embedding of each labelled class."""
    view_options = options.model_dump(include=_VIEW_OPTIONS, exclude_unset=True)
    labels = {labelled.label for sample in dataset.samples for labelled in sample.scored_objects}
    if not 0 < len(labels) <= MAX_EXAMPLE_EMBEDDINGS:
        raise DatasetError(
            f"--examples: {dataset.name} has objects of {len(labels)} classes; "
            f"it needs 1 to {MAX_EXAMPLE_EMBEDDINGS}"
        )
    proposer.catalog.check_refiner(proposer.resolve_options(options).refiner, embeddings=True)
    by_class: dict[str, list[Floats]] = {name: [] for name in dataset.class_names if name in labels}
    for sample in dataset.samples:
        if not (objects := sample.scored_objects[:MAX_BOXES]):
            continue
        try:
            result = proposer.refine(
                sample.path, stack_boxes(objects), embeddings=True, **view_options
            )
        except InvalidInputError as error:
            raise DatasetError(f"--examples: {sample.path}: {error}") from error
        assert result.embeddings is not None
        for labelled, embedding in zip(objects, result.embeddings, strict=True):
            by_class.setdefault(labelled.label, []).append(embedding)
    means = {name: np.mean(vectors, 0).tolist() for name, vectors in by_class.items() if vectors}
    return {"example_embeddings": list(means.values()), "example_labels": list(means)}


def compute_examples_digest(samples: Sequence[Sample]) -> str:
    """Changes with the examples' images, boxes and classes, but not with a path or a device."""
    content = [
        (compute_oriented_fingerprint(sample.path), [(x.box, x.label) for x in objects])
        for sample in samples
        if (objects := sample.scored_objects)
    ]
    return f"sha256:{hashlib.sha256(repr(content).encode()).hexdigest()}"
