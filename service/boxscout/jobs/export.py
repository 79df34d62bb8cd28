"""The input of every format's writer."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from boxscout.datasets import LabelledBox, Labelling, Sample
from boxscout.datasets.classes import DEFAULT_CLASS, map_class_names
from boxscout.datasets.coco import extend_categories
from boxscout.datasets.names import ImageId
from boxscout.jobs.sources import Item, Source
from boxscout.jobs.workers import Outcome
from boxscout.pipeline.results import MIN_LABEL_CONFIDENCE, Proposals

EMPTY_RESULT = Proposals(0, 0, np.empty((0, 4), np.float32), np.empty(0, np.float32))


@dataclass(frozen=True)
class ClassNaming:
    """``class_name`` goes to boxes that have no label, or one below ``min_confidence``."""

    class_name: str | None = None
    min_confidence: float | None = None


@dataclass(frozen=True)
class Export:
    """A job's results. ``outcomes`` follows the order of ``source``, and can be iterated once."""

    source: Source
    outcomes: Iterable[Outcome]
    metadata: Mapping[str, Any]  # the version, the device, the options and the models' hashes
    classes: Sequence[str] = ()  # the model's class names, if labels were requested
    output_directory: Path = field(default_factory=Path)
    naming: ClassNaming = field(default_factory=ClassNaming)
    failed_items: Collection[Item] = ()  # known only when the outcomes come from a checkpoint
    get_crop_paths: Callable[[str, int], list[Path]] | None = None  # by image path and box count

    @cached_property
    def class_spellings(self) -> dict[str, str]:
        """Each of the model's classes and ``class_name``, as the source's data set spells it."""
        names = [*self.classes, *filter(None, [self.naming.class_name])]
        return map_class_names(names, list(self.source.categories))

    @property
    def categories(self) -> dict[str, int | str]:
        """The source's classes keep their ids, so that new labels can join its own."""
        return extend_categories(self.source.categories, self.class_spellings.values())

    @property
    def labelling(self) -> Labelling:
        options = self.metadata["options"]
        model_name = options["refiner"] if options["refiner"] != "none" else options["method"]
        is_named = options["labels"] or self.naming.class_name
        return Labelling(
            [f"boxscout {model_name}"],
            self.categories if is_named else {DEFAULT_CLASS: 1},
            not options["exif"],
            self.metadata,
        )

    def iterate_outcomes(self) -> Iterator[tuple[Item, Outcome]]:
        """Yield each item's outcome, with ``class_name`` as the label of unlabelled boxes."""
        class_name = self.naming.class_name
        for item, outcome in zip(self.source.items, self.outcomes, strict=True):
            if class_name and not isinstance(outcome, str) and outcome.labels is None:
                outcome = replace(outcome, labels=[class_name] * len(outcome))
            yield item, outcome

    def iterate_results(self) -> Iterator[tuple[Item, Proposals]]:
        """Yield each item's result, which is empty for an unreadable image."""
        for item, outcome in self.iterate_outcomes():
            yield item, EMPTY_RESULT if isinstance(outcome, str) else outcome

    def iterate_samples(self, ids: Iterable[ImageId], paths: Iterable[Path]) -> Iterator[Sample]:
        """Yield the results as a data set's samples, without the unreadable images."""
        for image_id, path, result in zip(ids, paths, self.outcomes, strict=True):
            if isinstance(result, str):
                continue
            labels, scores = self._get_confident_labels(result), result.scores.tolist()
            objects = [
                LabelledBox(tuple(box), label, score=score)
                for box, label, score in zip(result.boxes.tolist(), labels, scores, strict=True)
            ]
            yield Sample(image_id, path, objects, (result.width, result.height))

    def _get_confident_labels(self, result: Proposals) -> list[str]:
        """A data set has no field for a confidence, so an uncertain name would read as a fact."""
        class_name, threshold = self.naming.class_name, self.naming.min_confidence
        fallback = self.class_spellings[class_name] if class_name else DEFAULT_CLASS
        if result.labels is None or result.confidences is None:
            return [fallback] * len(result)
        if threshold is None:
            # A box that resembles two of the examples' classes still belongs to one of them.
            has_examples = self.metadata["options"].get("example_labels")
            threshold = 0 if has_examples else MIN_LABEL_CONFIDENCE
        return [
            self.class_spellings[str(label)] if confidence >= threshold else fallback
            for label, confidence in zip(result.labels, result.confidences, strict=True)
        ]
