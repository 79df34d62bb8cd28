"""Label images with the teacher models, and write a COCO file for training."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from pydantic import TypeAdapter

from boxscout.datasets import LabelledBox, Sample, compute_oriented_fingerprint
from boxscout.datasets.coco import write_coco
from boxscout.datasets.samples import Labelling
from boxscout.errors import DatasetError, ImageError
from boxscout.jobs.ownership import OwnedFiles, lock_directory, lock_file, shorten_name
from boxscout.training import teachers
from boxscout.training.reading import read_image
from boxscout.training.reporting import log_progress
from boxscout_models.store import StoredModel

log = logging.getLogger(__name__)

# Neither teacher uses a higher resolution.
_MAX_SIDE = 1024
_SAMPLE = TypeAdapter(Sample)


def label_images(
    paths: Sequence[Path],
    output: Path,
    use_sam: bool,
    device: torch.device,
    teacher: StoredModel | None = None,
) -> int:
    """Write ``output``, and return the number of unreadable files.

    The boxes come from the refiner ``teacher``, or from OWL-ViT if it is None.
    Each image's labels are checkpointed in a directory beside it, so an interrupted job resumes.
    """
    with (
        lock_file(output, overwrite=True, keeps_record=True) as output_files,
        lock_directory(output.with_name(f"{shorten_name(output.name)}.parts")) as checkpoints,
    ):
        labeller = _Labeller(checkpoints, use_sam, device, teacher)
        with output_files.open(output) as file:
            write_coco(file, output.parent, labeller.label_images(paths), Labelling(labeller.names))
            if labeller.failure_count == len(paths):
                raise ImageError(f"no image could be read, so {output} was not written")
        for path in checkpoints.paths:
            checkpoints.remove(path)
    with suppress(OSError):  # It is not empty if it contains the user's files.
        checkpoints.directory.rmdir()
    return labeller.failure_count


class _Labeller:
    """Runs the teachers on each image that has no checkpoint."""

    def __init__(
        self,
        checkpoints: OwnedFiles,
        use_sam: bool,
        device: torch.device,
        refiner: StoredModel | None,
    ) -> None:
        self._checkpoints = checkpoints
        self._detector = (
            teachers.RefinerTeacher(refiner, device) if refiner else teachers.OwlVit(device)
        )
        self._refiner_suffix = f"-{refiner.digest[:16]}" if refiner else ""
        self._segmenter = teachers.Sam(device) if use_sam else None
        self.names = [teacher.name for teacher in (self._detector, self._segmenter) if teacher]
        self.failure_count = 0

    def label_images(self, paths: Sequence[Path]) -> Iterator[Sample]:
        """Log and skip each unreadable image."""
        for image_id, path in enumerate(log_progress(paths, "labelling"), 1):
            try:
                yield replace(self._load_or_label(path), id=image_id, path=path)
            except (ImageError, DatasetError) as error:
                log.error("boxscout: %s", error)
                self.failure_count += 1

    def _load_or_label(self, path: Path) -> Sample:
        suffix = self._refiner_suffix + ("-tightened.json" if self._segmenter else ".json")
        checkpoint = self._checkpoints.directory / (compute_oriented_fingerprint(path) + suffix)
        if not checkpoint.exists():
            with self._checkpoints.open(checkpoint) as file:
                file.write(_SAMPLE.dump_json(self._label_image(path)))
        return _SAMPLE.validate_json(checkpoint.read_bytes())

    def _label_image(self, path: Path) -> Sample:
        image = read_image(path, _MAX_SIDE)
        objects = self._detector(image.pixels)
        if self._segmenter:
            objects = self._segmenter(image.pixels, objects)
        scaled = [_scale_object(labelled, image.scale[:2].tolist()) for labelled in objects]
        return Sample(0, Path(), scaled, (image.width, image.height))


def _scale_object(obj: LabelledBox, scale: list[float]) -> LabelledBox:
    def scale_points(values: Sequence[float]) -> list[float]:
        return list((np.reshape(values, (-1, 2)) * scale).round(2).ravel().tolist())

    x1, y1, x2, y2 = scale_points(obj.box)
    outline = obj.outline and [scale_points(polygon) for polygon in obj.outline]
    return obj._replace(box=(x1, y1, x2, y2), outline=outline)
