"""The files that describe a YOLO export, in the form that all three common importers accept.

Ultralytics needs ``train`` and ``val``. CVAT rejects unknown keys.
Label Studio reads only ``classes.txt``.
"""

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from boxscout.datasets.yolo.configuration import CLASS_LIST_NAME, CONFIGURATION_NAME, METADATA_NAME

SPLIT_LISTS = {"train": "train.txt", "val": "val.txt"}
DESCRIPTION_FILE_NAMES = (CONFIGURATION_NAME, CLASS_LIST_NAME, METADATA_NAME, *SPLIT_LISTS.values())
_VALIDATION_FRACTION = 0.2


def select_validation_indexes(names: Sequence[str]) -> set[int]:
    """Select about a fifth of ``names`` by their hashes, so that new images move no old one.

    With two or more names, neither split is empty.
    """
    keys = [int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:4]) for name in names]
    order = sorted(range(len(names)), key=keys.__getitem__)
    count = sum(key < _VALIDATION_FRACTION * 2**32 for key in keys)
    return set(order[: min(max(count, 1), len(names) - 1)])


def hash_split(lines: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\n".join(sorted(filter(None, lines))))).hexdigest()


def encode_description_files(
    image_paths: Sequence[Path],
    validation_paths: Collection[Path],
    class_names: Sequence[str],
    metadata: Mapping[str, Any],
    is_split_generated: bool,
) -> dict[str, bytes]:
    """Return the content of each of ``DESCRIPTION_FILE_NAMES``. Paths are relative to the root."""
    import yaml

    lines: dict[str, list[str]] = {split: [] for split in SPLIT_LISTS}
    for path in image_paths:
        lines["val" if path in validation_paths else "train"].append(f"./{path.as_posix()}")
    if is_split_generated:
        metadata = {**metadata, "generated_split": hash_split(lines["val"])}
    # Always quoted: PyYAML leaves 08 and 1e3 plain, which a YAML 1.2 parser reads as numbers.
    names = yaml.safe_dump(list(class_names), default_style='"', allow_unicode=True)
    single_line_names = (" ".join(name.splitlines()) for name in class_names)
    return {
        CONFIGURATION_NAME: f"{yaml.safe_dump(SPLIT_LISTS)}names:\n{names}".encode(),
        CLASS_LIST_NAME: _encode_lines(single_line_names),
        METADATA_NAME: _encode_lines([json.dumps(metadata, indent=2)]),
        **{name: _encode_lines(lines[split]) for split, name in SPLIT_LISTS.items()},
    }


def _encode_lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")
