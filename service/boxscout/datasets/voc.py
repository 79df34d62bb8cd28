"""PASCAL VOC: an XML file for each image, in Annotations/ or beside it, and lists in ImageSets/."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

from boxscout.datasets.classes import normalize_class_name
from boxscout.datasets.frames import convert_to_displayed
from boxscout.datasets.geometry import enclose_rotated_box
from boxscout.datasets.names import (
    NameIndex,
    PathResolver,
    are_unique,
    is_image,
    list_files,
    read_lines,
    strip_suffix,
)
from boxscout.datasets.samples import Dataset, LabelledBox, Labelling, Sample, Size, parse_size
from boxscout.datasets.splits import choose_split, group_by_split, normalize_split_name
from boxscout.errors import DatasetError

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_LAYOUT_NAMES = {"jpegimages", "images", "annotations", "labels", "xml", "xmls"}
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}
_DECLARED_ENCODING = re.compile(rb"<\?xml[^>]*encoding\s*=\s*[\"']([\w.-]+)")
# In a per-class list, each name is followed by a presence flag.
_CLASS_FLAG = re.compile(r"\s+(-1|0|1)$")
_NOT_IN_XML = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class _Annotation:
    path: Path
    file_name: str
    size: Size | None
    objects: list[LabelledBox]
    database: str
    labellers: list[str]
    ignores_exif: bool


class _ImageIndex:
    """The images of a VOC directory, indexed by name with and without the suffix."""

    def __init__(self, root: Path) -> None:
        directories = map(PathResolver(), [root / "JPEGImages", root / "images", root])
        self.directory = next(filter(Path.is_dir, directories))
        self.paths = [Path(name) for name in list_files(self.directory) if is_image(name)]
        names = [_get_relative_name(root, path) for path in self.paths]
        self._indexes = NameIndex(map(strip_suffix, names)), NameIndex(names)

    def find_name(self, name: str) -> list[Path]:
        by_stem, by_name = self._indexes
        return [self.paths[index] for index in by_stem.find_name(name) or by_name.find_name(name)]

    def list_samples(self) -> list[Sample]:
        """One sample for each image, with the shortest ids that are unique."""
        names = [path.relative_to(self.directory).as_posix() for path in self.paths]
        id_lists = [path.stem for path in self.paths], list(map(strip_suffix, names)), names
        ids = next(candidates for candidates in id_lists if are_unique(candidates))
        return list(map(Sample, ids, self.paths, strict=False))


def is_voc(path: Path) -> bool:
    """Whether ``path`` is a directory with JPEGImages/, or an image list inside one."""
    if path.is_dir():
        return PathResolver()(path / "JPEGImages").is_dir()
    in_image_sets = path.absolute().parent.parent.name.lower() == "imagesets"
    return in_image_sets and path.suffix.lower() == ".txt"


def read_voc(path: Path, splits: Sequence[str], with_objects: bool, ignores_exif: bool) -> Dataset:
    """Read the images of a list file, or of the first of ``splits`` that a directory has.

    A directory without splits returns all of its images.
    """
    root = path if path.is_dir() else path.absolute().parents[2]
    images = _ImageIndex(root)
    split, list_path = _choose_list(root, splits) if path.is_dir() else (path.stem, path)
    samples = _read_image_list(list_path, images) if list_path else images.list_samples()
    others = []
    if not list_path and with_objects:
        directories = group_by_split(images.directory, images.paths)
        if split := choose_split(root, directories, splits):
            selected = set(directories[split])
            others = [sample for sample in samples if sample.path not in selected]
            samples = [sample for sample in samples if sample.path in selected]
    dataset = Dataset(
        root.resolve().name, samples, _read_categories(root), split=split, other_splits=others
    )
    if not with_objects:
        return dataset

    paths = {sample.path for sample in samples}
    annotations = _match_xml(root, images, paths, is_complete=not list_path)
    # Labelling tools write no file for an image without objects.
    samples = [
        replace(sample, objects=annotation.objects, size=annotation.size)
        if (annotation := annotations.get(sample.path))
        else replace(sample, has_label_file=False)
        for sample in samples
    ]
    return replace(
        dataset,
        samples=convert_to_displayed(
            samples, ignores_exif or any(xml.ignores_exif for xml in annotations.values())
        ),
        model_labelled_by=sorted({name for xml in annotations.values() for name in xml.labellers}),
        terms=sorted({xml.database for xml in annotations.values()} - {"", "Unknown"}),
    )


def generate_voc_files(
    samples: Iterable[Sample], labelling: Labelling
) -> Iterator[tuple[Path, bytes]]:
    """Yield the path and the content of the XML file beside each image, in integer pixels."""
    for sample in samples:
        root = ElementTree.Element("annotation")
        _add_tags(root, filename=sample.path.name)
        source = ElementTree.SubElement(root, "source")
        _add_tags(
            source, annotation=labelling.description, ignores_exif=int(labelling.ignores_exif)
        )
        for name in labelling.model_labelled_by:
            _add_tags(source, model_labelled_by=name)
        width, height = sample.size or (0, 0)
        _add_tags(ElementTree.SubElement(root, "size"), width=width, height=height, depth=3)
        for obj in sample.objects:
            element = ElementTree.SubElement(root, "object")
            _add_tags(element, name=obj.label, difficult=int(obj.difficult))
            x1, y1, x2, y2 = map(round, obj.box)
            x2, y2 = max(x2, 1), max(y2, 1)
            corners = min(x1 + 1, x2), min(y1 + 1, y2), x2, y2
            box = ElementTree.SubElement(element, "bndbox")
            _add_tags(box, **dict(zip(_CORNERS, corners, strict=True)))
        ElementTree.indent(root)
        yield sample.path.with_suffix(".xml"), ElementTree.tostring(root, "utf-8") + b"\n"


def _add_tags(parent: ElementTree.Element, /, **children: object) -> None:
    for tag, value in children.items():
        ElementTree.SubElement(parent, tag).text = _NOT_IN_XML.sub("?", str(value))


def _read_categories(root: Path) -> dict[str, int | str]:
    """Class ids from 1, in the order of CVAT's ``labelmap.txt``, if ``root`` has that file."""
    if not (path := PathResolver()(root / "labelmap.txt")).is_file():
        return {}
    # A row is name:colour:parts:actions.
    names = [line.rsplit(":", 3)[0] for line in read_lines(path) if not line.startswith("#")]
    names = [name for name in map(normalize_class_name, names) if name not in ("", "background")]
    return {name: category_id for category_id, name in enumerate(names, 1)}


def _choose_list(root: Path, splits: Sequence[str]) -> tuple[str | None, Path | None]:
    directory = PathResolver()(root / "ImageSets" / "Main")
    files = map(Path, list_files(directory) if directory.is_dir() else ())
    lists = {
        normalize_split_name(file.stem): file for file in files if file.suffix.lower() == ".txt"
    }
    split = choose_split(root, lists, splits)
    return split, lists[split] if split else None


def _read_image_list(list_path: Path, images: _ImageIndex) -> list[Sample]:
    samples = {}
    for line in filter(None, read_lines(list_path)):
        name = line if images.find_name(line) else _CLASS_FLAG.sub("", line)
        matches = images.find_name(name) or [images.directory / f"{name}.jpg"]
        if len(matches) > 1:
            raise DatasetError(f"{list_path}: {name!r} may be {matches[0]} or {matches[1]}")
        samples[matches[0]] = Sample(name, matches[0])
    return list(samples.values())


def _match_xml(
    root: Path, images: _ImageIndex, selected: set[Path], is_complete: bool
) -> dict[Path, _Annotation]:
    """Map images to annotations, by the XML file's name or else by its ``<filename>``."""
    annotations: dict[Path, _Annotation] = {}
    for path in _list_xml_files(root, images.directory):
        owners = images.find_name(strip_suffix(_get_relative_name(root, path)))
        if (owners and selected.isdisjoint(owners)) or not (annotation := _read_annotation(path)):
            continue
        if len(owners) != 1:
            declared_owners = images.find_name(annotation.file_name)
            owners = [owner for owner in declared_owners if not owners or owner in owners] or owners
        if len(owners) > 1:
            raise DatasetError(f"{path}: may belong to {owners[0]} or to {owners[1]}")
        if not owners and is_complete and annotation.objects:
            raise DatasetError(f"{path}: its image is not in {images.directory}")
        for owner in selected.intersection(owners):
            if (first := annotations.setdefault(owner, annotation)).objects != annotation.objects:
                raise DatasetError(f"{first.path} and {path} give {owner} different objects")
    return annotations


def _list_xml_files(root: Path, image_dir: Path) -> list[Path]:
    """If Annotations/ exists, other directories contain other versions of the labels."""
    default = PathResolver()(root / "Annotations")
    files = (
        file
        for directory in ([default, image_dir] if default.is_dir() else [root])
        for file in list_files(directory)
    )
    return [Path(name) for name in dict.fromkeys(files) if name.lower().endswith(".xml")]


def _get_relative_name(root: Path, path: Path) -> str:
    """The relative path that an image and its XML file share, without the layout directories."""
    *directories, name = path.relative_to(root).parts
    return "/".join([*(part for part in directories if part.lower() not in _LAYOUT_NAMES), name])


def _read_annotation(path: Path) -> _Annotation | None:
    """None if the XML file is not a VOC annotation."""
    content = path.read_bytes()
    # The XML parser supports no multi-byte encoding other than Unicode's.
    declared = _DECLARED_ENCODING.match(content)
    encoding = declared[1].decode() if declared else json.detect_encoding(content)
    try:
        root = ElementTree.fromstring(content.decode(encoding, "replace").lstrip())
        size = parse_size(_get_text(root, "size", "width"), _get_text(root, "size", "height"))
        objects = [_read_object(element, size) for element in root.iterfind("{*}object")]
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DatasetError(f"{path}: {error}") from error
    if not objects and root.tag.rpartition("}")[2] != "annotation":
        return None
    return _Annotation(
        path,
        _get_text(root, "filename"),
        size,
        objects,
        _get_text(root, "source", "database"),
        [element.text or "" for element in root.iterfind("source/model_labelled_by")],
        _get_text(root, "source", "ignores_exif") == "1",
    )


def _read_object(element: ElementTree.Element, image_size: Size | None) -> LabelledBox:
    label = normalize_class_name(_get_text(element, "name"))
    if "\N{REPLACEMENT CHARACTER}" in label:
        raise ValueError("a class name is not in the file's encoding; save it as UTF-8")
    x1, y1, x2, y2 = (_read_coordinate(element, tag) for tag in _CORNERS)
    if x2 < x1 or y2 < y1:
        raise ValueError(f"the box of {label!r} ends before it starts")
    difficult = _get_text(element, "difficult").lower()
    if difficult not in _FLAGS:
        raise ValueError(f"<difficult> is {difficult!r}, not 0 or 1")
    # VOC counts from one and includes the far corner; some tools write 0 at the border.
    box = x1 - 1, y1 - 1, x2, y2
    for attribute in element.iterfind("{*}attributes/{*}attribute"):
        if _get_text(attribute, "name") == "rotation":
            box = enclose_rotated_box(box, _get_text(attribute, "value"), image_size)
    return LabelledBox((max(box[0], 0), max(box[1], 0), *box[2:]), label, _FLAGS[difficult])


def _read_coordinate(element: ElementTree.Element, tag: str) -> float:
    if not (text := _get_text(element, "bndbox", tag)):
        raise ValueError(f"an object has no <bndbox><{tag}>")
    if not math.isfinite(value := float(text)):
        raise ValueError(f"<{tag}> is {text!r}, not a finite number")
    return value


def _get_text(element: ElementTree.Element, *tags: str) -> str:
    return element.findtext("/".join(f"{{*}}{tag}" for tag in tags), "").strip()
