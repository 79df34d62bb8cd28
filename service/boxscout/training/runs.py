"""The working files of a training run, from which it resumes after an interruption."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from pydantic import JsonValue

from boxscout.training.output import Output as Output
from boxscout.training.output import list_model_files

# The record key of the hash of the images and labels.
CONTENT_KEY = "content"
# Formats 1 and 2 recorded no content hash, and recorded these keys differently.
_NOT_COMPARABLE = ("images", "start_from", "side", "learning_rate")
CHECKPOINT = "checkpoint.pt"
_SETTINGS = "settings.json"
# Releases up to 0.3.0 kept no record of their files, so these are recognised by their paths.
_WORKING_FILE = re.compile(
    r"settings\.json|((classifier|cascade\d+)/)?checkpoint\.pt|tree\d\.npz|context/[0-9a-f]{64}\.npy"
)


@dataclass(frozen=True)
class Run:
    """The subdirectory ``training`` of a model directory, and the settings of the run in it."""

    directory: Path
    record: dict[str, JsonValue]
    output: Output

    @classmethod
    def start(cls, output: Output, record: Mapping[str, object]) -> Run:
        """Start a run, or resume the one in ``output`` if its data and recipe are the same."""
        run = cls(output.directory / "training", json.loads(json.dumps(record)), output)
        previous_record, paths = run.read_previous_record(), run.list_working_files()
        for path in paths:
            if previous_record is not None:
                output.files.allow_replacing(path)
            output.files.check_writable(path)
        if previous_record is None:
            output.check_overwrite("a model already" * output.has_model)
            run._remove_files(paths)
        elif conflict := run.find_conflict(previous_record, output.has_model):
            output.check_overwrite(conflict)
            run._remove_files(paths)
        run.replace_record(record)
        return run

    def replace_record(self, record: Mapping[str, object]) -> None:
        """Write the settings file, which must be missing or boxscout's own."""
        self.output.files.allow_replacing(self.directory / _SETTINGS)
        with self.open(self.directory / _SETTINGS) as file:
            file.write(json.dumps(record).encode())

    def open(self, path: Path) -> AbstractContextManager[IO[bytes]]:
        """Write a file below ``directory`` atomically, and record it as boxscout's."""
        return self.output.files.open(path)

    def make_subrun(self, name: str) -> Run:
        """The run in the subdirectory ``name``, for the checkpoint of a later training phase."""
        (self.directory / name).mkdir(exist_ok=True)
        return replace(self, directory=self.directory / name)

    def read_previous_record(self) -> dict[str, JsonValue] | None:
        """None if there is no settings file, or if it is another program's."""
        path = self.directory / _SETTINGS
        with suppress(FileNotFoundError, ValueError):
            record = json.loads(path.read_bytes())
            if isinstance(record, dict) and (
                self.output.files.is_recorded(path) or record.keys() >= {"images", "seed"}
            ):
                return record
        return None

    def list_working_files(self) -> list[Path]:
        """The existing files that a run would read or replace. The settings file is last."""
        paths = [
            path
            for path in self.directory.rglob("*")
            if self.output.files.is_recorded(path)
            or _WORKING_FILE.fullmatch(path.relative_to(self.directory).as_posix())
        ]
        return sorted(paths, key=lambda path: path == self.directory / _SETTINGS)

    def _remove_files(self, paths: list[Path]) -> None:
        for path in (*list_model_files(self.directory / "draft"), *paths):
            self.output.remove(path)

    def find_conflict(self, previous: dict[str, JsonValue], is_finished: bool) -> str:
        names = [*(previous | self.record)]
        if CONTENT_KEY not in previous and not is_finished:
            names = [name for name in previous if name not in _NOT_COMPARABLE]
        changed = [name for name in names if previous.get(name) != self.record.get(name)]
        if CONTENT_KEY in changed:
            return "a run on other images or labels"
        values = ", ".join(f"{name} was {json.dumps(previous.get(name))}" for name in changed)
        return values and f"a run with other settings ({values})"


def index_counts_by_name(counts: Iterable[tuple[str, int]]) -> dict[str, int]:
    """The value of a record's ``images``. Duplicate data set names get a numeric suffix."""
    by_name: dict[str, int] = {}
    for number, (name, count) in enumerate(counts, 1):
        by_name[f"{name} ({number})" if name in by_name else name] = count
    return by_name
