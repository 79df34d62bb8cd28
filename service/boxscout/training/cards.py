"""The model card that training writes beside the weights."""

import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import JsonValue

from boxscout.datasets import TRAINING_SPLITS, Dataset, read_dataset
from boxscout.training.metrics import ModelEvaluator, Row, exclude_seen_images
from boxscout.training.output import CARD, Output
from boxscout_models.store import StoredModel

log = logging.getLogger(__name__)

_PURPOSES = {
    "edge-network": "Finds the edges that Edge Boxes scores: a light decoder over a frozen trunk.",
    "edge-forest": "Finds the edges that Edge Boxes scores: Structured Edges, a random forest.",
    "refiner": "Ranks and tightens candidate boxes, and predicts their IoU, whatever the class.",
}
_BACKBONE_TERMS = {
    "timm/mobilenetv3_large_100.ra_in1k": "MobileNetV3 is under the Apache 2.0 licence, and was "
    "pretrained on ImageNet, which is for non-commercial research.",
    "timm/vit_small_patch14_dinov2.lvd142m": "DINOv2 is under the Apache 2.0 licence.",
}


def read_evaluation_datasets(path: Path | None) -> list[Dataset]:
    """Read the evaluation data before training, so that an invalid ``path`` fails early."""
    return [read_dataset(path, TRAINING_SPLITS)] if path else []


def write_edge_card(model: StoredModel, datasets: Sequence[Dataset]) -> None:
    """Write the card, with Edge Boxes' recall on the held-out images of ``datasets``."""
    rows: list[Row] = [
        {
            "Set": dataset.name,
            "Left out": seen_count,
            **ModelEvaluator(model).compute_recall_row(dataset.samples),
        }
        for dataset, seen_count in exclude_seen_images(datasets, model.seen_images)
    ]
    with Output(model.directory) as output, output.files.open(model.directory / CARD) as file:
        file.write(_format_card(model, rows))


def write_card(model: StoredModel, metrics: Sequence[Row]) -> None:
    """Write the card of a ``model`` that is in the directory from ``Output.stage_model``."""
    (model.directory / CARD).write_bytes(_format_card(model, metrics))


def _format_card(model: StoredModel, metrics: Sequence[Row]) -> bytes:
    """Markdown with the metrics on held-out images, the data and its terms, and the recipe."""
    runs = model.manifest.training
    lines = [
        f"# {_format_code_span(model.directory.absolute().name)}",
        "",
        _PURPOSES[model.manifest.kind],
    ]
    lines += ["", "## Figures", ""]
    if metrics:
        lines += [
            "These are on held-out images. Those that this model or its starting point has seen in",
            "training are left out, and counted. Recall is with default options, and each object",
            "takes its best box. AP50 and F1, where given, are with `distinct` and ignore classes.",
            "",
            *_format_table(metrics),
        ]
        for row in _format_table(metrics):
            log.info("%s", row)
    else:
        lines += ["No held-out images were scored."]

    if classes := model.manifest.classes:
        lines += ["", "## Classes", "", ", ".join(map(_format_code_span, classes))]

    lines += ["", "## Terms", "", "The terms of each data set apply to these weights.", ""]
    lines += [
        f"- {_BACKBONE_TERMS.get(name, _format_code_span(name))}"
        for name in _list_values(runs, "backbone")
    ]
    if teachers := _list_values(runs, "model_labelled_by"):
        lines += [
            f"- Some boxes are model-labelled, by {', '.join(map(_format_code_span, teachers))}."
        ]
    lines += [
        f"- Stated for the data: {_format_code_span(statement)}"
        for statement in _list_values(runs, "terms")
    ]

    for run_number, run in enumerate(runs, 1):
        rows: list[Row] = [
            {"Setting": name, "Value": json.dumps(value)}
            for name, value in run.items()
            if name != "terms"
        ]
        lines += ["", f"## Training run {run_number}", "", *_format_table(rows)]
    return "\n".join([*lines, ""]).encode()


def _list_values(runs: Iterable[dict[str, JsonValue]], name: str) -> list[str]:
    """The distinct values that ``runs`` record under ``name``."""
    values = (run.get(name) or [] for run in runs)
    lists = (value if isinstance(value, list) else [value] for value in values)
    return list(dict.fromkeys(str(value) for entries in lists for value in entries))


def _format_table(rows: Sequence[Row]) -> list[str]:
    """A Markdown table, with aligned columns so that it is readable in a terminal too."""
    cells = [list(rows[0]), *([_format_cell(value) for value in row.values()] for row in rows)]
    widths = [min(24, max(map(len, column))) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return [f"| {' | '.join(map(str.ljust, row, widths, strict=False))} |" for row in cells]


def _format_cell(value: str | int | float) -> str:
    if isinstance(value, str):
        return _format_code_span(value)
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def _format_code_span(text: str) -> str:
    """A Markdown code span, in which ``text`` is not interpreted as markup."""
    printable = "".join(char if char.isprintable() else " " for char in text)
    return "`" + printable.replace("`", "'").replace("|", "\\|") + "`"
