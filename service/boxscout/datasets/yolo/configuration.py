"""The files that describe a YOLO data set: ``data.yaml``, ``obj.data`` and the class lists."""

import logging
import os
import re
import unicodedata
from pathlib import Path
from typing import Any

import msgspec

from boxscout.datasets.names import PathResolver, read_lines, read_text
from boxscout.datasets.splits import EVALUATION_SPLITS, normalize_split_name
from boxscout.errors import DatasetError

log = logging.getLogger(__name__)

CONFIGURATION_NAME = "data.yaml"
CLASS_LIST_NAME = "classes.txt"
# Holds boxscout's own keys, because CVAT parses each unknown key of data.yaml as a subset.
METADATA_NAME = "boxscout.json"
_YAML_SUFFIXES = (".yaml", ".yml")
_CLASS_LIST_NAMES = (CLASS_LIST_NAME, "labels/classes.txt", "images/classes.txt", "obj.names")


class _Category(msgspec.Struct):
    id: int
    name: str


class _LabelStudioNotes(msgspec.Struct):
    categories: list[_Category]


def find_configuration(path: Path) -> Path | None:
    """Return the YAML or Darknet ``.data`` file that ``path`` names or contains."""
    if not path.is_dir():
        return path if path.suffix.lower() in (*_YAML_SUFFIXES, ".data") else None
    names = CONFIGURATION_NAME, "data.yml", "dataset.yaml", f"{path.absolute().name}.yaml"
    if file := next(filter(os.path.isfile, (path / name for name in (*names, "obj.data"))), None):
        return file
    candidates = [
        file
        for file in sorted(path.glob("[!.]*.y*ml", case_sensitive=False))
        if file.is_file() and re.search(rb"(?m)^names *:", file.read_bytes())
    ]
    if len(candidates) > 1:
        raise DatasetError(f"{path}: name one of {', '.join(file.name for file in candidates)}")
    return candidates[0] if candidates else None


def read_settings(file: Path) -> dict[str, Any]:
    """Keep every value a string: YAML resolves the class ``no`` to False, and ``010`` to 8."""
    import yaml  # Deferred, to keep it out of every other command's start-up.

    if file.suffix.lower() == ".data":
        pairs = (line.partition("=") for line in read_lines(file))
        return {key.strip(): value.strip() for key, _, value in pairs if value.strip()}
    try:
        settings = yaml.load(file.read_bytes(), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise DatasetError(f"{file}: not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(settings, dict):
        raise DatasetError(f"{file}: not a YOLO data file, with `names` and the splits")
    return {key: value for key, value in settings.items() if value not in ("", "null", "~")}


def read_metadata(directory: Path) -> dict[str, Any]:
    """Return the keys that boxscout wrote beside an export, if any."""
    file = directory / METADATA_NAME
    return _read_json(file, dict[str, Any]) if file.is_file() else {}


def convert_to_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def read_classes(source: Path, settings: dict[str, Any], resolver: PathResolver) -> dict[int, str]:
    """Return unique class names by id. ``source`` is the configuration file or the directory."""
    if "names" in settings:
        classes = _parse_names(source, settings["names"], resolver)
    else:
        classes = _find_class_list(source if source.is_dir() else source.parent, resolver)
    if classes and settings.get("nc", str(len(classes))).removesuffix(".0") != str(len(classes)):
        raise DatasetError(f"{source}: nc is {settings['nc']}, but there are {len(classes)} names")
    class_ids: dict[str, int] = {}
    for class_id, name in sorted(classes.items()):
        name = unicodedata.normalize("NFC", name).replace("\xa0", " ").strip() or str(class_id)
        if name in class_ids:  # Merging the two would shift the ids of all later classes.
            log.warning(
                "%s: classes %d and %d are both %r", source, class_ids[name], class_id, name
            )
            name = f"{name} ({class_id})"
        class_ids[name] = class_id
    return {class_id: name for name, class_id in class_ids.items()}


def read_class_list(file: Path) -> dict[int, str]:
    return dict(enumerate(filter(None, read_lines(file))))


def _parse_names(file: Path, names: object, resolver: PathResolver) -> dict[int, str]:
    if isinstance(names, str):  # Darknet and early YOLOv5 give the path of a class list.
        path = Path(names.replace("\\", "/"))
        candidates = map(resolver, (file.parent / path, file.parent / path.name))
        if class_list := next(filter(os.path.isfile, candidates), None):
            return read_class_list(class_list)
        if "," in names or path.suffix.lower() in (".names", ".txt") or re.search(r"\d:", names):
            raise DatasetError(
                f"{file}: names: {names!r} is no existing file; expected a list such as "
                "[cat, dog], or a map such as {0: cat, 1: dog}"
            )
        return {0: names}
    if isinstance(names, list) and all(isinstance(entry, dict) for entry in names):
        names = {key: name for entry in names for key, name in entry.items()}  # "- 0: cat"
    try:
        parsed = msgspec.convert(names, list[str] | dict[int, str], strict=False, str_keys=True)
    except msgspec.ValidationError as error:
        raise DatasetError(
            f"{file}: names: must be a list of names, or a map from class ids to names ({error})"
        ) from error
    return dict(parsed if isinstance(parsed, dict) else enumerate(parsed))


def _find_class_list(root: Path, resolver: PathResolver) -> dict[int, str]:
    """Search ``root``, and if it is a split's directory, the data set that contains it."""
    is_subdirectory = normalize_split_name(root.absolute().name) in (
        *EVALUATION_SPLITS,
        "images",
        "obj_train_data",
    )
    for directory in (root, *root.absolute().parents[: 2 * is_subdirectory]):
        # With `category` attributes, Label Studio's ids differ from the order of classes.txt.
        notes_file = directory / "notes.json"
        if notes_file.is_file() and "categories" in _read_json(notes_file, Any):
            notes = _read_json(notes_file, _LabelStudioNotes)
            return {category.id: category.name for category in notes.categories}
        candidates = (resolver(directory / name) for name in _CLASS_LIST_NAMES)
        if file := next(filter(os.path.isfile, candidates), None):
            return read_class_list(file)
        if directory != root and (file := find_configuration(directory)):
            return _parse_names(file, read_settings(file).get("names", []), resolver)
    return {}


def _read_json(file: Path, schema: Any) -> Any:
    try:
        return msgspec.json.decode(read_text(file), type=schema, strict=False)
    except msgspec.MsgspecError as error:
        raise DatasetError(f"{file}: {error}") from error
