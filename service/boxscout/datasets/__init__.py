"""Readers for the COCO, VOC and YOLO layouts, as downloaded or exported by labelling tools."""

from collections.abc import Sequence
from pathlib import Path

from boxscout.datasets.coco import read_coco
from boxscout.datasets.fingerprints import compute_fingerprint, compute_oriented_fingerprint
from boxscout.datasets.names import PathResolver, is_image, list_files, normalize_name
from boxscout.datasets.samples import (
    UNNAMED,
    Dataset,
    LabelledBox,
    Labelling,
    Sample,
    stack_boxes,
)
from boxscout.datasets.splits import EVALUATION_SPLITS, TRAINING_SPLITS
from boxscout.datasets.voc import is_voc, read_voc
from boxscout.datasets.yolo import find_configuration, find_label_file, read_yolo
from boxscout.errors import DatasetError

__all__ = [
    "EVALUATION_SPLITS",
    "TRAINING_SPLITS",
    "UNNAMED",
    "Dataset",
    "LabelledBox",
    "Labelling",
    "Sample",
    "compute_fingerprint",
    "compute_oriented_fingerprint",
    "is_coco",
    "is_dataset",
    "list_images",
    "read_dataset",
    "stack_boxes",
]


def is_coco(path: Path) -> bool:
    return path.suffix.lower() == ".json" and not path.is_dir()


def is_dataset(path: Path) -> bool:
    """Whether ``path`` is a data set that lists its images, unlike a plain directory."""
    return is_coco(path) or is_voc(path) or find_configuration(path) is not None


def read_dataset(
    path: Path,
    splits: Sequence[str] = EVALUATION_SPLITS,
    image_directory: Path | None = None,
    ignores_exif: bool = False,
) -> Dataset:
    """Read the first of ``splits`` that exists, or the whole data set if it has no splits.

    Boxes are in the pixels of the displayed images. If the annotations do not determine whether
    their boxes follow the EXIF orientation, ``ignores_exif`` does.
    """
    return _read_any_layout(path, splits, image_directory, True, ignores_exif)


def list_images(
    path: Path, splits: Sequence[str] = EVALUATION_SPLITS, image_directory: Path | None = None
) -> Dataset:
    """List the images without parsing annotations. A YOLO data set returns all of its splits."""
    return _read_any_layout(path, splits, image_directory, False, False)


def _read_any_layout(
    path: Path,
    splits: Sequence[str],
    image_directory: Path | None,
    with_objects: bool,
    ignores_exif: bool,
) -> Dataset:
    if not path.exists():
        raise DatasetError(f"{path}: no such file or directory")
    if is_coco(path):
        return read_coco(path, image_directory, with_objects, ignores_exif)
    read_layout = read_yolo if _is_yolo(path, with_objects) else read_voc
    return read_layout(path, splits, with_objects, ignores_exif)


def _is_yolo(path: Path, with_objects: bool) -> bool:
    """Without a configuration file, the type of the images' label files determines the layout."""
    if is_voc(path) and (not with_objects or not PathResolver()(path / "labels").is_dir()):
        return False
    if find_configuration(path) and not is_voc(path):
        return True
    files, resolver = (
        [Path(name) for name in list_files(path)] if path.is_dir() else [],
        PathResolver(),
    )
    xml_stems = {normalize_name(file.stem) for file in files if file.suffix.lower() == ".xml"}
    images = [file for file in files if is_image(file.name)]
    yolo_images = {image for image in images if find_label_file(image, resolver)}
    voc_images = {image for image in images if normalize_name(image.stem) in xml_stems}
    if yolo_images - voc_images and voc_images - yolo_images:
        raise DatasetError(
            f"{path}: {min(voc_images - yolo_images).name} is labelled in VOC's format and "
            f"{min(yolo_images - voc_images).name} in YOLO's; save all in one"
        )
    if not yolo_images and not xml_stems:
        raise DatasetError(
            f"{path}: not a data set: name a COCO .json file, a YOLO data.yaml, "
            "or a directory of images with VOC .xml or YOLO .txt files"
        )
    return bool(yolo_images - voc_images)
