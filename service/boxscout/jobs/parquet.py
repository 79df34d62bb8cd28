"""Write a job's results as a Parquet table with one row for each box."""

import json
import os
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from boxscout.jobs.export import EMPTY_RESULT, Export
from boxscout.jobs.sources import Item
from boxscout.pipeline.results import COLUMNS, Proposals

_ROW_GROUP_BYTES = 32 * 2**20


def write_parquet(export: Export, file: IO[bytes]) -> None:
    results = (pair for pair in export.iterate_results() if len(pair[1]))
    row_groups = _group_tables(_make_table(export, *pair) for pair in results)
    table = next(row_groups, None)
    if table is None:
        table = _make_table(export, export.source.items[0], EMPTY_RESULT)
    schema = table.schema.with_metadata({"boxscout": json.dumps(export.metadata)})
    with pq.ParquetWriter(file, schema) as writer:
        while table is not None:
            writer.write_table(table)
            table = next(row_groups, None)


def _group_tables(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    group, byte_count = [], 0
    for table in tables:
        group.append(table)
        byte_count += table.nbytes
        if byte_count >= _ROW_GROUP_BYTES:
            yield pa.concat_tables(group)
            group, byte_count = [], 0
    if group:
        yield pa.concat_tables(group)


def _make_table(export: Export, item: Item, result: Proposals) -> pa.Table:
    """Each (box_count, dimension) column of ``result`` becomes a fixed-size list column."""
    box_count = len(result)

    def repeat_value(value: object, arrow_type: pa.DataType) -> pa.Array:
        return pa.repeat(pa.scalar(value, arrow_type), box_count)

    columns: dict[str, Any] = {"image": repeat_value(_to_utf8(item.path), pa.string())}
    if export.source.has_video:
        columns["frame"] = repeat_value(item.frame and item.frame.index, pa.int64())
        columns["time"] = repeat_value(item.frame and item.frame.time, pa.float64())
    columns["width"] = repeat_value(result.width, pa.int32())
    columns["height"] = repeat_value(result.height, pa.int32())
    columns["rank"] = np.arange(1, box_count + 1, dtype=np.int32)
    for name, values in result.get_columns().items():
        key = COLUMNS[name].key
        if name == "boxes":
            columns |= dict(zip(("x1", "y1", "x2", "y2"), values.T, strict=True))
        elif not COLUMNS[name].dtype:
            columns[key] = pa.array(map(str, values), pa.string())
        elif values.ndim == 2:
            columns[key] = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        else:
            columns[key] = values
    if export.get_crop_paths:
        crop_paths = export.get_crop_paths(item.image_path, box_count)
        columns["crop"] = pa.array((_to_utf8(x.as_posix()) for x in crop_paths), pa.string())
    return pa.table(columns)


def _to_utf8(path: str) -> str:
    """Parquet strings must be valid UTF-8, which a file name need not be."""
    return os.fsencode(path).decode(errors="backslashreplace")
