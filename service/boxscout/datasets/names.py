"""List a directory's images, assign their ids, and resolve names to files.

Names cross operating systems, so letter case, Unicode form and path separator matter only between
files that differ in nothing else.
"""

import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePath

from boxscout.errors import DatasetError

ImageId = int | str

# The suffix of the images that `--draw` writes, which are never used as inputs.
DRAWING_SUFFIX = ".boxes.jpg"
_IMAGE_NAME = re.compile(
    r"\.(jpe?g|jpe|jfif|jp2|mpo|png|webp|tiff?|bmp|gif|avif|hei[cf]|p[pg]m)\Z", re.I
)


def is_image(path: str) -> bool:
    return bool(_IMAGE_NAME.search(path)) and not path.endswith(DRAWING_SUFFIX)


def _raise_walk_error(error: OSError) -> None:
    raise DatasetError(f"{error.filename}: {error.strerror}") from error


def list_files(
    root: Path, on_error: Callable[[OSError], None] = _raise_walk_error
) -> Iterator[str]:
    """The files below ``root``, sorted by name, except hidden files and special files."""
    visited = set()
    for directory, subdirectories, names in os.walk(root, onerror=on_error, followlinks=True):
        if (real_path := os.path.realpath(directory)) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        # Hidden entries include the ._ AppleDouble files that macOS creates.
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for name in sorted(names):
            path = Path(directory, name).as_posix()
            # A broken symbolic link is included, so that it is reported as unreadable.
            if not name.startswith(".") and (os.path.isfile(path) or not os.path.exists(path)):
                yield path


def assign_image_ids(paths: Sequence[str]) -> Sequence[ImageId]:
    """The files' stems, as integers if all are numeric; or the paths, if stems repeat."""
    stems = [PurePath(path).stem for path in paths]
    if all(map(str.isdecimal, stems)) and are_unique([int(stem) for stem in stems]):
        return [int(stem) for stem in stems]
    return stems if are_unique(stems) else paths


def parse_id_number(image_id: ImageId) -> int | None:
    """The integer value of an id such as VOC's ``000042`` or ``2008_000123``."""
    digits = str(image_id).replace("_", "")
    return int(digits) if digits.isdecimal() else None


def are_unique(values: Sequence[object]) -> bool:
    return len(set(values)) == len(values)


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def strip_suffix(name: str) -> str:
    return os.path.splitext(name)[0]


class NameIndex:
    """Finds files by path suffix, because the prefix is often from another machine."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = [_split_path(path) for path in paths]
        self._by_suffix: defaultdict[str, list[int]] = defaultdict(list)
        for index, parts in enumerate(self._paths):
            for suffix in _iterate_suffixes(parts):
                self._by_suffix[suffix].append(index)

    def find_closest(self, name: str) -> list[int]:
        """The indexes of the paths that have the longest suffix in common with ``name``."""
        return self._find_indexes(name, is_strict=False)

    def find_name(self, name: str) -> list[int]:
        """The indexes where one path is a suffix of the other: ``val/a`` is not ``train/a``."""
        return self._find_indexes(name, is_strict=True)

    def _find_indexes(self, name: str, is_strict: bool) -> list[int]:
        parts = _split_path(name)
        for skip_count, suffix in enumerate(_iterate_suffixes(parts)):
            common, indexes = parts[skip_count:], self._by_suffix.get(suffix, [])
            if is_strict:
                complete = [index for index in indexes if len(self._paths[index]) == len(common)]
                indexes = complete if complete or skip_count else indexes
            if indexes:
                return [i for i in indexes if self._paths[i][-len(common) :] == common] or indexes
        return []


def _split_path(name: str) -> list[str]:
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def _iterate_suffixes(parts: list[str]) -> Iterator[str]:
    """The normalised path suffixes, from the longest to the shortest."""
    normalized = [normalize_name(part) for part in parts]
    return ("/".join(normalized[start:]) for start in range(len(normalized)))


class PathResolver:
    """Resolves a path regardless of case and Unicode form; returns it unchanged if absent."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, str]] = {}

    def __call__(self, path: Path) -> Path:
        if os.path.exists(path) or path.parent == path:
            return path
        directory = self(path.parent)
        if directory not in self._listings:
            names = sorted(os.listdir(directory)) if os.path.isdir(directory) else []
            self._listings[directory] = {normalize_name(name): name for name in names}
        name = self._listings[directory].get(normalize_name(path.name))
        return directory / name if name else path


def read_text(path: Path) -> str:
    """Read a text file in UTF-8, UTF-16 or UTF-32."""
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise DatasetError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def read_lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).splitlines()]
