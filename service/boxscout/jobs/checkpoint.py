"""A job's checkpoint: an SQLite file that holds every finished image."""

import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from boxscout.errors import BoxscoutError
from boxscout.jobs.migrations import MIGRATIONS, migrate_metadata
from boxscout.jobs.sources import Item
from boxscout.jobs.workers import Outcome
from boxscout.pipeline.results import Proposals

FORMAT_VERSION = 3
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS job (settings TEXT)",
    "CREATE TABLE IF NOT EXISTS images "
    "(path BLOB PRIMARY KEY, stamp TEXT, error TEXT, result BLOB)",
)


class Checkpoint:
    """Open a checkpoint, or start one. ``metadata`` holds the settings that made its boxes.

    It keeps its format version until ``resume``, so the release that wrote it can still finish.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._translate_errors():
            self._database = sqlite3.connect(path, timeout=0, isolation_level=None)
        try:
            self._read_header()
        except BaseException:
            self.close()
            raise

    def count_finished(self) -> int:
        query = "SELECT count(*) FROM images WHERE error IS NULL"
        return int(self._run_sql(query)[0]) if self._version else 0

    def resume(self, metadata: Mapping[str, Any]) -> None:
        """Migrate the checkpoint, and store the metadata of the job that continues it."""
        self._migrate_database()
        self._run_sql("DELETE FROM job")
        self._run_sql("INSERT INTO job VALUES (?)", json.dumps(metadata))
        self._run_sql("COMMIT")
        self._version, self.metadata = FORMAT_VERSION, dict(metadata)

    def migrate_temporarily(self) -> None:
        """Migrate in an uncommitted transaction, which ``close`` rolls back."""
        self._migrate_database()

    def is_finished(self, item: Item) -> bool:
        """Whether a result is stored for the file's current signature."""
        query = "SELECT 1 FROM images WHERE path = ? AND stamp = ? AND error IS NULL"
        return bool(self._run_sql(query, _make_key(item.image_path), get_file_signature(item.path)))

    def store_outcome(self, path: str, signature: str, outcome: Outcome) -> None:
        query, key = "INSERT OR REPLACE INTO images VALUES (?, ?, ?, ?)", _make_key(path)
        if isinstance(outcome, str):
            # A message may quote a file's name, which need not be valid Unicode.
            self._run_sql(query, key, signature, outcome.encode(errors="replace").decode(), None)
        else:
            self._run_sql(query, key, signature, None, outcome.to_bytes())

    def get_outcome(self, path: str) -> Outcome:
        query, options = "SELECT error, result FROM images WHERE path = ?", self.metadata["options"]
        error, result = self._run_sql(query, _make_key(path))
        return Proposals.from_bytes(result, options) if error is None else str(error)

    def close(self) -> None:
        self._database.close()

    def _read_header(self) -> None:
        # Exclusive locking excludes a second job, and lets WAL mode work on network file systems.
        self._run_sql("PRAGMA locking_mode = EXCLUSIVE")
        (self._version,) = self._run_sql("PRAGMA user_version")
        if not self._version and self._run_sql("SELECT 1 FROM sqlite_master"):
            raise BoxscoutError(f"{self.path} is not a boxscout checkpoint; name another output")
        for pragma in ("journal_mode = WAL", "synchronous = NORMAL"):
            self._run_sql(f"PRAGMA {pragma}")
        if self._version not in (0, *MIGRATIONS, FORMAT_VERSION):
            raise BoxscoutError(
                f"{self.path} has checkpoint format {self._version}; "
                f"this release reads 1 to {FORMAT_VERSION}"
            )
        row = self._run_sql("SELECT settings FROM job") if self._version else None
        self.metadata = migrate_metadata(json.loads(row[0]), self._version) if row else {}

    def _migrate_database(self) -> None:
        self._run_sql("BEGIN")
        for version in range(self._version or FORMAT_VERSION, FORMAT_VERSION):
            with self._translate_errors():
                MIGRATIONS[version](self._database)
        for statement in (*_SCHEMA, f"PRAGMA user_version = {FORMAT_VERSION}"):
            self._run_sql(statement)

    def _run_sql(self, statement: str, *values: object) -> Any:
        """Execute ``statement``, and return its first row or None."""
        with self._translate_errors():
            return self._database.execute(statement, values).fetchone()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            cause = "another job is using it" if "locked" in str(error) else error
            raise BoxscoutError(f"cannot use the checkpoint {self.path}: {cause}") from error


def get_file_signature(path: str) -> str:
    """Return the file's size and modification time, which reveal a later change."""
    try:
        file_status = os.stat(path)
    except OSError:
        return ""
    return f"{file_status.st_size} {file_status.st_mtime_ns}"


def _make_key(path: str) -> bytes:
    return os.fsencode(os.path.abspath(path))
