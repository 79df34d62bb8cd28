"""The path of each image and label file in an exported data set."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from boxscout.datasets.names import are_unique, normalize_name, strip_suffix
from boxscout.datasets.splits import group_by_split
from boxscout.datasets.yolo.labels import get_label_path
from boxscout.datasets.yolo.writer import select_validation_indexes
from boxscout.errors import InvalidInputError
from boxscout.jobs.ownership import shorten_name

# Ultralytics, CVAT and Label Studio all import JPEG and PNG, under lower-case suffixes.
_PORTABLE_SUFFIXES = {".jpg": ".jpg", ".jpeg": ".jpeg", ".jpe": ".jpg", ".jfif": ".jpg"}
_MAX_STEM_BYTES = 248


@dataclass(frozen=True)
class DirectoryFormat:
    """A data set with one label file for each image."""

    is_yolo: bool
    has_split_directories: bool = False
    is_dataset: bool = True
    holds_labels: bool = True
    holds_vectors: bool = False
    holds_frames: bool = True


DIRECTORY_FORMATS = {
    "yolo": DirectoryFormat(is_yolo=True),
    "yolo-cvat": DirectoryFormat(is_yolo=True, has_split_directories=True),
    "voc": DirectoryFormat(is_yolo=False),
}


@dataclass(frozen=True)
class Layout:
    """Paths relative to the output directory, in the order of the input images."""

    image_paths: list[Path]
    label_paths: list[Path]
    validation_indexes: set[int]
    is_split_generated: bool  # False if the inputs' directories gave the split
    is_in_place: bool  # the inputs are in the output directory, and are not copied


def plan_layout(format: DirectoryFormat, input_paths: Sequence[Path], output: Path) -> Layout:
    paths = [path.parent.resolve() / path.name for path in input_paths]
    root = output.resolve()
    is_in_place = all(root in path.parents and os.path.lexists(path) for path in paths)
    if is_in_place and format.has_split_directories:
        raise InvalidInputError(f"{output} contains the inputs; yolo-cvat needs its own directory")
    common_root = Path(os.path.commonpath([path.parent for path in paths]))
    if is_in_place:
        names = [path.relative_to(root) for path in paths]
    elif are_unique([normalize_name(path.stem) for path in paths]):
        names = [Path(path.name) for path in paths]
    else:
        names = [path.relative_to(common_root) for path in paths]
    if format.is_yolo and not is_in_place:
        names = list(map(_make_portable_name, names))
    _check_unique_stems(names, input_paths)

    source_splits = group_by_split(common_root, paths)
    is_split_generated = "train" not in source_splits or len(source_splits) < 2
    if is_split_generated:
        validation_indexes = select_validation_indexes([name.as_posix() for name in names])
    else:
        training_paths = set(source_splits["train"])
        validation_indexes = {i for i, path in enumerate(paths) if path not in training_paths}
    if format.has_split_directories:
        splits = ("val" if index in validation_indexes else "train" for index in range(len(names)))
        names = [split / name for split, name in zip(splits, names, strict=True)]
    if format.is_yolo and not is_in_place:
        names = ["images" / name for name in names]
    labels = [get_label_path(x) if format.is_yolo else x.with_suffix(".xml") for x in names]
    return Layout(names, labels, validation_indexes, is_split_generated, is_in_place)


def _make_portable_name(path: Path) -> Path:
    """Label Studio reads no subdirectory, and the split lists have one path on each line."""
    stem = re.sub(r"[\x00-\x1f\x85\u2028\u2029\\]", "_", "_".join((*path.parent.parts, path.stem)))
    suffix = _PORTABLE_SUFFIXES.get(path.suffix.lower(), ".png")
    return Path(shorten_name(stem, _MAX_STEM_BYTES) + suffix)


def needs_conversion(input_path: Path, image_path: Path) -> bool:
    return image_path.suffix == ".png" and input_path.suffix.lower() != ".png"


def _check_unique_stems(names: Sequence[Path], input_paths: Sequence[Path]) -> None:
    first_indexes: dict[str, int] = {}
    for index, name in enumerate(names):
        first_index = first_indexes.setdefault(normalize_name(strip_suffix(str(name))), index)
        if first_index != index:
            raise InvalidInputError(
                f"{input_paths[first_index]} and {input_paths[index]} would share one label file; "
                "rename one"
            )
