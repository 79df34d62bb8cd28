"""Resolve the command line's inputs to an ordered list of images with ids."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from boxscout.datasets import EVALUATION_SPLITS, is_coco, is_dataset, list_images
from boxscout.datasets.names import ImageId, assign_image_ids, is_image, list_files, parse_id_number
from boxscout.datasets.voc import is_voc
from boxscout.datasets.yolo.configuration import read_metadata
from boxscout.errors import ImageError, InvalidInputError
from boxscout.jobs.video import Frame, is_video, list_frames

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Item:
    """An image, and its id in exported data sets."""

    id: ImageId
    path: str
    frame: Frame | None = None  # set if ``path`` is a video

    @property
    def image_path(self) -> str:
        """The image's key in a checkpoint, and its name in exports. A frame has no such file."""
        return f"{self.path}.{self.frame.index:06d}.jpg" if self.frame else self.path


@dataclass(frozen=True)
class Source:
    """The images of a job, and the metadata of their data set."""

    items: list[Item]
    categories: dict[str, int | str] = field(default_factory=dict)
    from_coco: bool = False
    name: str = ""
    split: str | None = None
    input_errors: dict[str, str] = field(default_factory=dict)  # directory or video: cause
    is_yolo: bool = False

    @cached_property
    def has_video(self) -> bool:
        return any(item.frame for item in self.items)

    def get_integer_ids(self) -> list[int] | None:
        """Return the ids as integers, or None unless all are numeric and unique."""
        numbers = [
            number for item in self.items if (number := parse_id_number(item.id)) is not None
        ]
        return numbers if len(set(numbers)) == len(self.items) else None


def collect_source(
    inputs: Sequence[Path],
    image_directory: Path | None = None,
    excluded_paths: Sequence[Path] = (),
    frame_step: int | None = None,
) -> Source:
    """List one data set in its own order, or files and directories, each sorted by name.

    ``excluded_paths`` are the job's own output files and directories, which are skipped.
    With ``frame_step``, a video that ``inputs`` names gives every ``frame_step``-th frame.
    """
    for path in inputs:
        if not path.exists():
            raise InvalidInputError(f"{path}: no such file or directory")
    if image_directory and not is_coco(inputs[0]):
        raise InvalidInputError("--images has no effect unless the input is a COCO JSON file")
    # An in-place export is still a plain directory: its split lists lack the images that failed.
    is_in_place = any(inputs[0].resolve() == path.resolve() for path in excluded_paths)
    if (
        len(inputs) == 1
        and is_dataset(inputs[0])
        and not (is_in_place and read_metadata(inputs[0]))
    ):
        source = _list_dataset(inputs[0], image_directory)
    elif any(is_voc(path) or (is_dataset(path) and not path.is_dir()) for path in inputs):
        raise InvalidInputError("a data set must be the only input, since its ids are its own")
    else:
        unreadable: dict[str, str] = {}
        files = [*chain(*(_iterate_image_files(x, excluded_paths, unreadable) for x in inputs))]
        # One file may be named twice, in two ways.
        paths = list({os.path.abspath(file): file for file in files}.values())
        items = [item for path in paths for item in _list_items(path, frame_step, unreadable)]
        ids = assign_image_ids([item.image_path for item in items])
        items = [replace(item, id=image_id) for item, image_id in zip(items, ids, strict=True)]
        source = Source(items, input_errors=unreadable)
    if not source.items:
        causes = "".join(f"; {path}: {cause}" for path, cause in source.input_errors.items())
        raise InvalidInputError(f"found no image in {', '.join(map(str, inputs))}{causes}")
    return source


def _list_items(path: str, frame_step: int | None, unreadable: dict[str, str]) -> list[Item]:
    if not (frame_step and is_video(path)):
        return [Item(0, path)]
    try:
        return [Item(0, path, frame) for frame in list_frames(path, frame_step)]
    except ImageError as error:
        unreadable[path] = str(error)
        return []


def _list_dataset(path: Path, image_directory: Path | None) -> Source:
    dataset = list_images(path, EVALUATION_SPLITS, image_directory)
    if dataset.split and path.is_dir():
        log.info("%s: reading its %s split", path, dataset.split)
    # Opening a pipe would block indefinitely.
    if pipes := [sample.path for sample in dataset.samples if _is_special_file(sample.path)]:
        raise InvalidInputError(f"{pipes[0]} is not a regular file")
    items = [Item(sample.id, sample.path.as_posix()) for sample in dataset.samples]
    is_yolo = not (is_coco(path) or is_voc(path))
    return Source(
        items, dataset.categories, is_coco(path), dataset.name, dataset.split, {}, is_yolo
    )


def _is_special_file(path: Path) -> bool:
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _iterate_image_files(
    path: Path, excluded_paths: Sequence[Path], unreadable: dict[str, str]
) -> Iterator[str]:
    if not path.is_dir():
        yield path.as_posix()
        return

    def record_error(error: OSError) -> None:
        unreadable[error.filename] = error.strerror or str(error)

    root = path.resolve()
    nested = [other for other in map(Path.resolve, excluded_paths) if root in other.parents]
    skipped_prefixes = tuple(f"{(path / x.relative_to(root)).as_posix()}/" for x in nested)
    for file in list_files(path, record_error):
        if is_image(file) and not f"{file}/".startswith(skipped_prefixes):
            yield file
