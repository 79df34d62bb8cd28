"""Migrate a job checkpoint of an earlier format version, with every finished image."""

import json
import sqlite3
from typing import Any

import numpy as np

from boxscout.pipeline.results import Proposals

_RELEASES = {1: "0.1.0", 2: "0.2.0"}
_ARRAY_COLUMNS = ("boxes", "scores", "ious", "features", "confidences")


def migrate_metadata(metadata: dict[str, Any], version: int) -> dict[str, Any]:
    """Add the metadata values that format ``version`` implied but did not store."""
    if version == 1:
        metadata["options"] |= {"cascade": False, "labels": False}
    metadata["options"].setdefault("tile", None)  # Options without it had no tiles.
    if version < 3 and metadata["options"].get("method") in ("selective-search", "combined"):
        metadata["options"]["segment_scale"] = 1.0
    if "detr" in metadata["options"]:  # `train label` made it, and recorded only its teachers.
        metadata["options"] |= {"refiner": "train label", "labels": True, "exif": True}
    return {"version": _RELEASES[version], **metadata} if version in _RELEASES else metadata


def _migrate_format_1(database: sqlite3.Connection) -> None:
    for column in ("confidences BLOB", "labels TEXT"):
        database.execute(f"ALTER TABLE images ADD COLUMN {column}")


def _migrate_format_2(database: sqlite3.Connection) -> None:
    database.create_function("result_of", -1, _encode_result)
    for statement in (
        "ALTER TABLE images RENAME TO earlier",
        "CREATE TABLE images (path BLOB PRIMARY KEY, stamp TEXT, error TEXT, result BLOB)",
        "INSERT INTO images SELECT path, stamp, error, CASE WHEN error IS NULL THEN "
        f"result_of(width, height, labels, {', '.join(_ARRAY_COLUMNS)}) END FROM earlier",
        "DROP TABLE earlier",
    ):
        database.execute(statement)


def _encode_result(width: int, height: int, labels: str | None, *blobs: bytes | None) -> bytes:
    arrays: dict[str, Any] = {
        name: np.frombuffer(blob, "<f4")
        for name, blob in zip(_ARRAY_COLUMNS, blobs, strict=True)
        if blob is not None
    }
    arrays["boxes"] = arrays["boxes"].reshape(-1, 4)
    if "features" in arrays:
        box_count = len(arrays["boxes"])
        arrays["features"] = arrays["features"].reshape(box_count, -1 if box_count else 0)
    return Proposals(width, height, **arrays, labels=json.loads(labels or "null")).to_bytes()


# Keyed by the format version that each one migrates from.
MIGRATIONS = {1: _migrate_format_1, 2: _migrate_format_2}
