"""The flags, progress bar and failure report of the commands that run a job."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from boxscout.terminal import print_message

if TYPE_CHECKING:
    from boxscout.jobs.directory_layout import DirectoryFormat
    from boxscout.jobs.export import ClassNaming
    from boxscout.jobs.formats import Format
    from boxscout.jobs.job import Job
    from boxscout.jobs.sources import Source

JOB_PANEL = "Jobs and data sets"
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace an existing output, except modified files.")
]
FinishedOnly = Annotated[
    bool,
    typer.Option(
        "--finished-only",
        help="Only write what a stopped job's checkpoint holds.",
        rich_help_panel=JOB_PANEL,
    ),
]


def run_with_progress(title: str, job: Job, output: Path | None, overwrite: bool) -> None:
    """Write to ``output`` or to standard output. Exits with 1 if an image was unreadable."""
    from boxscout.progress import show_progress

    image_count, failed_paths = len(job.source.items), []
    # A progress bar would overwrite results that go to the same terminal.
    with show_progress(title, image_count if output or not sys.stdout.isatty() else 0) as advance:

        def on_progress(path: str, outcome: object) -> None:
            if isinstance(outcome, str):
                print_message(f"{path}: {outcome}")
            if path not in job.source.input_errors:
                advance()
                failed_paths.extend([path] * isinstance(outcome, str))

        if output:
            job.write_file(output, overwrite, on_progress)
        else:
            job.write_stream(sys.stdout.buffer, on_progress)
    if failed_paths:
        suffix = ", so nothing was written" if output and len(failed_paths) == image_count else ""
        print_message(f"{len(failed_paths)} of {image_count} images failed{suffix}")
    if failed_paths or job.source.input_errors:
        raise typer.Exit(1)


def write_finished_only(
    source: Source,
    format: Format | DirectoryFormat,
    output: Path,
    overwrite: bool,
    naming: ClassNaming,
) -> None:
    """Run ``--finished-only``."""
    from boxscout.jobs.job import write_finished_images

    image_count = write_finished_images(source, format, output, overwrite, naming)
    print_message(f"wrote the {image_count} finished of {len(source.items)} images")
