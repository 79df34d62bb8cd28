"""Read a ``jsonl`` or ``coco`` proposal file, from boxscout or from another tool."""

import io
import json
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from boxscout.datasets import Dataset, Sample
from boxscout.datasets.frames import orient_result
from boxscout.datasets.geometry import Finite, compute_coco_box, describe_error
from boxscout.datasets.names import ImageId, read_text
from boxscout.errors import InvalidInputError
from boxscout.evaluation.category_ids import rename_labels, resolve_category_ids
from boxscout.evaluation.identity import ImageFinder
from boxscout.jobs.outputs import get_metadata_path
from boxscout.pipeline.images.headers import get_oriented_size
from boxscout.pipeline.results import Proposals

log = logging.getLogger(__name__)

_Box = tuple[Finite, Finite, Finite, Finite]
_ENTRY_SEPARATOR = re.compile(r"\s*[\[,]\s*")


class _Proposal(msgspec.Struct, gc=False):
    box: _Box
    score: Finite = 0
    label: str | int | None = None
    confidence: Finite = 1


class _Sidecar(msgspec.Struct):
    """The metadata that boxscout writes beside a list of COCO results."""

    options: dict[str, Any] = {}
    models: dict[str, str] = {}
    images: dict[str, str] = {}
    categories: dict[str, int | str] = {}


class _Entry(msgspec.Struct):
    """A line of a ``jsonl`` file."""

    proposals: list[_Proposal]
    image: str = ""
    id: ImageId | None = None
    image_id: ImageId | None = None
    width: int | None = None
    height: int | None = None
    options: dict[str, Any] = {}
    models: dict[str, str] = {}


class _CocoResult(msgspec.Struct):
    image_id: ImageId
    bbox: list[Finite] | None = None
    segmentation: Any = None
    score: Finite = 0
    category_id: int | str | None = None


@dataclass
class ProposalFile:
    """Each sample's boxes, best first, and the digests of the models that made them."""

    results: list[Proposals] = field(default_factory=list)
    digests: set[str] = field(default_factory=set)


def read_proposals(path: Path, dataset: Dataset, exif: bool = True) -> ProposalFile:
    """An image without an entry has no boxes. Entries for other splits are skipped."""
    samples = [*dataset.samples, *dataset.other_splits]
    finder, file = ImageFinder(samples), ProposalFile()
    by_index: defaultdict[int, list[_Proposal]] = defaultdict(list)
    follows_exif = {}
    text = read_text(path)
    sidecar = _read_sidecar(path) if text.lstrip().startswith("[") else None
    for get_line, parse_entry in _iterate_entries(path, text, sidecar):
        try:
            entry = parse_entry()
            index = finder.find_index(entry.image, entry.image_id if entry.id is None else entry.id)
            follows_exif[index] = bool(entry.options.get("exif", exif))
            _check_entry(entry, samples[index], follows_exif[index])
        except ValueError as error:
            raise InvalidInputError(f"{path}, line {get_line()}: {describe_error(error)}") from None
        by_index[index] += entry.proposals
        file.digests.update(entry.models.values())
    image_count = len(dataset.samples)
    if (missing_count := sum(index not in by_index for index in range(image_count))) == image_count:
        raise InvalidInputError(f"{path}: has no entry for any image that is scored")
    if missing_count:
        log.warning(
            "%s: %d of %d images have no entry, and so no boxes", path, missing_count, image_count
        )
    for index, sample in enumerate(dataset.samples):
        result = _rank_proposals(by_index.pop(index, []))
        file.results.append(result if follows_exif.get(index) else orient_result(result, sample))
    if sidecar and sidecar.categories:
        names = {str(category_id): name for name, category_id in sidecar.categories.items()}
        file.results = rename_labels(file.results, names)
    elif sidecar:
        file.results = resolve_category_ids(path, file.results, dataset)
    return file


def _check_entry(entry: _Entry, sample: Sample, follows_exif: bool) -> None:
    if any(item.box[2] < item.box[0] or item.box[3] < item.box[1] for item in entry.proposals):
        raise ValueError("a box ends before it starts")
    if sample.size and entry.width and entry.height:
        width, height = get_oriented_size(sample.size, 1 if follows_exif else sample.orientation)
        if (entry.width, entry.height) != (width, height):
            raise ValueError(
                f"its boxes are for {entry.width} x {entry.height} pixels, "
                f"but {sample.path} is {width} x {height}"
            )


def _rank_proposals(proposals: list[_Proposal]) -> Proposals:
    proposals = sorted(proposals, key=lambda proposal: -proposal.score)
    labels = [str(item.label) for item in proposals if item.label is not None]
    return Proposals(
        0,
        0,
        np.array([item.box for item in proposals], np.float32).reshape(-1, 4),
        np.array([item.score for item in proposals], np.float32),
        labels=labels if len(labels) == len(proposals) else None,
        confidences=np.array([item.confidence for item in proposals], np.float32),
    )


def _iterate_entries(
    path: Path, text: str, sidecar: _Sidecar | None
) -> Iterator[tuple[Callable[[], int], Callable[[], _Entry]]]:
    """Yield functions that locate and parse each entry. ``sidecar`` is None for jsonl."""
    if sidecar is None:
        for line_number, line in enumerate(io.StringIO(text, newline=None), 1):
            if line.strip():
                yield partial(int, line_number), partial(_parse_jsonl_entry, line)
        return
    try:
        results = json.loads(text)
    except json.JSONDecodeError as error:
        raise InvalidInputError(f"{path}, line {error.lineno}: not JSON: {error.msg}") from None
    for index, result in enumerate(results):
        yield partial(_find_line_number, text, index), partial(_parse_coco_entry, result, sidecar)


def _parse_jsonl_entry(line: str) -> _Entry:
    try:
        return msgspec.convert(json.loads(line), _Entry, strict=False)
    except json.JSONDecodeError as error:
        raise ValueError(f"neither jsonl nor a list of COCO results: {error.msg}") from None


def _parse_coco_entry(content: object, sidecar: _Sidecar) -> _Entry:
    result = msgspec.convert(content, _CocoResult, strict=False)
    box = compute_coco_box(result.bbox, result.segmentation, None)
    is_mask = isinstance(result.segmentation, dict) and not any(result.bbox or ())
    height, width = map(int, result.segmentation["size"]) if is_mask else (None, None)
    # boxscout's boxes have a category even without `labels`, because pycocotools needs one.
    category_id = result.category_id if sidecar.options.get("labels", True) else None
    return _Entry(
        [_Proposal(box, result.score, category_id)],
        sidecar.images.get(str(result.image_id), ""),
        result.image_id,
        width=width,
        height=height,
        options=sidecar.options,
        models=sidecar.models,
    )


def _read_sidecar(path: Path) -> _Sidecar:
    if not (file := get_metadata_path(path)).is_file():
        return _Sidecar()
    try:
        return msgspec.convert(json.loads(file.read_bytes()), _Sidecar)
    except ValueError as error:
        raise InvalidInputError(f"{file}: {error}") from None


def _find_line_number(text: str, index: int) -> int:
    """The 1-based line on which entry ``index`` of a JSON list starts."""
    start = end = 0
    decoder = json.JSONDecoder()
    for _ in range(index + 1):
        start = separator.end() if (separator := _ENTRY_SEPARATOR.match(text, end)) else end
        end = decoder.raw_decode(text, start)[1]
    return text.count("\n", 0, start) + 1
