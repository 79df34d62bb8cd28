"""The output directory of a training job: its lock, and the files that the job may replace."""

import itertools
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from boxscout.jobs.ownership import FileState, OwnedFiles, hash_file, lock_directory
from boxscout_models.errors import ModelError
from boxscout_models.store import MANIFEST, StoredModel

log = logging.getLogger(__name__)

CARD = "MODEL_CARD.md"


class Output:
    """A model directory. As a context manager, it holds the directory's lock."""

    files: OwnedFiles  # set while the lock is held

    def __init__(self, directory: Path, overwrite: bool = False) -> None:
        self.directory, self.overwrite = directory, overwrite

    def __enter__(self) -> Self:
        """Take the lock, and fail before training if the user's files are in the way."""
        with ExitStack() as stack:
            self.files = stack.enter_context(lock_directory(self.directory))
            self._check_model_replaceable()
            self._lock = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.close()

    @property
    def has_model(self) -> bool:
        return (self.directory / MANIFEST).exists()

    def check_overwrite(self, conflict: str) -> None:
        """Raise ``ModelError`` if ``conflict`` is not empty, unless ``overwrite`` is set."""
        if conflict and not self.overwrite:
            raise ModelError(
                f"{self.directory} holds {conflict}; choose another directory, "
                "or add --overwrite to replace it"
            )

    @contextmanager
    def stage_model(self) -> Iterator[Path]:
        """Yield a temporary directory, whose files then replace the output's model and card."""
        with tempfile.TemporaryDirectory() as parent:
            directory = Path(parent, os.path.basename(os.path.abspath(self.directory)))
            directory.mkdir()
            yield directory
            previous_paths = self._check_model_replaceable()
            # The manifest is last, so that it never lists a file that does not exist yet.
            names = sorted((path.name for path in directory.iterdir()), key=MANIFEST.__eq__)
            for name in names:
                shutil.copyfile(directory / name, self.files.stage(self.directory / name))
        self._back_up_unrecorded_card()
        self.files.commit()
        for path in previous_paths:
            if path.name not in names:
                self.remove(path)
        if CARD not in names:
            self.files.remove(self.directory / CARD)
        log.info("wrote %s", self.directory)

    def remove(self, path: Path) -> None:
        """Delete a file that is known to be boxscout's, even if the record lacks it."""
        self.files.record(path)
        self.files.remove(path)

    def _check_model_replaceable(self) -> list[Path]:
        """Return the files of the current model, or raise if the user has modified one."""
        paths = list_model_files(self.directory)
        for path in paths:
            self.files.allow_replacing(path)
        for name in (MANIFEST, *_read_hashes(self.directory)):
            self.files.check_writable(self.directory / name)
        if not paths or self.files.is_recorded(self.directory / CARD):
            self.files.check_writable(self.directory / CARD)
        return paths

    def _back_up_unrecorded_card(self) -> None:
        """A card has no hash in the manifest, so one that is not recorded may have been edited."""
        if self.files.get_state(card := self.directory / CARD) is FileState.FOREIGN:
            candidates = (card.with_suffix(f".{number}.md") for number in itertools.count(1))
            backup = next(
                path for path in candidates if self.files.get_state(path) is FileState.MISSING
            )
            log.warning("kept the previous model card as %s", card.rename(backup))


def list_model_files(directory: Path) -> list[Path]:
    """The manifest in ``directory`` and the files that match its hashes; empty without a model."""
    hashes = _read_hashes(directory)
    paths = [path for path in directory.glob("*") if path.name in hashes and path.is_file()]
    unmodified = [path for path in paths if hash_file(path) == hashes[path.name]]
    return [*unmodified, directory / MANIFEST] if hashes else []


def _read_hashes(directory: Path) -> dict[str, str]:
    try:
        return StoredModel.open(directory).manifest.files
    except ModelError:
        return {}
