"""Write a VOC or YOLO data set into a directory, and keep every file that the user corrected."""

import logging
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from boxscout.datasets import Sample
from boxscout.datasets.names import is_image, list_files
from boxscout.datasets.voc import generate_voc_files
from boxscout.datasets.yolo.labels import encode_labels
from boxscout.datasets.yolo.writer import DESCRIPTION_FILE_NAMES, encode_description_files
from boxscout.errors import InvalidInputError
from boxscout.jobs.class_ids import ClassIds
from boxscout.jobs.directory_layout import DirectoryFormat, needs_conversion, plan_layout
from boxscout.jobs.export import Export
from boxscout.jobs.ownership import FileState, OwnedFiles
from boxscout.jobs.sources import Source
from boxscout.jobs.video import FrameReader
from boxscout.pipeline.images import Limits, load_image

log = logging.getLogger(__name__)

# The job has already applied the user's limits to each image that it exports.
_NO_LIMITS = Limits(sys.maxsize, sys.maxsize)


class DirectoryOutput:
    """A locked output directory. Only boxscout's own unmodified files are ever replaced."""

    def __init__(
        self,
        format: DirectoryFormat,
        source: Source,
        owned_files: OwnedFiles,
        overwrite: bool,
        is_resuming: bool,
    ) -> None:
        self._format, self._source, self._owned_files = format, source, owned_files
        self._overwrite, self._is_resuming = overwrite, is_resuming
        self._directory = owned_files.directory
        self._input_paths = [Path(item.image_path) for item in source.items]
        self._layout = plan_layout(format, self._input_paths, self._directory)
        names = DESCRIPTION_FILE_NAMES if format.is_yolo else ()
        self._description_paths = [self._directory / name for name in names]

    def check(self, export: Export) -> None:
        """Raise for whatever would prevent ``write``."""
        layout, directory = self._layout, self._directory
        existing_images = {Path(path) for path in list_files(directory) if is_image(path)}
        image_paths = [directory / path for path in layout.image_paths]
        # Their labels would be missing, or numbered by other classes.
        if other_images := existing_images.difference(image_paths):
            raise InvalidInputError(
                f"{min(other_images)} is not among the inputs; name an empty directory"
            )
        paths = [*self._description_paths, *(directory / path for path in layout.label_paths)]
        if len(set(paths)) < len(paths):
            raise InvalidInputError(
                f"a label file in {directory} would have the name of another label file or of "
                f"one of {', '.join(DESCRIPTION_FILE_NAMES)}; name another output directory"
            )
        for path in paths if layout.is_in_place else (*paths, *image_paths):
            if not self._owned_files.is_recorded(path):
                self._owned_files.check_writable(path)
            elif not (self._overwrite or self._is_resuming) and path.exists():
                raise InvalidInputError(f"{path} exists; pass --overwrite to replace it")

    def write(self, export: Export) -> None:
        """Stage all files, then commit them, so that a failed write changes nothing."""
        self.check(export)
        kept_paths = self._find_modified_paths()
        if self._format.is_yolo:
            self._stage_yolo_files(export, kept_paths)
        else:
            for path, content in generate_voc_files(
                self._stage_images(export, kept_paths), export.labelling
            ):
                self._owned_files.stage(self._directory / path).write_bytes(content)
        self._owned_files.commit()
        if kept_paths:
            log.warning(
                "kept %d modified or deleted files as they are, such as %s",
                len(kept_paths),
                min(kept_paths),
            )

    def _find_modified_paths(self) -> set[Path]:
        """Deleting an image or its labels is a correction too, which only --overwrite undoes."""
        states = {path: self._owned_files.get_state(path) for path in self._owned_files.paths}
        return {
            path
            for path, state in states.items()
            if state is FileState.MODIFIED
            or (
                state is FileState.MISSING
                and self._is_resuming
                and not (self._overwrite or path in self._description_paths)
            )
        }

    def _stage_images(self, export: Export, kept_paths: set[Path]) -> Iterator[Sample]:
        """Stage each image, and yield its sample unless the existing label file is kept."""
        layout = self._layout
        frame_reader = FrameReader()
        for sample in export.iterate_samples(range(len(layout.image_paths)), layout.image_paths):
            input_path = self._input_paths[int(sample.id)]
            image_path = self._directory / sample.path
            label_path = self._directory / layout.label_paths[int(sample.id)]
            if image_path in kept_paths or (label_path in kept_paths and image_path.exists()):
                continue
            if not layout.is_in_place:
                staged_path = self._owned_files.stage(image_path)
                if (item := self._source.items[int(sample.id)]).frame:
                    pixels = frame_reader.read_frame(item.path, item.frame.index)
                    Image.fromarray(pixels).save(staged_path, "JPEG", quality=95)
                elif needs_conversion(input_path, image_path):
                    exif = export.metadata["options"]["exif"]
                    pixels = load_image(input_path, exif=exif, limits=_NO_LIMITS).pixels
                    Image.fromarray(pixels).save(staged_path, "PNG", compress_level=1)
                else:
                    shutil.copyfile(input_path, staged_path)
            if label_path not in kept_paths:
                yield sample

    def _stage_yolo_files(self, export: Export, kept_paths: set[Path]) -> None:
        layout, labelling, directory = self._layout, export.labelling, self._directory
        # An image that fails now keeps the labels of an earlier run.
        label_paths = dict(zip(self._source.items, layout.label_paths, strict=True))
        earlier_labels = filter(
            Path.exists, (directory / label_paths[x] for x in export.failed_items)
        )
        has_yolo_ids = self._source.is_yolo and bool(export.class_spellings)
        class_ids = ClassIds(
            self._source.categories if has_yolo_ids else {},
            labelling.categories,
            directory,
            kept_paths.union(earlier_labels),
        )
        for sample in self._stage_images(export, kept_paths):
            label_path = directory / layout.label_paths[int(sample.id)]
            self._owned_files.stage(label_path).write_bytes(encode_labels(sample, class_ids))
        image_paths = [
            path
            for path, label_path in zip(layout.image_paths, layout.label_paths, strict=True)
            if self._will_exist(label_path if layout.is_in_place else path)
        ]
        validation_paths = {layout.image_paths[index] for index in layout.validation_indexes}
        if validation_paths.isdisjoint(image_paths) or validation_paths.issuperset(image_paths):
            log.warning("%s: too few images for both a train and a val split", directory)
        metadata = labelling.provenance | {"class_ids": class_ids}
        contents = encode_description_files(
            image_paths, validation_paths, class_ids.names, metadata, layout.is_split_generated
        )
        for name, content in contents.items():
            if directory / name not in kept_paths:
                self._owned_files.stage(directory / name).write_bytes(content)

    def _will_exist(self, relative_path: Path) -> bool:
        path = self._directory / relative_path
        return self._owned_files.is_staged(path) or path.exists()
