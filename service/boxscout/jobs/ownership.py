"""Lock an output, and replace or delete only the files that boxscout wrote and nobody modified."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from boxscout.errors import BoxscoutError, InvalidInputError

# Leaves room for the affixes within the 255-byte limit of a file name.
_MAX_NAME_BYTES = 200


class FileState(Enum):
    """How a path relates to the record of written files."""

    MISSING = auto()
    UNMODIFIED = auto()  # boxscout wrote it, and its hash still matches
    MODIFIED = auto()  # boxscout wrote it, and its hash differs
    FOREIGN = auto()  # not in the record


class OwnedFiles:
    """The files that boxscout wrote below ``directory``, with their SHA-256 hashes.

    Get one from ``lock_directory`` or ``lock_file``. Paths are given as ``directory / name``.
    The record is an append-only JSON Lines file, so it stays valid if the process is killed.
    """

    def __init__(self, directory: Path, state_prefix: str) -> None:
        self.directory = directory
        self.keeps_record = True
        self._record_path = directory / f"{state_prefix}.jsonl"
        self._staging_directory = directory / f"{state_prefix}.partial"
        self._staged: dict[Path, Path] = {}
        self._replaceable: set[Path] = set()
        # A path has two hashes if a run was killed while it replaced the file.
        self._hashes: dict[str, list[str]] = {}
        with suppress(FileNotFoundError):
            for line in self._record_path.read_bytes().splitlines():
                with suppress(ValueError):  # A line that a crash truncated.
                    name, digest = json.loads(line)
                    self._hashes.setdefault(name, []).append(digest)

    @property
    def paths(self) -> list[Path]:
        """The recorded paths, including those that were modified or deleted since."""
        names = map(Path, self._hashes)
        return [
            self.directory / name for name in names if not name.anchor and ".." not in name.parts
        ]

    def is_recorded(self, path: Path) -> bool:
        return self._get_name(path) in self._hashes

    def is_staged(self, path: Path) -> bool:
        return path in self._staged

    def get_state(self, path: Path) -> FileState:
        if not os.path.lexists(path):
            return FileState.MISSING
        if not (hashes := self._hashes.get(self._get_name(path))):
            return FileState.FOREIGN
        is_unmodified = path.is_file() and not path.is_symlink() and hash_file(path) in hashes
        return FileState.UNMODIFIED if is_unmodified else FileState.MODIFIED

    def allow_replacing(self, path: Path) -> None:
        """Permit replacing a foreign file that the user named together with ``--overwrite``."""
        self._replaceable.add(path)

    def check_writable(self, path: Path) -> None:
        """Raise ``InvalidInputError`` if writing ``path`` would destroy the user's data."""
        state = self.get_state(path)
        if state is FileState.MODIFIED:
            cause = "was modified after boxscout wrote it"
        elif state is FileState.FOREIGN and path not in self._replaceable:
            cause = "exists, and boxscout has no record of writing it"
        else:
            return
        raise InvalidInputError(f"{path} {cause}; move or delete it, or name another output")

    @contextmanager
    def open(self, path: Path) -> Iterator[IO[bytes]]:
        """Write one file atomically, and record it. Threads may write different paths."""
        self.check_writable(path)
        temporary_path = self._make_temporary_path()
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        self.check_writable(path)
        self._install_file(temporary_path, path)

    def stage(self, path: Path) -> Path:
        """Return a temporary path to write, which ``commit`` moves to ``path``."""
        self._staged[path] = self._make_temporary_path()
        return self._staged[path]

    def commit(self) -> None:
        """Move all staged files to their paths, or none if one is not writable."""
        for path in self._staged:
            self.check_writable(path)
        for path, temporary_path in self._staged.items():
            self._install_file(temporary_path, path)
        self._staged.clear()

    def record(self, path: Path) -> None:
        """Record a file that boxscout has just written by other means."""
        self._hashes[self._get_name(path)] = [self._append_entry(path, path)]

    def remove(self, path: Path) -> bool:
        """Delete an unmodified file and its empty parents. Return whether the file is absent."""
        if self.get_state(path) in (FileState.MODIFIED, FileState.FOREIGN):
            return False
        path.unlink(missing_ok=True)
        name = self._get_name(path)
        self._hashes.pop(name, None)
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (self.directory / parent).rmdir()
        return True

    def _get_name(self, path: Path) -> str:
        return path.relative_to(self.directory).as_posix()

    def _make_temporary_path(self) -> Path:
        self._staging_directory.mkdir(exist_ok=True)
        return self._staging_directory / uuid.uuid4().hex

    def _append_entry(self, path: Path, content_path: Path) -> str:
        digest = hash_file(content_path)
        with self._record_path.open("a") as file:
            file.write(f"\n{json.dumps([self._get_name(path), digest])}")
        return digest

    def _install_file(self, temporary_path: Path, path: Path) -> None:
        # Record first: a crash must not leave boxscout's own file looking foreign.
        digest = self._append_entry(path, temporary_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(temporary_path, path)
        self._hashes[self._get_name(path)] = [digest]

    def _remove_staging_directory(self) -> None:
        shutil.rmtree(self._staging_directory, ignore_errors=True)

    def _compact_record(self) -> None:
        if not (self.keeps_record and self._hashes):
            self._record_path.unlink(missing_ok=True)
            return
        entries = ((name, digest) for name, hashes in self._hashes.items() for digest in hashes)
        temporary_path = self._make_temporary_path()
        temporary_path.write_text("\n".join(map(json.dumps, entries)))
        temporary_path.replace(self._record_path)


@contextmanager
def lock_directory(directory: Path, purpose: str = "files") -> Iterator[OwnedFiles]:
    """Create and lock an output directory. Each ``purpose`` has its own lock and record."""
    if directory.exists() and not directory.is_dir():
        raise InvalidInputError(f"{directory} is not a directory")
    with _lock_output(directory, f".boxscout-{purpose}", directory) as owned_files:
        yield owned_files


@contextmanager
def lock_file(path: Path, overwrite: bool, keeps_record: bool = False) -> Iterator[OwnedFiles]:
    """Lock an output file. ``overwrite`` permits replacing it, unless it is ``MODIFIED``.

    The record is a hidden file beside it, and outlives the lock only with ``keeps_record``.
    """
    with _lock_output(path.parent, f".{shorten_name(path.name)}.boxscout", path) as owned_files:
        if overwrite:
            owned_files.allow_replacing(path)
        owned_files.check_writable(path)
        owned_files.keeps_record = keeps_record or owned_files.is_recorded(path)
        yield owned_files


@contextmanager
def _lock_output(directory: Path, state_prefix: str, output_path: Path) -> Iterator[OwnedFiles]:
    is_new_directory = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    lock_path = directory / f"{state_prefix}.lock"
    lock = FileLock(lock_path, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise BoxscoutError(f"another job is writing {output_path}") from None
    try:
        owned_files = OwnedFiles(directory, state_prefix)
        owned_files._remove_staging_directory()  # Left by a run that was killed.
        try:
            yield owned_files
        finally:
            with suppress(OSError):  # On a full disk, the uncompacted record stays valid.
                owned_files._compact_record()
            owned_files._remove_staging_directory()
    finally:
        # Unlink before the release: filelock does not accept a lock on an unlinked file.
        with suppress(OSError):
            lock_path.unlink()
            if is_new_directory:
                directory.rmdir()
        lock.release()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def shorten_name(name: str, max_bytes: int = _MAX_NAME_BYTES) -> str:
    """Truncate a file name to ``max_bytes``, with a hash that keeps it unique."""
    encoded_name = os.fsencode(name)
    if len(encoded_name) <= max_bytes:
        return name
    suffix = f"-{hashlib.sha256(encoded_name).hexdigest()[:8]}"
    return encoded_name[: max_bytes - len(suffix)].decode(errors="ignore") + suffix
