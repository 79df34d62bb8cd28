"""A model on disk: a directory of weight files, a manifest that lists them, and a model card."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from pydantic import JsonValue, ValidationError

from boxscout_models.errors import ModelError
from boxscout_models.store.manifest import FORMAT_VERSION, SEEN_IMAGES, Kind, Manifest, Versioned
from boxscout_models.store.tuning import Tuning

SHIPPED = Path(__file__).parents[1] / "weights"
MANIFEST = "model.json"


@dataclass(frozen=True)
class StoredModel:
    """A model directory whose manifest has been read."""

    directory: Path
    manifest: Manifest

    @classmethod
    def open(cls, directory: Path) -> StoredModel:
        try:
            text = (directory / MANIFEST).read_bytes()
            version = Versioned.model_validate_json(text).format_version
            if not 1 <= version <= FORMAT_VERSION:
                raise ModelError(
                    f"{directory}: model format {version}; this release reads 1 to {FORMAT_VERSION}"
                )
            manifest = Manifest.model_validate_json(text)
        except OSError as error:
            raise ModelError(f"{directory}: cannot read {MANIFEST}: {error.strerror}") from error
        except ValidationError as error:
            first_error = error.errors()[0]
            cause = f"{'.'.join(map(str, first_error['loc']))}: {first_error['msg']}".removeprefix(
                ": "
            )
            raise ModelError(f"{directory}: {MANIFEST} is damaged: {cause}") from error
        return cls(directory, manifest)

    @classmethod
    def write(
        cls,
        directory: Path,
        kind: Kind,
        files: Mapping[str, bytes],
        training: list[dict[str, JsonValue]],
        classes: Sequence[str] = (),
        tuning: Tuning | None = None,
    ) -> StoredModel:
        """If any file cannot be written, a previous model in ``directory`` stays intact."""
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            kind=kind,
            files={name: _compute_sha256(content) for name, content in files.items()},
            classes=list(classes),
            tuning=tuning,
            training=training,
        )
        directory.mkdir(parents=True, exist_ok=True)
        text = manifest.model_dump_json(indent=2) + "\n"
        # The files are renamed only after all are written, the manifest last.
        with ExitStack() as stack:
            for name, content in {MANIFEST: text.encode(), **files}.items():
                file = stack.enter_context(open_atomic(directory / name))
                file.write(content)
                file.flush()
        return cls(directory, manifest)

    def copy(self, directory: Path, tuning: Tuning) -> StoredModel:
        """The same refiner in another directory, with another tuning."""
        files, manifest = {name: self.read(name) for name in self.manifest.files}, self.manifest
        return self.write(
            directory, manifest.kind, files, manifest.training, manifest.classes, tuning
        )

    @property
    def name(self) -> str:
        """The name in options: a refiner's directory name, or an edge model's kind."""
        kind = self.manifest.kind
        return self.directory.absolute().name if kind == "refiner" else kind.removeprefix("edge-")

    @property
    def tuning(self) -> Tuning:
        """A refiner's tuning."""
        if self.manifest.tuning is None:
            raise ModelError(
                f'{self.directory}: {MANIFEST} has kind "{self.manifest.kind}" and no "tuning" '
                "key; expected a refiner with a tuning"
            )
        return self.manifest.tuning

    @cached_property
    def digest(self) -> str:
        """A hash of the files, classes and tuning. It must be the same in every release."""
        if self.manifest.format_version < 3:
            return _compute_sha256("".join(sorted(self.manifest.files.values())).encode())
        hashed_fields = self.manifest.model_dump(include={"files", "classes"})
        tuning = self.manifest.tuning
        hashed_fields["tuning"] = tuning and tuning.model_dump(exclude_defaults=True)
        return _compute_sha256(json.dumps(hashed_fields, sort_keys=True).encode())

    @property
    def seen_images(self) -> frozenset[str]:
        """The fingerprints of the images that it was trained on; formats 1 and 2 stored none."""
        if SEEN_IMAGES not in self.manifest.files:
            return frozenset()
        return frozenset(self.read(SEEN_IMAGES).decode().split())

    def check(self) -> None:
        """Verify each file's hash now, not when a request first needs the file."""
        for name in self.manifest.files:
            self.read(name)

    def read(self, name: str) -> bytes:
        """A weight file's content, checked against the manifest."""
        try:
            content = (self.directory / name).read_bytes()
        except OSError as error:
            raise ModelError(f"{self.directory}: cannot read {name}: {error.strerror}") from error
        if _compute_sha256(content) != self.manifest.files.get(name):
            raise ModelError(f"{self.directory}: {name} is damaged: its hash is not the manifest's")
        return content


def make_seen_images_file(fingerprints: Iterable[str]) -> dict[str, bytes]:
    """The file that stores ``StoredModel.seen_images``, by name."""
    return {
        SEEN_IMAGES: "".join(
            f"{fingerprint}\n" for fingerprint in sorted(set(fingerprints))
        ).encode()
    }


@contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """Write a temporary file, and rename it to ``path`` on success."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
