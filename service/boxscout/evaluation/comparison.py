"""Evaluate pipeline runs and proposal files on the same images, excluding training images."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from boxscout.datasets import Dataset, Sample, compute_fingerprint
from boxscout.datasets.classes import get_class_key
from boxscout.datasets.frames import orient_result
from boxscout.errors import ImageError, InvalidInputError
from boxscout.evaluation import Evaluation
from boxscout.evaluation.proposal_files import read_proposals
from boxscout.jobs.workers import process_image
from boxscout.pipeline.options import Options
from boxscout.pipeline.parallel import map_in_order
from boxscout.pipeline.proposer import Proposer
from boxscout.pipeline.results import Proposals
from boxscout.progress import show_progress
from boxscout.settings import PipelineSettings
from boxscout_models.store import StoredModel


@dataclass(frozen=True)
class Comparison:
    """The evaluation of each method, and the data set."""

    dataset: Dataset
    excluded_count: int  # images that a model trained on
    evaluations: list[Evaluation]

    @property
    def description(self) -> str:
        dataset = self.dataset
        parts = [dataset.name, f"the {dataset.split} split" if dataset.split else "all images"]
        if dataset.model_labelled_by:
            parts.append(f"model-labelled by {' and '.join(dataset.model_labelled_by)}")
        counts = f"{self.excluded_count} of {len(dataset.samples)}"
        exclusion = f"; left out {counts} that a model trained on" if self.excluded_count else ""
        return ", ".join(parts) + exclusion

    def to_list(self) -> list[dict[str, Any]]:
        shared = {"split": self.dataset.split, "images_left_out": self.excluded_count}
        return [evaluation.to_dict() | shared for evaluation in self.evaluations]


def compare_methods(
    dataset: Dataset,
    files: Sequence[Path],
    runs: Mapping[str, Options],
    settings: PipelineSettings,
    exif: bool = True,
    include_seen: bool = False,
) -> Comparison:
    """``exif`` is whether a file's boxes follow the EXIF orientation, if it does not declare it."""
    if not any(sample.scored_objects for sample in dataset.samples):
        prefix = f"the {dataset.split} split of " if dataset.split else ""
        raise InvalidInputError(f"{prefix}{dataset.name} has no labelled object to score against")
    proposal_files = [read_proposals(path, dataset, exif) for path in files]
    proposer = (
        settings if runs else settings.model_copy(update={"device": "cpu"})
    ).create_proposer()
    digests = {digest for file in proposal_files for digest in file.digests}
    digests.update(
        *(proposer.describe_options(options)["models"].values() for options in runs.values())
    )
    used_models = [model for model in proposer.catalog.stored.values() if model.digest in digests]
    indexes = _find_unseen_indexes(dataset.samples, [] if include_seen else used_models)
    samples = [dataset.samples[index] for index in indexes]
    if not any(sample.scored_objects for sample in samples):
        raise InvalidInputError(
            f"{dataset.name}: a model trained on all of its labelled images; "
            "score it on others, or pass --include-seen"
        )
    evaluations = [
        Evaluation.from_results(
            path.name, [(dataset.samples[index], file.results[index]) for index in indexes]
        )
        for path, file in zip(files, proposal_files, strict=True)
    ]
    for name, options in runs.items():
        keywords = {
            "labels": _has_shared_class(proposer, options, samples),
            **options.explicit_values,
        }
        results = _propose_all(
            samples, proposer, keywords, settings.get_thread_count(proposer.device)
        )
        evaluations.append(Evaluation.from_results(name, results))
    return Comparison(dataset, len(dataset.samples) - len(samples), evaluations)


def _find_unseen_indexes(samples: Sequence[Sample], models: Iterable[StoredModel]) -> list[int]:
    seen = frozenset[str]().union(*(model.seen_images for model in models))
    return [
        index
        for index, sample in enumerate(samples)
        if not (seen and sample.path.is_file() and compute_fingerprint(sample.path) in seen)
    ]


def _has_shared_class(proposer: Proposer, options: Options, samples: Sequence[Sample]) -> bool:
    if not options.uses_refiner:
        return False
    refiner = proposer.catalog.stored[proposer.resolve_options(options).refiner]
    model_classes = set(map(get_class_key, refiner.manifest.classes))
    labels = {obj.label for sample in samples for obj in sample.scored_objects}
    return not model_classes.isdisjoint(map(get_class_key, labels))


def _propose_all(
    samples: Sequence[Sample], proposer: Proposer, options: Mapping[str, Any], worker_count: int
) -> list[tuple[Sample, Proposals]]:
    """Raise on an unreadable image, because skipping it would change the metrics."""

    def process_sample(sample: Sample) -> tuple[Sample, Proposals]:
        is_file = sample.path.is_file()
        outcome = process_image(proposer, str(sample.path), options) if is_file else "no such file"
        if isinstance(outcome, str):
            raise ImageError(f"{sample.path}: {outcome}")
        outcome = replace(outcome, features=None)
        return sample, outcome if outcome.options["exif"] else orient_result(outcome, sample)

    results = []
    with show_progress("Evaluating", len(samples)) as advance:
        for result in map_in_order(process_sample, samples, worker_count):
            results.append(result)
            advance()
    return results
