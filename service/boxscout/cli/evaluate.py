"""``boxscout evaluate``."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from boxscout.cli.flags import add_model_flags
from boxscout.cli.jobs import Overwrite
from boxscout.cli.propose import ImageDirectory
from boxscout.cli.refiners import select_added_refiner
from boxscout.errors import InvalidInputError
from boxscout.pipeline.options import Options
from boxscout.settings import PipelineSettings
from boxscout.terminal import print_message

if TYPE_CHECKING:
    from boxscout.datasets import Dataset


@add_model_flags
def evaluate(
    dataset: Annotated[Path, typer.Argument(help="A COCO, VOC or YOLO data set.")],
    *,
    compare: Annotated[
        list[str] | None,
        typer.Option(help="Also run with these options changed, as in refiner=none,edges=forest."),
    ] = None,
    proposals: Annotated[
        list[Path] | None,
        typer.Option(help="Score this jsonl or coco file; boxscout then runs only for --compare."),
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(
            help="The part to score.", show_default="the first of test, val, trainval, train"
        ),
    ] = None,
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Also score images that a model trained on.")
    ] = False,
    plot: Annotated[Path | None, typer.Option(help="Draw the curves: .png, .svg or .pdf.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every figure as JSON.")] = False,
    overwrite: Overwrite = False,
    images: ImageDirectory = None,
    options: Options,
    settings: PipelineSettings,
) -> None:
    """Recall, AR, AP and F1 against labelled images. Here --top-k is 1000 unless set."""
    from boxscout.evaluation.comparison import compare_methods
    from boxscout.evaluation.tables import print_tables
    from boxscout.jobs.outputs import check_output_path
    from boxscout.jobs.ownership import lock_file

    if plot:
        from boxscout.evaluation import plots

        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InvalidInputError(f"--plot {plot}: name a .png, .svg or .pdf file")
    changes = [_parse_changes(text) for text in compare or ()]
    if not proposals or changes:
        options = select_added_refiner(
            options, settings, [change.get("refiner", "") for change in changes]
        )
    runs = _make_runs(options.explicit_values, changes if proposals else [{}, *changes])
    labelled = _read_split(dataset, split, images, ignores_exif=not options.exif)
    with ExitStack() as stack:
        if plot:
            check_output_path(plot, overwrite, (sample.path for sample in labelled.samples))
            plot_file = stack.enter_context(
                stack.enter_context(lock_file(plot, overwrite)).open(plot)
            )
        comparison = compare_methods(
            labelled, proposals or [], runs, settings, options.exif, include_seen
        )
        if as_json:
            print(json.dumps(comparison.to_list(), indent=2))
            print_message(comparison.description)
        else:
            print_tables(comparison)
        if plot:
            plots.plot_evaluations(comparison.evaluations, plot_file, plot.suffix[1:].lower())


def _read_split(path: Path, split: str | None, images: Path | None, ignores_exif: bool) -> Dataset:
    from boxscout.datasets import EVALUATION_SPLITS, read_dataset

    dataset = read_dataset(path, [split] if split else EVALUATION_SPLITS, images, ignores_exif)
    if split and not dataset.split:
        raise InvalidInputError(f"--split {split}: {path} has no splits")
    return dataset


def _parse_changes(text: str) -> dict[str, str]:
    pairs = [assignment.partition("=") for assignment in text.split(",") if assignment]
    return {key.strip().replace("-", "_"): value for key, _, value in pairs}


def _make_runs(overrides: dict[str, Any], changes: Sequence[dict[str, str]]) -> dict[str, Options]:
    """The options of each run, keyed by a name that lists its non-default values."""
    return {
        ",".join(f"{key}={value}" for key, value in values.items()) or "default": Options.parse(
            {"top_k": 1000, **values}
        )
        for values in (overrides | change for change in changes)
    }
