"""Resolve the splits that a YOLO configuration declares to image paths."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from boxscout.datasets.names import PathResolver, is_image, list_files, read_lines
from boxscout.datasets.splits import EVALUATION_SPLITS, normalize_split_name
from boxscout.datasets.yolo.configuration import convert_to_list
from boxscout.errors import DatasetError

log = logging.getLogger(__name__)


def find_images(directory: Path) -> list[Path]:
    return [Path(path) for path in list_files(directory) if is_image(path)]


def resolve_splits(
    file: Path, settings: dict[str, Any], preferred_splits: Sequence[str], resolver: PathResolver
) -> dict[str, list[Path]]:
    """Return the images of each declared split that has any.

    A missing split is an error if it would be read: another split must not stand in for it.
    """
    declared = {
        normalize_split_name(key): [str(entry) for entry in convert_to_list(value)]
        for key, value in settings.items()
        if normalize_split_name(key) in EVALUATION_SPLITS and value
    }
    all_entries = [entry for entries in declared.values() for entry in entries]
    roots = [*_find_root(file, settings, all_entries, resolver), file.parent]
    images_by_split, missing_entries = {}, {}
    for split, entries in declared.items():
        paths = [_resolve_entry(entry, roots, resolver) for entry in entries]
        if any(paths) and not all(paths):
            raise DatasetError(f"{file}: {split}: cannot find {entries[paths.index(None)]!r}")
        if not any(paths):
            missing_entries[split] = entries[0]
        elif images := [
            image for path in paths if path for image in _list_images(path, roots, resolver)
        ]:
            images_by_split[split] = images
    if declared and not images_by_split:
        split, entries = next(iter(declared.items()))
        raise DatasetError(f"{file}: {split}: found no image in {', '.join(entries)}")
    # Roboflow declares all three splits, and Ultralytics templates a test split, even if unused.
    optional_splits = {"test", *(["val"] if "roboflow" in settings else [])}
    readable_splits = images_by_split.keys() | (missing_entries.keys() - optional_splits)
    selected = next(
        (x for x in map(normalize_split_name, preferred_splits) if x in readable_splits), None
    )
    for split, entry in missing_entries.items():
        if split == selected:
            raise DatasetError(f"{file}: {split}: cannot find {entry!r}")
        log.warning("%s: %s: cannot find %r, so that split is skipped", file, split, entry)
    return images_by_split


def _find_root(
    file: Path, settings: dict[str, Any], entries: list[str], resolver: PathResolver
) -> list[Path]:
    """Resolve ``path:``. Ultralytics starts from the working directory, CVAT from the file's."""
    path = Path(str(settings.get("path", ".")).replace("\\", "/")).expanduser()
    if "path" not in settings:
        return []

    def has_splits(root: Path) -> bool:
        return any(_resolve_entry(entry, [root], resolver) for entry in entries)

    candidates = file.parent / path, path, Path("datasets") / path, file.parent / ".." / path
    roots = list(filter(has_splits, candidates))
    if path != Path() and roots[:2] == list(candidates[:2]) and not roots[0].samefile(roots[1]):
        raise DatasetError(
            f"{file}: path: {str(path)!r} may be {roots[0].resolve()} or {roots[1].resolve()}; "
            "give an absolute path"
        )
    # A data set that was moved keeps its splits beside the file, with a stale `path:`.
    if roots and roots[0] not in candidates[: 1 if path == Path() else 2]:
        return [] if has_splits(file.parent) else roots[:1]
    return roots[:1]


def _list_images(path: Path, roots: list[Path], resolver: PathResolver) -> list[Path]:
    """Return the images in a directory, a single image, or those that a text file lists."""
    if path.is_dir():
        return find_images(path)
    if is_image(path.name):
        return [path]
    lines = filter(None, read_lines(path))
    roots = [path.parent, *roots]
    return [_resolve_entry(line, roots, resolver) or path.parent / line for line in lines]


def _resolve_entry(entry: str, roots: list[Path], resolver: PathResolver) -> Path | None:
    """Tools write paths that held where they ran: ``../train``, ``data/train``, ``/content/x``."""
    path = Path(entry.replace("\\", "/"))
    parts = [part for part in path.parts if part not in ("..", path.anchor)]
    # Roboflow's "../train" means the directory inside the data set, even if one exists outside.
    variants = [path, Path(*parts)] if path.is_absolute() else [Path(*parts), path]
    # An image's name alone could match another split's image. A list's name cannot.
    min_part_count = 1 if path.suffix.lower() == ".txt" else 2
    variants += [Path(*parts[start:]) for start in range(1, len(parts) - min_part_count + 1)]
    candidates = (resolver(root / variant) for variant in variants for root in roots)
    return next(filter(os.path.exists, candidates), None)
