"""Lock a job's output, and write it atomically."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from boxscout.errors import InvalidInputError
from boxscout.jobs.directory_layout import DirectoryFormat
from boxscout.jobs.directory_output import DirectoryOutput
from boxscout.jobs.export import Export
from boxscout.jobs.formats import Format
from boxscout.jobs.ownership import FileState, OwnedFiles, lock_directory, lock_file
from boxscout.jobs.sources import Source


@dataclass(frozen=True)
class FileOutput:
    """A locked output file, with ``OUTPUT.about.json`` for a format that has no metadata field."""

    format: Format
    path: Path
    owned_files: OwnedFiles
    overwrite: bool
    is_resuming: bool

    def check(self, export: Export) -> None:
        """Raise for whatever would prevent ``write``."""
        self.format.check(export)
        input_paths = [item.path for item in export.source.items]
        metadata_paths = [] if self.format.holds_metadata else [get_metadata_path(self.path)]
        for path in (self.path, *metadata_paths):
            is_own = self.owned_files.get_state(path) is FileState.UNMODIFIED
            is_left_over = path != self.path and not self.path.exists()
            is_replaceable = is_own and (self.is_resuming or is_left_over)
            check_output_path(path, self.overwrite or is_replaceable, input_paths)
            if path != self.path and _is_metadata_file(path):
                self.owned_files.allow_replacing(path)
            self.owned_files.check_writable(path)

    def write(self, export: Export) -> None:
        self.check(export)
        with self.owned_files.stage(self.path).open("wb") as file:
            self.format.write(export, file)
            file.flush()
            os.fsync(file.fileno())
        if not self.format.holds_metadata:
            metadata = json.dumps(
                {**export.metadata, **self.format.get_id_mappings(export)}, indent=2
            )
            self.owned_files.stage(get_metadata_path(self.path)).write_text(metadata + "\n")
        # A retry needs the record to recognise its own output.
        self.owned_files.keeps_record |= bool(export.failed_items or export.source.input_errors)
        self.owned_files.commit()


@contextmanager
def open_output(
    format: Format | DirectoryFormat, source: Source, path: Path, overwrite: bool, is_resuming: bool
) -> Iterator[FileOutput | DirectoryOutput]:
    """Lock ``path``. A resumed job replaces its own unmodified files without ``overwrite``."""
    if isinstance(format, DirectoryFormat):
        with lock_directory(path) as owned_files:
            yield DirectoryOutput(format, source, owned_files, overwrite, is_resuming)
        return
    check_output_path(path, overwrite or is_resuming)
    keeps_record = format.is_dataset or not format.holds_metadata
    with lock_file(path, overwrite, keeps_record) as owned_files:
        yield FileOutput(format, path, owned_files, overwrite, is_resuming)


def check_output_path(output: Path, overwrite: bool, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse to replace an input, a non-regular file, or any file without ``overwrite``."""
    if not output.exists():
        return
    if not output.is_file():
        raise InvalidInputError(f"{output} is not a regular file")
    if any(os.path.exists(path) and output.samefile(path) for path in inputs):
        raise InvalidInputError(f"{output} is an input; name another output")
    if not overwrite:
        raise InvalidInputError(f"{output} exists; pass --overwrite to replace it")


def get_metadata_path(output: Path) -> Path:
    return Path(f"{output}.about.json")


def _is_metadata_file(path: Path) -> bool:
    """Recognise boxscout's own ``OUTPUT.about.json`` where the record was not copied with it."""
    try:
        return {"version", "options", "models"} <= set(json.loads(path.read_bytes()))
    except OSError, ValueError, TypeError:
        return False
