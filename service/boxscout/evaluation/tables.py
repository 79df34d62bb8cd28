"""Print an evaluation's metrics to a terminal."""

import sys
from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.table import Table

from boxscout.evaluation.comparison import Comparison

_FRACTION_METRICS = ("MABO", "threshold")  # the others are percentages


def print_tables(comparison: Comparison) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(escape_text(comparison.description), soft_wrap=True)
    for run in comparison.evaluations:
        metrics = run.to_dict()
        time = f", {run.milliseconds:.1f} ms an image on one thread" if run.milliseconds else ""
        console.print(
            f"{escape_text(run.name)}: {run.images} images, {metrics['objects']} objects, "
            f"{run.boxes_per_image:.0f} boxes an image{time}",
            soft_wrap=True,
        )
        console.print(_make_table("Boxes", metrics["at"]))
        rows = {"(any class)": run.detection.summarize(), **metrics["by class"]}
        if means := run.detection.mean_over_classes:
            rows["(mean of classes)"] = means
        console.print(_make_table("Class", rows))


def escape_text(name: str) -> str:
    """Escape control characters, and characters that stdout's encoding lacks."""
    escaped = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name)
    return escaped.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)


def _make_table(heading: str, rows: Mapping[Any, Mapping[str, float]]) -> Table:
    table = Table(heading, *next(iter(rows.values())))
    for name, row in rows.items():
        cells = (f"{value:.{3 if key in _FRACTION_METRICS else 1}f}" for key, value in row.items())
        table.add_row(escape_text(str(name)), *cells)
    return table
