"""Read a YOLO data set."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from boxscout.datasets.frames import convert_to_displayed
from boxscout.datasets.names import PathResolver, assign_image_ids, normalize_name, read_lines
from boxscout.datasets.samples import Dataset, Sample
from boxscout.datasets.splits import choose_split, group_by_split
from boxscout.datasets.yolo.configuration import (
    CLASS_LIST_NAME,
    convert_to_list,
    find_configuration,
    read_classes,
    read_metadata,
    read_settings,
)
from boxscout.datasets.yolo.labels import find_label_file, read_labels
from boxscout.datasets.yolo.split_paths import find_images, resolve_splits
from boxscout.datasets.yolo.writer import SPLIT_LISTS, hash_split
from boxscout.errors import DatasetError

log = logging.getLogger(__name__)


def read_yolo(path: Path, splits: Sequence[str], with_objects: bool, ignores_exif: bool) -> Dataset:
    """Read the first of ``splits`` that exists; without objects, the images of all splits."""
    resolver, file = PathResolver(), find_configuration(path)
    root = file.parent if file else path
    settings = read_metadata(root) | (read_settings(file) if file else {})
    # The split of boxscout's own export is only for other trainers, unless the caller names one.
    is_unsplit = len(splits) > 1 and _has_generated_split(root, settings)
    groups = {}
    if file and not is_unsplit:
        groups = resolve_splits(file, settings, splits if with_objects else (), resolver)
    paths = list(dict.fromkeys(x for group in groups.values() for x in group)) or find_images(root)
    if not is_unsplit:
        groups = groups or group_by_split(root, paths)
    split = choose_split(path, groups, splits) if with_objects else None
    selected_paths = set(groups[split] if split else paths)
    all_samples = list(
        map(Sample, assign_image_ids([x.as_posix() for x in paths]), paths, strict=True)
    )
    samples = [sample for sample in all_samples if sample.path in selected_paths]
    classes = read_classes(file or root, settings, resolver)
    if with_objects:
        samples = _add_objects(samples, paths, classes, "kpt_shape" in settings, resolver)
        ignores_exif |= str(settings.get("ignores_exif")).lower() == "true"
        samples = convert_to_displayed(samples, ignores_exif, True)
    roboflow = settings.get("roboflow")
    sections = [settings, roboflow] if isinstance(roboflow, dict) else [settings]
    return Dataset(
        root.resolve().name,
        samples,
        {name: class_id for class_id, name in classes.items()},
        [str(name) for name in convert_to_list(settings.get("model_labelled_by"))],
        [str(x[key]) for x in sections for key in ("license", "url") if x.get(key)],
        split,
        [sample for sample in all_samples if sample.path not in selected_paths],
    )


def _has_generated_split(root: Path, settings: dict[str, Any]) -> bool:
    """Whether the splits are still those that boxscout generated."""
    declared = {split: settings.get(split) for split in (*SPLIT_LISTS, "test")}
    validation_list = root / SPLIT_LISTS["val"]
    return (
        declared == {**SPLIT_LISTS, "test": None}
        and validation_list.is_file()
        and settings.get("generated_split") == hash_split(read_lines(validation_list))
    )


def _add_objects(
    samples: list[Sample],
    all_image_paths: list[Path],
    classes: dict[int, str],
    has_keypoints: bool,
    resolver: PathResolver,
) -> list[Sample]:
    image_by_label_file: dict[Path, Path] = {}
    labelled_samples = []
    for sample in samples:
        file = find_label_file(sample.path, resolver)
        if file and (owner := image_by_label_file.setdefault(file, sample.path)) != sample.path:
            raise DatasetError(f"{file}: may belong to {owner} or to {sample.path}")
        objects = read_labels(file, classes, has_keypoints) if file else []
        labelled_samples.append(replace(sample, objects=objects, has_label_file=bool(file)))
    directories = {file.parent for file in image_by_label_file if "labels" in file.parts}
    known_stems = {normalize_name(path.stem) for path in (*all_image_paths, Path(CLASS_LIST_NAME))}
    label_files = (file for directory in directories for file in directory.glob("[!.]*.txt"))
    if orphans := [file for file in label_files if normalize_name(file.stem) not in known_stems]:
        log.warning(
            "%d label files have no image in any split, such as %s", len(orphans), min(orphans)
        )
    return labelled_samples
