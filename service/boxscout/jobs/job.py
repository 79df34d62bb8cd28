"""Run a job with a checkpoint, and write its output atomically."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from boxscout.errors import InvalidInputError
from boxscout.jobs.checkpoint import Checkpoint, get_file_signature
from boxscout.jobs.directory_layout import DirectoryFormat
from boxscout.jobs.export import ClassNaming, Export
from boxscout.jobs.formats import Format
from boxscout.jobs.outputs import open_output
from boxscout.jobs.resume import check_job_settings
from boxscout.jobs.sources import Source
from boxscout.jobs.workers import Outcome

# Maps paths to (path, outcome) pairs, in any order.
Runner = Callable[[list[str]], Iterable[tuple[str, Outcome]]]
# Called for each image and each unreadable directory. None: finished by an earlier run.
ProgressCallback = Callable[[str, Outcome | None], None]


@dataclass
class Job:
    """The images, the output format, and the runner that computes the boxes."""

    source: Source
    format: Format | DirectoryFormat
    metadata: Mapping[str, Any]
    runner: Runner
    classes: Sequence[str] = ()  # the model's class names, if labels were requested
    defaults: dict[str, Any] = field(default_factory=dict)  # of the options
    naming: ClassNaming = field(default_factory=ClassNaming)
    # From a finished image's path and box count to whether its other output files still exist.
    is_complete: Callable[[str, int], bool] | None = None
    get_crop_paths: Callable[[str, int], list[Path]] | None = None

    def write_stream(self, file: IO[bytes], on_progress: ProgressCallback) -> None:
        """Write each result as it arrives, with no checkpoint. The runner must keep the order."""
        if isinstance(self.format, DirectoryFormat):
            raise InvalidInputError("this format needs an output directory: pass -o DIRECTORY")
        paths = [item.image_path for item in self.source.items]
        outcomes = (outcome for _, outcome in self._run_and_report(paths, on_progress))
        export = Export(self.source, outcomes, self.metadata, self.classes, naming=self.naming)
        self.format.check(export)
        self.format.write(export, file)
        file.flush()

    def write_file(self, output_path: Path, overwrite: bool, on_progress: ProgressCallback) -> None:
        """Resume from the checkpoint beside ``output_path``, if any, and write the output.

        If no image could be read, nothing is written.
        """
        items, checkpoint_path = self.source.items, get_checkpoint_path(output_path)
        export = Export(
            self.source, (), self.metadata, self.classes, output_path.parent, self.naming
        )
        export = replace(export, get_crop_paths=self.get_crop_paths)
        is_resuming = checkpoint_path.exists()
        with open_output(self.format, self.source, output_path, overwrite, is_resuming) as output:
            output.check(export)
            with closing(Checkpoint(checkpoint_path)) as checkpoint:
                failed_paths = self._fill_checkpoint(checkpoint, on_progress)
                failed_items = [item for item in items if item.image_path in failed_paths]
                if len(failed_items) < len(items):
                    outcomes = (checkpoint.get_outcome(item.image_path) for item in items)
                    output.write(replace(export, outcomes=outcomes, failed_items=failed_items))
                # After failures the checkpoint stays, so that a rerun processes only those images.
                is_needed = (
                    failed_items or self.source.input_errors
                ) and checkpoint.count_finished()
            if not is_needed:
                os.remove(checkpoint_path)

    def _fill_checkpoint(self, checkpoint: Checkpoint, on_progress: ProgressCallback) -> set[str]:
        """Process the images that the checkpoint lacks, and return those that failed."""
        check_job_settings(checkpoint, self.metadata, self.defaults)
        checkpoint.resume(self.metadata)
        # Taken before reading, so that a file which changes meanwhile is processed again.
        signatures = {}
        for path, item in {item.image_path: item for item in self.source.items}.items():
            if checkpoint.is_finished(item) and (
                not self.is_complete or self.is_complete(path, len(checkpoint.get_outcome(path)))
            ):
                on_progress(path, None)
            else:
                signatures[path] = get_file_signature(item.path)
        failed_paths = set()
        for path, outcome in self._run_and_report(list(signatures), on_progress):
            checkpoint.store_outcome(path, signatures[path], outcome)
            if isinstance(outcome, str):
                failed_paths.add(path)
        return failed_paths

    def _run_and_report(
        self, paths: list[str], on_progress: ProgressCallback
    ) -> Iterator[tuple[str, Outcome]]:
        for directory, cause in self.source.input_errors.items():
            on_progress(directory, cause)
        for path, outcome in self.runner(paths) if paths else ():
            on_progress(path, outcome)
            yield path, outcome


def write_finished_images(
    source: Source,
    format: Format | DirectoryFormat,
    output_path: Path,
    overwrite: bool,
    naming: ClassNaming,
) -> int:
    """Write the finished images of a stopped job, whatever its settings, and return their count.

    The other images are written like unreadable ones. The checkpoint is not changed.
    """
    if not (checkpoint_path := get_checkpoint_path(output_path)).is_file():
        raise InvalidInputError(f"there is no checkpoint {checkpoint_path}")
    with (
        open_output(format, source, output_path, overwrite, is_resuming=True) as output,
        closing(Checkpoint(checkpoint_path)) as checkpoint,
    ):
        checkpoint.migrate_temporarily()
        if not (finished := {item for item in source.items if checkpoint.is_finished(item)}):
            raise InvalidInputError(f"{checkpoint_path} holds none of these images")
        has_labels = checkpoint.metadata["options"].get("labels")
        results = (checkpoint.get_outcome(item.image_path) for item in finished if has_labels)
        labels = {str(label) for x in results if not isinstance(x, str) for label in x.labels or ()}
        outcomes = (
            checkpoint.get_outcome(x.image_path) if x in finished else "not finished"
            for x in source.items
        )
        export = Export(source, outcomes, checkpoint.metadata, sorted(labels), output_path.parent)
        output.write(replace(export, naming=naming, failed_items=set(source.items) - finished))
    return len(finished)


def get_checkpoint_path(output_path: Path) -> Path:
    return Path(f"{output_path}.checkpoint")
