"""The image files that a job writes for each input, besides its output."""

import itertools
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image

from boxscout.datasets.names import DRAWING_SUFFIX, is_image
from boxscout.errors import InvalidInputError
from boxscout.jobs.outputs import check_output_path
from boxscout.jobs.ownership import OwnedFiles, lock_directory, lock_file, shorten_name
from boxscout.jobs.sources import Source
from boxscout.pipeline.images import ImageSource, Limits, load_image
from boxscout.pipeline.results import Proposals
from boxscout_core.arrays import Pixels

log = logging.getLogger(__name__)

_MAX_DRAWING_SIDE = 2048
_MAX_NAME_BYTES = 240
_DRAWING_FILE_SUFFIXES = (".png", ".jpg", ".jpeg")


class ImageOutput:
    """A locked directory whose files mirror the paths of the inputs."""

    def __init__(self, owned_files: OwnedFiles, source: Source) -> None:
        self._owned_files = owned_files
        directories = [os.path.dirname(os.path.abspath(item.path)) for item in source.items]
        self._input_root = os.path.commonpath(directories)

    def get_paths(self, input_path: str, box_count: int) -> list[Path]:
        """Return the files that ``write`` makes for one input."""
        raise NotImplementedError

    def write(self, input_path: str, image: ImageSource, result: Proposals, limits: Limits) -> None:
        raise NotImplementedError

    def _get_mirrored_path(self, input_path: str, suffix: str) -> Path:
        path = self._owned_files.directory / os.path.relpath(input_path, self._input_root)
        return path.with_name(shorten_name(path.name, _MAX_NAME_BYTES) + suffix)

    def _save_image(self, pixels: Pixels, path: Path) -> None:
        try:
            self._owned_files.check_writable(path)
        except InvalidInputError:
            log.warning("kept %s, which boxscout did not write or which was modified", path)
            return
        with self._owned_files.open(path) as file:
            if path.suffix.lower() == ".png":
                # Pillow tries every row filter, which takes three times as long.
                file.write(imagecodecs.png_encode(pixels, level=1, filter="sub"))
            else:
                Image.fromarray(pixels).save(file, "JPEG", quality=90)


class Drawings(ImageOutput):
    """``--draw``: each image with its boxes, in one named file or in a directory."""

    file_path: Path | None = None

    def get_paths(self, input_path: str, box_count: int) -> list[Path]:
        return [self.file_path or self._get_mirrored_path(input_path, DRAWING_SUFFIX)]

    def write(self, input_path: str, image: ImageSource, result: Proposals, limits: Limits) -> None:
        resized = load_image(image, _MAX_DRAWING_SIDE, exif=result.options["exif"], limits=limits)
        drawing = np.asarray(result.draw(resized.pixels))
        self._save_image(drawing, *self.get_paths(input_path, len(result)))


@contextmanager
def open_drawings(
    path: Path, source: Source, overwrite: bool, is_resuming: bool
) -> Iterator[Drawings]:
    is_file = path.suffix.lower() in _DRAWING_FILE_SUFFIXES
    if is_file and len(source.items) > 1:
        raise InvalidInputError(f"--draw {path} is one file; name a directory for several images")
    if not is_file and is_image(path.name) and not path.is_dir():
        raise InvalidInputError(f"--draw {path}: name a .png or .jpg file, or a directory")
    if is_file:
        check_output_path(path, overwrite, [source.items[0].path])
    lock = lock_file(path, overwrite) if is_file else lock_directory(path, "draw")
    with lock as owned_files:
        drawings = Drawings(owned_files, source)
        drawings.file_path = path if is_file else None
        for item in source.items:
            check_output_path(
                drawings.get_paths(item.image_path, 0)[0], overwrite or is_resuming, [item.path]
            )
        yield drawings


class Crops(ImageOutput):
    """``--crops``: each box's pixels at full resolution, as ``NAME.RANK.png``."""

    def get_paths(self, input_path: str, box_count: int) -> list[Path]:
        prefix = self._get_mirrored_path(input_path, "")
        return [Path(f"{prefix}.{rank:04d}.png") for rank in range(1, box_count + 1)]

    def write(self, input_path: str, image: ImageSource, result: Proposals, limits: Limits) -> None:
        paths = self.get_paths(input_path, len(result))
        # One crop at a time: overlapping boxes can add up to many times the image's memory.
        pixels = load_image(image, exif=result.options["exif"], limits=limits).pixels
        corners = np.hstack([np.floor(result.boxes[:, :2]), np.ceil(result.boxes[:, 2:])])
        for path, (x1, y1, x2, y2) in zip(paths, corners.astype(int), strict=True):
            self._save_image(pixels[y1:y2, x1:x2], path)
        # An earlier run may have found more boxes.
        prefix = self._get_mirrored_path(input_path, "")
        for rank in itertools.count(len(result) + 1):
            if not self._owned_files.is_recorded(path := Path(f"{prefix}.{rank:04d}.png")):
                break
            self._owned_files.remove(path)


@contextmanager
def open_crops(
    directory: Path, source: Source, overwrite: bool, is_resuming: bool
) -> Iterator[Crops]:
    root = directory.resolve()
    if any(Path(item.path).parent.resolve().is_relative_to(root) for item in source.items):
        raise InvalidInputError(f"--crops {directory} contains inputs; name another directory")
    with lock_directory(directory, "crops") as owned_files:
        crops = Crops(owned_files, source)
        for item in source.items:
            check_output_path(crops.get_paths(item.image_path, 1)[0], overwrite or is_resuming)
        yield crops
