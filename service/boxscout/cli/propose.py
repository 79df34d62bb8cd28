"""``boxscout propose`` and ``boxscout edges``."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from boxscout.cli.flags import add_model_flags
from boxscout.cli.jobs import (
    JOB_PANEL,
    FinishedOnly,
    Overwrite,
    run_with_progress,
    write_finished_only,
)
from boxscout.cli.output_formats import (
    FormatName,
    apply_format_defaults,
    check_columns,
    select_format,
)
from boxscout.cli.refiners import select_added_refiner
from boxscout.errors import InvalidInputError
from boxscout.pipeline.options import EdgeOptions, Options
from boxscout.settings import PipelineSettings

ImageDirectory = Annotated[
    Path | None,
    typer.Option(
        help="The images of a COCO JSON, if they are not found beside it.",
        rich_help_panel=JOB_PANEL,
    ),
]


@add_model_flags
def propose(
    inputs: Annotated[
        list[Path],
        typer.Argument(help="Images, videos and directories, or one COCO, VOC or YOLO data set."),
    ],
    *,
    output: Annotated[
        str | None,  # Path would drop a trailing slash.
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="Write here, resumably, and not to standard output.",
        ),
    ] = None,
    format: Annotated[
        FormatName | None,
        typer.Option(
            help="The output's format. For yolo and voc, -o is a directory.",
            show_default="by suffix, or jsonl",
        ),
    ] = None,
    draw: Annotated[
        Path | None,
        typer.Option(
            help="Also write each image with its boxes: a directory, or for one a .png/.jpg."
        ),
    ] = None,
    crops: Annotated[
        Path | None, typer.Option(help="Also write a PNG of each box into this directory.")
    ] = None,
    examples: Annotated[
        Path | None,
        typer.Option(
            metavar="DATASET",
            help="Find objects like those of this COCO, VOC or YOLO data set, with its classes.",
        ),
    ] = None,
    frame_step: Annotated[
        int | None, typer.Option(min=1, help="Take every N-th frame of a video.", show_default="1")
    ] = None,
    class_name: Annotated[
        str | None, typer.Option(help="The class of boxes that have no confident label.")
    ] = None,
    min_confidence: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1,
            help="With --labels, the confidence that a data set needs to name a class.",
            rich_help_panel=JOB_PANEL,
        ),
    ] = None,
    overwrite: Overwrite = False,
    finished_only: FinishedOnly = False,
    images: ImageDirectory = None,
    ray: Annotated[
        str | None,
        typer.Option(help="Run on the Ray cluster at this address.", rich_help_panel=JOB_PANEL),
    ] = None,
    options: Options,
    settings: PipelineSettings,
) -> None:
    """Propose boxes for images or for a whole data set. Exits with 1 if an image was unreadable."""
    from boxscout.datasets import EVALUATION_SPLITS, TRAINING_SPLITS, read_dataset
    from boxscout.jobs.directory_layout import DirectoryFormat
    from boxscout.jobs.export import ClassNaming
    from boxscout.jobs.image_outputs import ImageOutput, open_crops, open_drawings
    from boxscout.jobs.job import get_checkpoint_path
    from boxscout.jobs.outputs import check_output_path
    from boxscout.jobs.proposal_job import make_proposal_job
    from boxscout.jobs.resume import restore_stored_options
    from boxscout.jobs.sources import collect_source
    from boxscout.jobs.video import is_video

    format_name, output_format = select_format(format, output)
    output_path, naming = Path(output) if output else None, ClassNaming(class_name, min_confidence)
    mode_flag = "--ray" if ray else "--finished-only" if finished_only else None
    if mode_flag and not output_path:
        raise InvalidInputError(f"{mode_flag} needs -o FILE")
    if mode_flag and (draw or crops):
        raise InvalidInputError(f"{'--draw' if draw else '--crops'} does not work with {mode_flag}")
    has_video = any(is_video(path.name) and path.is_file() for path in inputs)
    if frame_step and not has_video:
        raise InvalidInputError("--frame-step has no effect unless an input is a video file")
    if has_video and (ray or not output_format.holds_frames):
        raise InvalidInputError(
            "a video needs the format jsonl, csv, parquet, yolo or voc, and no --ray"
        )
    # The drawings in a directory have their own suffix, so that directory may hold inputs too.
    excluded_paths = [draw] if draw and draw.is_file() else []
    excluded_paths += [crops] if crops else []
    if output_path and isinstance(output_format, DirectoryFormat):
        excluded_paths.append(output_path)
    elif output_path:
        check_output_path(output_path, overwrite=True, inputs=inputs)
    source = collect_source(inputs, images, excluded_paths, frame_step or 1)
    if output_path and finished_only:
        write_finished_only(source, output_format, output_path, overwrite, naming)
        return
    check_columns(format_name, output_format, options, naming, examples is not None)
    if examples and options.example_count:
        raise InvalidInputError("--examples excludes --example-boxes and --example-embeddings")
    if options.example_boxes and len(source.items) > 1:
        raise InvalidInputError(
            f"--example-boxes are boxes in one image, and there are {len(source.items)} images; "
            "label an image and pass it with --examples"
        )
    splits = [*dict.fromkeys((*TRAINING_SPLITS, *EVALUATION_SPLITS))]
    example_dataset = read_dataset(examples, splits) if examples else None
    requested_names = options.explicit_values.keys()
    options = select_added_refiner(options, settings)
    options = apply_format_defaults(format_name, output_format, options)
    is_resuming = output_path is not None and get_checkpoint_path(output_path).exists()
    if output_path:
        options = restore_stored_options(options, requested_names, get_checkpoint_path(output_path))
    with ExitStack() as stack:
        image_outputs: list[ImageOutput] = []
        if crops:
            image_outputs += [
                stack.enter_context(open_crops(crops, source, overwrite, is_resuming))
            ]
        if draw:
            image_outputs += [
                stack.enter_context(open_drawings(draw, source, overwrite, is_resuming))
            ]
        job = make_proposal_job(
            source, output_format, options, settings, image_outputs, ray, example_dataset
        )
        job.naming = naming
        run_with_progress("Proposing", job, output_path, overwrite)


@add_model_flags
def edges(
    image: Annotated[Path, typer.Argument(help="The image.")],
    *,
    output: Annotated[Path, typer.Option("--output", "-o", help="The PNG to write.")],
    overwrite: Overwrite = False,
    options: EdgeOptions,
    settings: PipelineSettings,
) -> None:
    """Write an image's thinned edge map as a grey PNG. Here --max-side is 4096 unless set."""
    from boxscout.jobs.outputs import check_output_path
    from boxscout.jobs.ownership import lock_file
    from boxscout.pipeline.drawing import encode_edge_map_png

    check_output_path(output, overwrite, [image])
    if output.suffix.lower() not in (".png", ""):
        raise InvalidInputError(f"-o {output}: the edge map is a PNG; name a .png file")
    requested_options = options.model_dump(exclude_unset=True)
    magnitude, _ = settings.create_proposer(settings.threads).edges(image, **requested_options)
    with lock_file(output, overwrite) as owned_files, owned_files.open(output) as file:
        file.write(encode_edge_map_png(magnitude))
