"""The data types that annotation readers return and writers accept."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxscout.pipeline.images.headers import Size as Size

# The label of an object that a teacher detected without a class.
UNNAMED = "unnamed"


class LabelledBox(NamedTuple):
    """An object, as zero-based ``x1, y1, x2, y2`` with the far corner exclusive."""

    box: tuple[float, float, float, float]
    label: str
    difficult: bool = False
    crowd: bool = False
    score: float | None = None  # the confidence of the model that predicted it
    outline: list[list[float]] | None = None  # polygons as x, y, x, y...; model-labelled files only


@dataclass(frozen=True, slots=True)
class Sample:
    """An image and its objects, in the pixels of the image as it is displayed."""

    id: int | str
    path: Path
    objects: list[LabelledBox] = field(default_factory=list)
    # These two are read only for an image that has objects.
    size: Size | None = None
    orientation: int = 1  # EXIF orientation, from 1 to 8
    has_label_file: bool = True  # False if a VOC or YOLO image has no .xml or .txt file

    @property
    def scored_objects(self) -> list[LabelledBox]:
        """The objects that count towards recall."""
        return [obj for obj in self.objects if not (obj.difficult or obj.crowd)]


@dataclass(frozen=True)
class Dataset:
    """Images in the order that the data set lists them."""

    name: str
    samples: list[Sample]
    categories: dict[str, int | str] = field(default_factory=dict)  # class name to id
    model_labelled_by: list[str] = field(default_factory=list)
    terms: list[str] = field(default_factory=list)  # source and licence statements
    split: str | None = None  # the split that was read
    other_splits: list[Sample] = field(default_factory=list)  # without their objects
    is_exhaustive: bool = True  # COCO's ``info.exhaustive``: every visible object has a box

    @property
    def class_names(self) -> list[str]:
        """The declared classes in id order, then the objects' undeclared labels, sorted."""
        labels = {labelled.label for sample in self.samples for labelled in sample.objects}
        declared = sorted(self.categories, key=lambda name: _make_sort_key(self.categories[name]))
        undeclared = labels - {UNNAMED, *declared}
        return declared + sorted(undeclared, key=lambda name: (_make_sort_key(name), name))


@dataclass(frozen=True)
class Labelling:
    """The provenance that a writer records for model-labelled boxes."""

    model_labelled_by: list[str]
    categories: dict[str, int | str] = field(default_factory=dict)
    ignores_exif: bool = False  # the boxes are in stored pixels
    about: Mapping[str, Any] = field(default_factory=dict)

    @property
    def description(self) -> str:
        return f"Model-labelled by {' and '.join(self.model_labelled_by)}"

    @property
    def provenance(self) -> dict[str, Any]:
        """The keys that boxscout adds to a JSON or YAML file, and its readers look for."""
        return {
            "model_labelled_by": self.model_labelled_by,
            "ignores_exif": self.ignores_exif,
            "boxscout": dict(self.about),
        }


def _make_sort_key(category_id: int | str) -> float:
    """Numeric ids sort by value. All other ids sort last, as equals."""
    return int(category_id) if str(category_id).removeprefix("-").isdecimal() else math.inf


def parse_size(width: Any, height: Any) -> Size | None:
    """None if the size is unknown, for which tools write 0 or omit it."""
    try:
        x, y = float(width), float(height)
    except TypeError, ValueError:
        return None
    return (round(x), round(y)) if 1 <= x < math.inf and 1 <= y < math.inf else None


def stack_boxes(objects: list[LabelledBox]) -> NDArray[np.float32]:
    """Stack the objects' boxes into shape (n, 4)."""
    return np.array([obj.box for obj in objects], np.float32).reshape(-1, 4)
