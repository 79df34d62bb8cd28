"""The proposal files that trainers read. docs/datasets.md describes each."""

import codecs
import csv
import importlib
import json
import logging
import pickle
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from boxscout.datasets.coco import write_coco
from boxscout.datasets.names import ImageId, are_unique
from boxscout.errors import InvalidInputError
from boxscout.jobs.export import Export
from boxscout.jobs.sources import Item, Source
from boxscout.pipeline.results import Proposals
from boxscout_core.arrays import Floats
from boxscout_core.boxes import compute_box_sizes

log = logging.getLogger(__name__)

_MAT_HEADER = b"MATLAB 5.0 MAT-file, written by boxscout".ljust(116)
_COCO_STEM_DIGITS = 12
# Each is both an option and the (box_count, dimension) column that it adds.
VECTOR_COLUMNS = ("features", "embeddings")


@dataclass(frozen=True)
class Format:
    """A file format: its writer, and the columns that it can hold."""

    write: Callable[[Export, IO[bytes]], None]
    is_text: bool = False
    holds_metadata: bool = False  # if not, it goes into OUTPUT.about.json
    holds_labels: bool = False
    holds_vectors: bool = False
    holds_frames: bool = False
    is_dataset: bool = False  # labels that users correct, not ranked proposals
    check: Callable[[Export], None] = lambda export: None  # runs before any image is processed
    get_id_mappings: Callable[[Export], Mapping[str, Any]] = lambda export: {}


def _write_jsonl(export: Export, file: IO[bytes]) -> None:
    for item, outcome in export.iterate_outcomes():
        body = (
            {"proposals": [], "error": outcome} if isinstance(outcome, str) else outcome.to_dict()
        )
        frame = {"frame": item.frame.index, "time": item.frame.time} if item.frame else {}
        line = {"image": item.path, "id": item.id, **frame, **body, **export.metadata}
        file.write(json.dumps(line).encode() + b"\n")


def _write_csv(export: Export, file: IO[bytes]) -> None:
    writer = csv.writer(codecs.getwriter("utf-8")(file, "surrogateescape"))
    has_labels = export.metadata["options"]["labels"]
    header = ["image", "rank", "x1", "y1", "x2", "y2", "score", "iou"]
    header += ["label", "confidence"] if has_labels else ["label"] * bool(export.naming.class_name)
    writer.writerow(header + ["frame", "time"] * export.source.has_video)
    for item, result in export.iterate_results():
        # The ./ prefix keeps a spreadsheet from parsing the path as a formula or a number.
        is_plain = item.path[0].isalpha() or item.path.startswith(("/", "../"))
        name = item.path if is_plain else f"./{item.path}"
        ious = [""] * len(result) if result.ious is None else result.ious
        for rank, box in enumerate(result.boxes):
            row = [name, rank + 1, *box, result.scores[rank], ious[rank]]
            if result.labels is not None:
                label = str(result.labels[rank])
                # Class names come from a user's data, and must not become formulas.
                row += [label if label[:1].isalnum() else f"'{label}"]
            if result.confidences is not None:
                row += [result.confidences[rank]]
            if export.source.has_video:
                row += [item.frame.index, item.frame.time] if item.frame else ["", ""]
            writer.writerow(row)


def _write_parquet(export: Export, file: IO[bytes]) -> None:
    from boxscout.jobs.parquet import write_parquet

    write_parquet(export, file)


def _check_parquet(export: Export) -> None:
    """Fail for a missing extra before any image is processed."""
    importlib.import_module("pyarrow")


def _write_coco(export: Export, file: IO[bytes]) -> None:
    # pycocotools drops boxes of a category that the ground truth lacks, even when it ignores them.
    first_category_id = next(iter(export.source.categories.values()), 1)
    categories, spellings = export.categories, export.class_spellings
    separator = b"[\n"
    for image_id, (_, result) in zip(
        _get_coco_ids(export.source), export.iterate_results(), strict=True
    ):
        boxes = np.hstack(
            [result.boxes[:, :2], compute_box_sizes(result.boxes.astype(float))]
        ).tolist()
        category_ids = [categories[spellings[str(label)]] for label in result.labels or ()]
        # A detection's score is the probability of its class, not only of an object.
        scores = result.scores * (1 if result.confidences is None else result.confidences)
        for box, score, category in zip(
            boxes, scores.tolist(), category_ids or [first_category_id] * len(boxes), strict=True
        ):
            entry = {"image_id": image_id, "category_id": category, "bbox": box, "score": score}
            file.write(separator + json.dumps(entry).encode())
            separator = b",\n"
    if separator != b",\n":
        raise InvalidInputError("no image has a box, and pycocotools cannot load an empty list")
    file.write(b"\n]\n")


def _get_coco_ids(source: Source) -> Sequence[ImageId]:
    integer_ids = None if source.from_coco else source.get_integer_ids()
    return integer_ids or [item.id for item in source.items]


def _map_coco_ids(export: Export) -> dict[str, Any]:
    """Map image and category ids to names, for which COCO results have no field."""
    paths = [item.path for item in export.source.items]
    images = dict(zip(map(str, _get_coco_ids(export.source)), paths, strict=True))
    return {"categories": export.categories if export.class_spellings else {}, "images": images}


def _check_coco_categories(export: Export) -> None:
    source_categories = export.source.categories if export.source.from_coco else {}
    names = export.class_spellings.values()
    if source_categories and names and source_categories.keys().isdisjoint(names):
        flag = "--labels" if export.classes else "--class-name"
        raise InvalidInputError(
            f"{flag} gives none of the classes of {export.source.name}, "
            f"so pycocotools would drop every box; leave {flag} out"
        )


def _write_coco_dataset(export: Export, file: IO[bytes]) -> None:
    source = export.source
    ids = _get_coco_ids(source) if source.from_coco else source.get_integer_ids()
    paths = [Path(item.path) for item in source.items]
    samples = export.iterate_samples(ids or range(1, len(paths) + 1), paths)
    write_coco(file, export.output_directory, samples, export.labelling)


def _write_detectron2(export: Export, file: IO[bytes]) -> None:
    results = [result for _, result in export.iterate_results()]
    content = {
        "ids": [_get_detectron2_id(item, export.source) for item in export.source.items],
        "boxes": [result.boxes for result in results],
        "objectness_logits": [_break_ties(_convert_to_logits(result.scores)) for result in results],
        "boxscout": export.metadata,
    }
    _PortablePickler(file, protocol=4).dump(content)


def _get_detectron2_id(item: Item, source: Source) -> ImageId:
    """detectron2 compares text: VOC's 000005.jpg is "000005", COCO's 000000000139.jpg is 139."""
    stem = Path(item.path).stem
    is_padded = isinstance(item.id, int) and not source.from_coco and stem != str(item.id)
    return stem if is_padded and len(stem) != _COCO_STEM_DIGITS else item.id


def _write_mmdetection(export: Export, file: IO[bytes]) -> None:
    content = {
        _get_mmdetection_key(item): {"bboxes": result.boxes, "scores": result.scores}
        for item, result in export.iterate_results()
    }
    _PortablePickler(file, protocol=4).dump(content)


def _get_mmdetection_key(item: Item) -> str:
    return "/".join(Path(item.path).absolute().parts[-2:])


def _check_mmdetection_keys(export: Export) -> None:
    key, count = Counter(map(_get_mmdetection_key, export.source.items)).most_common(1)[0]
    if count > 1:
        raise InvalidInputError(f"mmdetection would key {count} images by the same name, {key}")


def _write_wsod(export: Export, file: IO[bytes]) -> None:
    results = [result for _, result in export.iterate_results()]
    content = {
        "boxes": [_convert_to_pixel_indexes(result) for result in results],
        "scores": [result.scores for result in results],
        "indexes": _get_wsod_indexes(export.source),
        "boxscout": export.metadata,
    }
    _PortablePickler(file, protocol=4).dump(content)


def _get_wsod_indexes(source: Source) -> list[int]:
    """wetectron reads VOC2012's test ids, and only those, as the number after the underscore."""
    numbers = source.get_integer_ids()
    if numbers and source.split == "test" and "2012" in source.name:
        suffix_numbers = [int(str(item.id).rpartition("_")[2]) for item in source.items]
        if are_unique(suffix_numbers):
            return suffix_numbers
        log.warning(
            "wetectron cannot distinguish these test images, since it drops the year of each id; "
            "the full ids are written, which suit PCL and OICR"
        )
    return numbers or list(range(len(source.items)))


def _write_mat(export: Export, file: IO[bytes]) -> None:
    from scipy.io import savemat

    cells = np.empty((1, len(export.source.items)), object)
    for index, (_, result) in enumerate(export.iterate_results()):
        cells[0, index] = _convert_to_pixel_indexes(result)[:, [1, 0, 3, 2]].astype(np.float64) + 1
    savemat(file, {"boxes": cells, "boxscout": json.dumps(export.metadata)}, do_compression=True)
    # The header holds the time of writing; without it a rerun gives the same bytes.
    file.seek(0)
    file.write(_MAT_HEADER)


def _convert_to_pixel_indexes(result: Proposals) -> Floats:
    """Return (n, 4) zero-based integer pixels, far corner inclusive, so a flip stays in bounds."""
    top_left = np.minimum(result.boxes[:, :2].round(), [result.width - 1, result.height - 1])
    bottom_right = np.maximum(result.boxes[:, 2:].round() - 1, top_left)
    return np.hstack([top_left, bottom_right], dtype=np.float32)


def _convert_to_logits(scores: Floats) -> Floats:
    scores = scores.clip(1e-7, 1 - 1e-7)
    return np.asarray(np.log(scores / (1 - scores)))


def _break_ties(sorted_values: Floats) -> Floats:
    """Make (n,) values strictly decreasing, because detectron2's sort reverses ties."""
    slope = np.arange(len(sorted_values)) * 4e-6
    return np.asarray(np.minimum.accumulate(sorted_values + slope) - slope, np.float32)


class _PortablePickler(pickle.Pickler):
    """NumPy 2's own array pickles do not load in NumPy 1, which most trainers still need."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, np.ndarray):
            return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))
        return NotImplemented


_TextFormat = partial(Format, is_text=True, holds_labels=True)
_TableFormat = partial(_TextFormat, holds_metadata=True, holds_vectors=True, holds_frames=True)
FORMATS = {
    "jsonl": _TableFormat(_write_jsonl),
    "csv": _TextFormat(_write_csv, holds_frames=True),
    "parquet": _TableFormat(_write_parquet, is_text=False, check=_check_parquet),
    "coco": _TextFormat(_write_coco, check=_check_coco_categories, get_id_mappings=_map_coco_ids),
    "coco-dataset": _TextFormat(_write_coco_dataset, holds_metadata=True, is_dataset=True),
    "detectron2": Format(_write_detectron2, holds_metadata=True),
    "mmdetection": Format(_write_mmdetection, check=_check_mmdetection_keys),
    "wsod": Format(_write_wsod, holds_metadata=True),
    "mat": Format(_write_mat, holds_metadata=True),
}
