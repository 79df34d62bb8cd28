"""The COCO layout: one JSON file, with the images in a nearby directory."""

import codecs
import functools
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import msgspec

from boxscout.datasets.classes import normalize_class_name
from boxscout.datasets.frames import convert_to_displayed
from boxscout.datasets.geometry import Finite, compute_coco_box, describe_error, enclose_rotated_box
from boxscout.datasets.names import ImageId, NameIndex, list_files
from boxscout.datasets.samples import Dataset, LabelledBox, Labelling, Sample, Size, parse_size
from boxscout.errors import DatasetError

_TERMS_KEYS = ("description", "name", "contributor", "license", "url")
_MAX_PROBED_IMAGES = 100


class _Image(msgspec.Struct):
    id: ImageId
    file_name: str
    width: Any = None
    height: Any = None


class _Category(msgspec.Struct):
    id: int | str
    name: str | int | None = None

    @property
    def label(self) -> str:
        return normalize_class_name(str(self.id if self.name in (None, "") else self.name))


class _Metadata(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category] | None = None
    info: Any = None
    licenses: Any = None
    model_labelled_by: list[str] = []
    ignores_exif: bool = False
    image_folder: str | None = None  # relative to this file; only boxscout writes it


class _Annotation(msgspec.Struct):
    image_id: ImageId
    category_id: int | str
    bbox: list[Finite] | None = None
    attributes: Any = None
    iscrowd: bool | float | None = False
    score: Finite | None = None


class _SegmentedAnnotation(_Annotation):
    segmentation: list[list[float]] | dict[str, Any] | None = None


class _Annotations(msgspec.Struct):
    annotations: list[_Annotation] | None = None


class _SegmentedAnnotations(msgspec.Struct):
    annotations: list[_SegmentedAnnotation] | None = None


class _JsonFile:
    """Decodes only the requested keys, because most of a large file is polygons."""

    def __init__(self, path: Path) -> None:
        self._path, self._content = path, path.read_bytes()

    def decode_part[Part](self, schema: type[Part]) -> Part:
        try:
            return self._decode_file(schema)
        except msgspec.ValidationError as error:
            prefix = "" if " - at `" in str(error) else "not a COCO instances file: "
            raise DatasetError(f"{self._path}: {prefix}{describe_error(error)}") from error
        except (ValueError, RecursionError) as error:
            raise DatasetError(f"{self._path}: not valid JSON: {error}") from error

    def _decode_file[Part](self, schema: type[Part]) -> Part:
        start = len(codecs.BOM_UTF8) * self._content.startswith(codecs.BOM_UTF8)
        try:
            return msgspec.json.decode(memoryview(self._content)[start:], type=schema, strict=False)
        except msgspec.ValidationError:
            raise
        except ValueError:
            # The json module also accepts NaN, and reports the line of a syntax error.
            return msgspec.convert(self._document, schema, strict=False)

    @functools.cached_property
    def _document(self) -> object:
        return json.loads(self._content)


def read_coco(
    path: Path, image_dir: Path | None, with_objects: bool, ignores_exif: bool
) -> Dataset:
    """Read an instances file. Without ``image_dir``, search the conventional directories."""
    file = _JsonFile(path)
    metadata = file.decode_part(_Metadata)
    directories = [image_dir] if image_dir else _list_image_directories(path, metadata.image_folder)
    paths = _find_images(path, [image.file_name for image in metadata.images], directories)
    # Tools mix 7 and "7" within one file.
    by_id = {
        str(image.id): Sample(image.id, image_path, size=parse_size(image.width, image.height))
        for image, image_path in zip(metadata.images, paths, strict=True)
    }
    if len(by_id) < len(metadata.images):
        raise DatasetError(f"{path}: two images have the same id")
    categories = [(category.label, category.id) for category in metadata.categories or ()]
    samples = list(by_id.values())
    if with_objects:
        labels = _index_labels(path, categories)
        keeps_outlines = bool(metadata.model_labelled_by)
        for index, entry in enumerate(_read_annotations(file, keeps_outlines)):
            if not (sample := by_id.get(str(entry.image_id))):
                raise DatasetError(
                    f"{path}: an annotation names the unknown image {entry.image_id!r}"
                )
            try:
                sample.objects.append(_parse_object(entry, labels, sample.size, keeps_outlines))
            except ValueError as error:
                raise DatasetError(
                    f"{path}: annotations[{index}].{describe_error(error)}"
                ) from error
        samples = convert_to_displayed(samples, ignores_exif or metadata.ignores_exif)
    return Dataset(
        f"{path.resolve().parent.name}/{path.name}",
        samples,
        # If a name repeats, as in Roboflow's files, the first is only a supercategory.
        dict(categories),
        metadata.model_labelled_by,
        _list_terms(metadata),
        is_exhaustive=_is_exhaustive(path, metadata.info),
    )


def write_coco(
    file: IO[bytes], directory: Path, samples: Iterable[Sample], labelling: Labelling
) -> None:
    """Write an instances file that is in ``directory``, iterating over ``samples`` once.

    File names are relative to the images' common directory, as other tools expect. A label that is
    not in ``labelling.categories`` gets the next unused id.
    """
    images, categories, count = [], dict(labelling.categories), 0
    file.write(b'{"annotations": [')
    for sample in samples:
        images.append(replace(sample, path=Path(os.path.abspath(sample.path)), objects=[]))
        for obj in sample.objects:
            if obj.label not in categories:
                categories = extend_categories(categories, [obj.label])
            count += 1
            ids = {"id": count, "image_id": sample.id, "category_id": categories[obj.label]}
            file.write(
                b"," * (count > 1) + b"\n" + json.dumps(ids | _format_annotation(obj)).encode()
            )
    root = Path(os.path.commonpath([image.path.parent for image in images] or [directory]))
    metadata = {
        "images": [_format_image(image, root) for image in images],
        # Resolve both paths, because ".." after a symbolic link is relative to its target.
        "image_folder": Path(os.path.relpath(root.resolve(), directory.resolve())).as_posix(),
        "categories": [{"id": key, "name": name} for name, key in categories.items()],
        "info": {"description": labelling.description},
        "licenses": [],
        **labelling.provenance,
    }
    file.write(b"\n],\n" + json.dumps(metadata).encode()[1:] + b"\n")


def extend_categories(
    categories: dict[str, int | str], names: Iterable[str]
) -> dict[str, int | str]:
    """``categories``, followed by the new ``names`` with consecutive unused ids."""
    max_id = max((int(key) for key in categories.values() if str(key).isdecimal()), default=0)
    new_names = dict.fromkeys(name for name in names if name not in categories)
    return categories | {name: key for key, name in enumerate(new_names, max_id + 1)}


def _index_labels(path: Path, categories: list[tuple[str, int | str]]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for name, category_id in categories:
        if (other := labels.setdefault(str(category_id), name)) != name:
            raise DatasetError(
                f"{path}: categories {other!r} and {name!r} have one id, {category_id}"
            )
    return labels


def _read_annotations(file: _JsonFile, keeps_outlines: bool) -> Sequence[_Annotation]:
    """Segmentations are most of a file, so they are decoded only if they are needed."""
    if not keeps_outlines:
        annotations = file.decode_part(_Annotations).annotations or []
        if all(any(annotation.bbox or ()) for annotation in annotations):
            return annotations
    return file.decode_part(_SegmentedAnnotations).annotations or []


def _parse_object(
    annotation: _Annotation, labels: dict[str, str], image_size: Size | None, keeps_outline: bool
) -> LabelledBox:
    polygons = annotation.segmentation if isinstance(annotation, _SegmentedAnnotation) else None
    box = compute_coco_box(annotation.bbox, polygons, image_size)
    if annotation.bbox and isinstance(annotation.attributes, dict):
        box = enclose_rotated_box(box, annotation.attributes.get("rotation"), image_size)
    return LabelledBox(
        box,
        labels.get(str(annotation.category_id), str(annotation.category_id)),
        crowd=bool(annotation.iscrowd),
        score=annotation.score,
        outline=polygons if keeps_outline and polygons and isinstance(polygons, list) else None,
    )


def _format_image(sample: Sample, root: Path) -> dict[str, Any]:
    size = dict(zip(("width", "height"), sample.size or (), strict=False))
    return {"id": sample.id, "file_name": sample.path.relative_to(root).as_posix(), **size}


def _format_annotation(labelled: LabelledBox) -> dict[str, Any]:
    x1, y1, x2, y2 = map(float, labelled.box)
    bbox = [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)]
    return {
        "bbox": bbox,
        "area": round(bbox[2] * bbox[3], 3),
        "iscrowd": int(labelled.crowd),
        "segmentation": labelled.outline or [],
        **({} if labelled.score is None else {"score": float(labelled.score)}),
    }


def _is_exhaustive(path: Path, info: object) -> bool:
    value = info.get("exhaustive") if isinstance(info, dict) else None
    try:
        return value is None or msgspec.convert(value, bool, strict=False)
    except msgspec.ValidationError as error:
        raise DatasetError(f"{path}: info.exhaustive is {value!r}, not true or false") from error


def _list_terms(metadata: _Metadata) -> list[str]:
    licences = metadata.licenses if isinstance(metadata.licenses, list) else []
    statements = (
        ", ".join(str(entry[key]) for key in _TERMS_KEYS if entry.get(key))
        for entry in (metadata.info, *licences)
        if isinstance(entry, dict)
    )
    return list(dict.fromkeys(filter(None, statements)))


def _find_images(path: Path, file_names: Sequence[str], directories: list[Path]) -> list[Path]:
    """Resolve names in the directory with the most exact matches, or else by path suffix."""
    names = [name.replace("\\", "/") for name in file_names]
    probed_names = names[:: 1 + len(names) // _MAX_PROBED_IMAGES]
    hits = {base: sum(os.path.isfile(base / name) for name in probed_names) for base in directories}
    if any(hits.values()) or not names:
        return _resolve_file_names(path, names, max(hits, key=hits.__getitem__))
    explicit = directories[0] if len(directories) == 1 else None
    grandparent = path.absolute().parent.parent  # may be arbitrarily large, so it is not searched
    for directory in directories:
        if directory.is_dir() and (explicit or directory != grandparent):
            paths = _resolve_file_names(path, names, directory)
            if any(map(os.path.isfile, paths)):
                return paths
    hint = f"it is not in {explicit}" if explicit else "put the images beside it, or in images/"
    raise DatasetError(f"{path}: found no directory that contains {file_names[0]!r}; {hint}")


def _list_image_directories(path: Path, declared: str | None) -> list[Path]:
    parent = path.absolute().parent
    split = path.stem.rpartition("_")[2]  # instances_val2017 -> val2017
    names = (f"images/{split}", split, "images", "data", ".")
    defaults = [base / name for base in (parent, parent.parent) for name in names]
    return [(parent / declared).resolve(), *defaults] if declared else defaults


def _resolve_file_names(path: Path, names: Sequence[str], directory: Path) -> list[Path]:
    """An unmatched name keeps its path, and fails when that image is read."""
    paths = [directory / name for name in names]
    if not (missing := [index for index, file in enumerate(paths) if not os.path.isfile(file)]):
        return paths
    files = [Path(name) for name in list_files(directory, on_error=lambda _: None)]
    name_index = NameIndex(file.relative_to(directory).as_posix() for file in files)
    owners = dict(zip(paths, names, strict=True))
    for index in missing:
        name = names[index]
        # Label Studio's names are parts of URLs.
        url_path = unquote(name).rpartition("?d=")[2]
        matches = [files[i] for i in name_index.find_name(name) or name_index.find_name(url_path)]
        if len(matches) > 1:
            raise DatasetError(f"{path}: {name!r} may be {matches[0]} or {matches[1]}")
        if matches:
            paths[index] = matches[0]
            if (owner := owners.setdefault(paths[index], name)) != name:
                raise DatasetError(f"{path}: {owner!r} and {name!r} both resolve to {paths[index]}")
    return paths
