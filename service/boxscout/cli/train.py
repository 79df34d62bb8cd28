"""``boxscout train``. Repeating a command resumes its interrupted run."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from boxscout.terminal import print_message

app = typer.Typer(no_args_is_help=True, help="Train a model. Repeat a command to resume it.")

OutputDirectory = Annotated[Path, typer.Option("--output", "-o", help="The model's directory.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the previous output.")]
Datasets = Annotated[list[Path], typer.Argument(help="Data sets in COCO, VOC or YOLO layout.")]
Validation = Annotated[
    list[Path] | None,
    typer.Option("--val", help="A validation data set, instead of a held-out split; repeatable."),
]
Segmentations = Annotated[
    list[Path],
    typer.Argument(help="BSDS500 directories, and VOC directories with SegmentationObject/."),
]
ScoreOn = Annotated[
    Path | None, typer.Option(help="A data set, for the metrics in the model card.")
]
Device = Annotated[
    Literal["auto", "cpu", "cuda"], typer.Option(help="`auto` takes CUDA if PyTorch finds a GPU.")
]
Seed = Annotated[int, typer.Option(min=0)]
Rate = Annotated[float, typer.Option(min=0, help="The peak learning rate.")]

BatchSize = Annotated[int, typer.Option(min=2, help="Views for each step.")]
Terms = Annotated[
    list[str] | None, typer.Option(help="The data's licence, for the card; repeatable.")
]

_GENERAL = "For a general model"
Fractions = Annotated[
    list[str] | None,
    typer.Option(
        help="NAME=NUMBER, the fraction of the views for one data set; repeatable.",
        rich_help_panel=_GENERAL,
    ),
]


@app.command("refiner")
def run_refiner_training(
    datasets: Datasets,
    output: OutputDirectory,
    val: Validation = None,
    start_from: Annotated[
        str,
        typer.Option(
            help="`fast`, `accurate`, a refiner's directory, or `imagenet` for a new model."
        ),
    ] = "fast",
    steps: Annotated[
        int, typer.Option(min=0, help="The number of batches; 0 learns only classes and a cascade.")
    ] = 500,
    batch_size: BatchSize = 8,
    learning_rate: Rate = 7e-4,
    side: Annotated[
        int | None,
        typer.Option(
            min=128, max=1024, help="The model's `max_side`; by default, as objects need."
        ),
    ] = None,
    tile: Annotated[
        int | None, typer.Option(min=128, max=1024, help="Train and search on tiles of this side.")
    ] = None,
    candidates: Annotated[bool, typer.Option(help="Also train on the proposers' boxes.")] = True,
    terms: Terms = None,
    device: Device = "auto",
    seed: Seed = 0,
    overwrite: Overwrite = False,
    embedding_only: Annotated[
        bool,
        typer.Option(
            "--embedding-only", help="Train only the embedding head, and add it if it is missing."
        ),
    ] = False,
    general: Annotated[
        bool,
        typer.Option(
            "--general", help="Zoom, turn and degrade the images more.", rich_help_panel=_GENERAL
        ),
    ] = False,
    add_heads: Annotated[
        bool,
        typer.Option(
            "--add-heads",
            help="Add an edge head and an embedding head if they are missing.",
            rich_help_panel=_GENERAL,
        ),
    ] = False,
    add_context: Annotated[
        bool,
        typer.Option(
            "--add-context",
            help="Add DINOv2's features, as in `accurate`.",
            rich_help_panel=_GENERAL,
        ),
    ] = False,
    fraction: Fractions = None,
    withhold: Annotated[
        str,
        typer.Option(
            help="Classes to leave unlabelled, comma-separated.", rich_help_panel=_GENERAL
        ),
    ] = "",
    composed: Annotated[
        float,
        typer.Option(
            min=0,
            max=1,
            help="The fraction of mosaics and pasted scenes.",
            rich_help_panel=_GENERAL,
        ),
    ] = 0,
    composed_scenes: Annotated[
        int,
        typer.Option(min=1, help="The number of distinct scenes.", rich_help_panel=_GENERAL),
    ] = 1_000_000,
    prune: Annotated[
        float,
        typer.Option(
            min=0, max=0.8, help="The fraction of wide channels to drop.", rich_help_panel=_GENERAL
        ),
    ] = 0,
) -> None:
    """Fine-tune or train a refiner, which `--model DIRECTORY` then adds to any command."""
    from boxscout.pipeline.catalog import check_refiner_name
    from boxscout.training.hardware import select_device
    from boxscout.training.loop import Schedule
    from boxscout.training.refiner.data import TrainingData
    from boxscout.training.refiner.job import open_refiner, train_refiner
    from boxscout.training.refiner.recipe import Recipe
    from boxscout.training.runs import Output

    if (side or 0) % 32:
        raise typer.BadParameter("must be a multiple of 32", param_hint="--side")
    check_refiner_name(output)
    torch_device = select_device(device)
    start = None if start_from == "imagenet" else open_refiner(start_from)
    withheld = tuple(name.strip() for name in withhold.split(",") if name.strip())
    recipe = Recipe(
        side,
        tile,
        withheld,
        add_context,
        candidates,
        composed,
        composed_scenes,
        prune,
        batch_size,
        _parse_fractions(fraction),
        general,
        add_heads,
        embedding_only,
    )
    schedule = Schedule(steps, learning_rate, seed)
    data = TrainingData.read(datasets, val or [], withheld)
    with Output(output, overwrite) as locked:
        model = train_refiner(data, start, recipe, schedule, locked, torch_device, terms or [])
    command = ["boxscout", "propose", "NEW_IMAGES", "--model", str(output), "--distinct"]
    command += ["--labels"] * bool(model.manifest.classes)
    command += ["--format", "yolo", "-o", "labelled"]
    print(f"To label the next directory, run:\n  {shlex.join(command)}")


@app.command("joint")
def run_joint_training(
    datasets: Datasets,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Gets the directories `teacher` and `student`.")
    ],
    val: Validation = None,
    teacher: Annotated[str, typer.Option(help="A refiner with DINOv2.")] = "accurate",
    student: Annotated[str, typer.Option(help="A refiner without it.")] = "fast",
    steps: Annotated[int, typer.Option(min=1, help="The number of batches.")] = 8000,
    batch_size: BatchSize = 64,
    learning_rate: Rate = 1.5e-3,
    fraction: Fractions = None,
    composed: Annotated[
        float, typer.Option(min=0, max=1, help="The fraction of mosaics and pasted scenes.")
    ] = 0.28,
    prune: Annotated[
        float, typer.Option(min=0, max=0.6, help="The fraction of the trunk's channels to drop.")
    ] = 0,
    frozen: Annotated[
        bool, typer.Option("--frozen", help="Do not train the trunk and DINOv2, as suits a CPU.")
    ] = False,
    terms: Terms = None,
    device: Device = "auto",
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Train a general model of each tier at once, and distil one into the other."""
    from boxscout.training.hardware import select_device
    from boxscout.training.loop import Schedule
    from boxscout.training.refiner.data import TrainingData
    from boxscout.training.refiner.job import open_refiner
    from boxscout.training.refiner.joint import train_jointly
    from boxscout.training.refiner.recipe import Recipe
    from boxscout.training.runs import Output

    recipe = Recipe(
        candidates=False,
        composed=composed,
        prune=prune,
        batch_size=batch_size,
        fractions=_parse_fractions(fraction),
    )
    starts, torch_device = (open_refiner(teacher), open_refiner(student)), select_device(device)
    data, schedule = TrainingData.read(datasets, val or []), Schedule(steps, learning_rate, seed)
    with (
        Output(output, overwrite) as locked,
        Output(output / "teacher", overwrite) as teacher_output,
        Output(output / "student", overwrite) as student_output,
    ):
        outputs = {"teacher": teacher_output, "student": student_output}
        train_jointly(
            data, *starts, recipe, schedule, locked, outputs, torch_device, terms or [], frozen
        )


def _parse_fractions(assignments: list[str] | None) -> tuple[tuple[str, float], ...]:
    try:
        pairs = (assignment.rsplit("=", 1) for assignment in assignments or ())
        return tuple((name, float(value)) for name, value in pairs)
    except ValueError:
        raise typer.BadParameter("must be NAME=NUMBER", param_hint="--fraction") from None


@app.command("average")
def run_averaging(
    first: Annotated[str, typer.Argument(help="`fast`, `accurate` or a refiner's directory.")],
    second: Annotated[str, typer.Argument(help="The refiner that the first was trained from.")],
    output: OutputDirectory,
    weight: Annotated[float, typer.Option(min=0, max=1, help="The weight of the first.")] = 0.5,
    overwrite: Overwrite = False,
) -> None:
    """Average the weights of a fine-tuned refiner and of its starting point."""
    from boxscout.training.refiner.averaging import average_refiners
    from boxscout.training.refiner.job import open_refiner
    from boxscout.training.runs import Output

    models = open_refiner(first), open_refiner(second)
    with Output(output, overwrite) as locked:
        average_refiners(*models, weight, locked)


@app.command("tune")
def run_tuning(
    model: Annotated[str, typer.Argument(help="`fast`, `accurate` or a refiner's directory.")],
    datasets: Datasets,
    output: OutputDirectory,
    val: Validation = None,
    fixed: Annotated[
        list[str] | None,
        typer.Option("--set", help="NAME=JSON, a value of the tuning to set; repeatable."),
    ] = None,
    images: Annotated[int, typer.Option(min=1, help="The limit per held-out set.")] = 60,
    composed: Annotated[bool, typer.Option(help="Evaluate on composed scenes too.")] = False,
    examples_only: Annotated[
        bool, typer.Option(help="Choose only the values for search by example.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Choose a refiner's ranking on held-out images, and write the model with it."""
    from boxscout.pipeline.catalog import check_refiner_name
    from boxscout.training.refiner.data import TrainingData
    from boxscout.training.refiner.job import open_refiner
    from boxscout.training.refiner.search import tune_refiner
    from boxscout.training.runs import Output

    check_refiner_name(output)
    start, data = open_refiner(model), TrainingData.read(datasets, val or [])
    with Output(output, overwrite) as locked:
        tune_refiner(start, fixed or [], data, images, composed, locked, examples_only)


@app.command("label")
def run_labelling(
    images: Annotated[list[Path], typer.Argument(help="Images and directories.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The COCO JSON to write.")],
    teacher: Annotated[
        str | None,
        typer.Option(help="`fast`, `accurate` or a refiner's directory.", show_default="OWL-ViT"),
    ] = None,
    sam: Annotated[
        bool, typer.Option(help="Refine and segment confident boxes with SAM 2.1.")
    ] = True,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Label images with a teacher, giving a model-labelled data set for `train refiner`."""
    from boxscout.jobs.outputs import check_output_path
    from boxscout.jobs.sources import collect_source
    from boxscout.training.hardware import select_device
    from boxscout.training.labelling import label_images
    from boxscout.training.refiner.job import open_refiner

    if output.suffix.lower() != ".json":
        raise typer.BadParameter("must end in .json", param_hint="--output")
    check_output_path(output, overwrite)
    model = open_refiner(teacher) if teacher else None
    source = collect_source(images)
    for input_path, cause in source.input_errors.items():
        print_message(f"boxscout: {input_path}: {cause}")
    paths = [Path(item.path) for item in source.items]
    if label_images(paths, output, sam, select_device(device), model) or source.input_errors:
        raise typer.Exit(1)


@app.command("edges")
def run_edge_training(
    datasets: Segmentations,
    output: OutputDirectory,
    steps: Annotated[int, typer.Option(min=1, help="Batches of 8 images.")] = 10_000,
    learning_rate: Rate = 8e-3,
    score_on: ScoreOn = None,
    device: Device = "auto",
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Train the edge network. `--model DIRECTORY` then replaces the shipped one."""
    from boxscout.training.cards import read_evaluation_datasets, write_edge_card
    from boxscout.training.edges.job import train_edge_network
    from boxscout.training.hardware import select_device
    from boxscout.training.loop import Schedule
    from boxscout.training.runs import Output

    scored, schedule = read_evaluation_datasets(score_on), Schedule(steps, learning_rate, seed)
    model = train_edge_network(datasets, Output(output, overwrite), schedule, select_device(device))
    write_edge_card(model, scored)


@app.command("forest")
def run_forest_training(
    datasets: Segmentations,
    output: OutputDirectory,
    patches: Annotated[int, typer.Option(min=1000, help="Windows for each tree.")] = 700_000,
    score_on: ScoreOn = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Train Structured Edges. `--model DIRECTORY` then replaces the shipped one."""
    from boxscout.training.cards import read_evaluation_datasets, write_edge_card
    from boxscout.training.forest.job import train_forest
    from boxscout.training.runs import Output

    scored = read_evaluation_datasets(score_on)
    write_edge_card(train_forest(datasets, Output(output, overwrite), patches, seed), scored)
