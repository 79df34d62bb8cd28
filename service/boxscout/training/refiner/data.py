"""The training images: each one once, with the labels that all the data sets give it."""

import hashlib
import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxscout.datasets import (
    TRAINING_SPLITS,
    UNNAMED,
    Dataset,
    LabelledBox,
    Sample,
    compute_fingerprint,
    compute_oriented_fingerprint,
    read_dataset,
    stack_boxes,
)
from boxscout.errors import DatasetError
from boxscout.training.reading import read_displayed_size, read_image
from boxscout.training.refiner.scenes import Labels, Scene
from boxscout.training.runs import index_counts_by_name
from boxscout_core import box_iou, nms

log = logging.getLogger(__name__)

_VALIDATION_SPLITS = ("val", "test")
# A large set holds out every sixteenth image. A small one needs a larger fraction.
_HOLD_OUT_STEPS, _TARGET_HELD_OUT_COUNT = (5, 16), 20
_MIN_TEACHER_SCORE, _MAX_TEACHER_BOXES, _TEACHER_NMS_IOU = 0.025, 80, 0.6
# A teacher's box that overlaps a label is the same object, or likely a part or a group.
_SAME_OBJECT_IOU, _PARTIAL_IOU, _PARTIAL_WEIGHT = 0.55, 0.2, 0.3


@dataclass(frozen=True)
class TrainingImage:
    """An image file, with its objects in the pixels of the image as it is displayed."""

    path: Path
    fingerprint: str
    objects: list[LabelledBox]
    labels: Labels
    size: tuple[int, int]
    classes: frozenset[str]  # those that its data sets label; any other may be anywhere in it
    dataset_index: int  # the first data set in which people labelled it, or else the first

    def load_scene(self, side: int | None) -> Scene:
        """The scene at the pipeline's working size for ``max_side=side``."""
        image = read_image(self.path, side)
        labels = self.labels.transform(1 / image.scale[:2])
        return Scene(image.pixels, labels.clip(*image.pixels.shape[1::-1]))


class _Entry(NamedTuple):
    sample: Sample
    dataset_index: int
    is_pseudo_labelled: bool
    is_exhaustive: bool
    classes: frozenset[str]


@dataclass(frozen=True)
class TrainingData:
    """Data sets, split into training images and held-out ones."""

    training: list[Dataset]
    held_out: list[Dataset]
    images: list[TrainingImage]

    @classmethod
    def read(
        cls, paths: Sequence[Path], validation: Sequence[Path], withheld: Collection[str] = ()
    ) -> TrainingData:
        """An image that one set holds out, or that ``validation`` has, is held out of all."""
        log.info("reading the data sets")
        get_key = cache(compute_oriented_fingerprint)
        datasets = [read_dataset(path, TRAINING_SPLITS) for path in paths]
        held_out = [read_dataset(path, _VALIDATION_SPLITS) for path in validation]
        held_out = held_out or _select_held_out(datasets)
        excluded = {compute_fingerprint(x.path) for dataset in held_out for x in dataset.samples}
        training, entries = [], dict[str, list[_Entry]]()
        for index, dataset in enumerate(datasets):
            _report_missing_labels(dataset)
            samples = [
                replace(sample, objects=[x for x in sample.objects if x.label not in withheld])
                for sample in dataset.samples
                if _strip_orientation(get_key(sample.path)) not in excluded
            ]
            categories = {k: v for k, v in dataset.categories.items() if k not in withheld}
            training.append(replace(dataset, samples=samples, categories=categories))
            classes = frozenset(x.label for sample in samples for x in sample.objects) - {UNNAMED}
            flags = _is_pseudo_labelled(dataset), dataset.is_exhaustive
            for sample in samples:
                entry = _Entry(sample, index, *flags, classes)
                entries.setdefault(get_key(sample.path), []).append(entry)
        images = [_merge_entries(_strip_orientation(key), group) for key, group in entries.items()]
        if not any(len(image.labels.boxes) for image in images):
            raise DatasetError("the training images have no labelled object")
        return cls(training, held_out, images)

    @property
    def image_counts(self) -> dict[str, int]:
        """The number of training images of each data set, in order, by a unique name."""
        return index_counts_by_name(
            (dataset.name, len(dataset.samples)) for dataset in self.training
        )

    @property
    def digest(self) -> str:
        """Changes with any pixel, box or class name that training reads, but not with a path."""
        digest = hashlib.sha256()
        for image in self.images:
            labels, classes = image.labels, sorted(image.classes)
            content = image.fingerprint, labels.is_exhaustive, image.objects, classes
            digest.update(repr(content).encode())
        return digest.hexdigest()


def list_training_images(dataset: Dataset) -> list[TrainingImage]:
    """The images of one data set, with its labels alone."""
    flags = _is_pseudo_labelled(dataset), dataset.is_exhaustive
    return [
        _merge_entries(compute_fingerprint(sample.path), [_Entry(sample, 0, *flags, frozenset())])
        for sample in dataset.samples
    ]


def _strip_orientation(oriented_fingerprint: str) -> str:
    return oriented_fingerprint.partition("-")[0]


def _report_missing_labels(dataset: Dataset) -> None:
    if paths := [sample.path for sample in dataset.samples if not sample.has_label_file]:
        log.warning(
            "%s: %d of %d images have no label file, such as %s. They are learnt as background; "
            "remove those that are merely not labelled yet",
            *(dataset.name, len(paths), len(dataset.samples), paths[0].name),
        )


def _is_pseudo_labelled(dataset: Dataset) -> bool:
    """A teacher's boxes have scores and no class. Those that `propose` wrote have weight 1."""
    labels = (x.label for sample in dataset.samples for x in sample.objects)
    return bool(dataset.model_labelled_by) and all(label == UNNAMED for label in labels)


def _select_held_out(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Split human-labelled sets first, since a teacher's boxes are worse for validation."""
    assigned: set[Path] = set()
    held_out = []
    for dataset in sorted(datasets, key=lambda x: bool(x.model_labelled_by)):
        samples = [sample for sample in dataset.samples if sample.path.resolve() not in assigned]
        assigned |= {sample.path.resolve() for sample in samples}
        step = int(np.clip(len(samples) // _TARGET_HELD_OUT_COUNT, *_HOLD_OUT_STEPS))
        held_out.append(replace(dataset, samples=samples[step - 1 :: step]))
    return held_out


def _merge_entries(image_fingerprint: str, entries: list[_Entry]) -> TrainingImage:
    """A human-labelled box replaces a teacher's for the same object."""
    labelled, predicted = list[LabelledBox](), list[LabelledBox]()
    for entry in entries:
        (predicted if entry.is_pseudo_labelled else labelled).extend(entry.sample.objects)
    instances = [x for x in labelled if not x.crowd]

    boxes = stack_boxes(predicted)
    scores = np.array([1 if x.score is None else x.score for x in predicted])
    overlaps = box_iou(boxes, stack_boxes(instances)).max(1, initial=0)
    kept = nms(boxes, scores, _TEACHER_NMS_IOU, limit=_MAX_TEACHER_BOXES)
    kept = kept[(overlaps[kept] < _SAME_OBJECT_IOU) & (scores[kept] >= _MIN_TEACHER_SCORE)]
    weights = _weigh_teacher_boxes(scores) * np.where(overlaps > _PARTIAL_IOU, _PARTIAL_WEIGHT, 1)
    objects = instances + [predicted[index] for index in kept]
    labels = Labels(
        stack_boxes(objects),
        np.hstack([np.ones(len(instances)), weights[kept]], dtype=np.float32),
        np.array([x.label for x in objects], np.str_),
        stack_boxes([x for x in labelled if x.crowd]),
        any(x.is_exhaustive and not x.is_pseudo_labelled for x in entries),
    )
    sample, classes = entries[0].sample, frozenset[str]().union(*(x.classes for x in entries))
    size = sample.size or read_displayed_size(sample.path)
    index = min(entries, key=lambda x: x.is_pseudo_labelled).dataset_index
    return TrainingImage(
        sample.path, image_fingerprint, labelled + predicted, labels, size, classes, index
    )


def _weigh_teacher_boxes(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Relative to the image's best score, since some images have only low scores."""
    top_score = np.clip(scores.max(initial=0), 0.25, 0.5)
    return np.asarray(0.9 * (scores / top_score).clip(0, 1) ** 0.7)
