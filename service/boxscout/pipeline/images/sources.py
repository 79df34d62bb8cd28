"""The types that a caller may pass as an image."""

import contextlib
import os
from pathlib import Path
from typing import IO, Any, Literal, Protocol

from PIL import Image

from boxscout.errors import InvalidInputError
from boxscout.pipeline.images.limits import Limits

_READ_SIZE = 2**20


class SupportsArray(Protocol):
    """A NumPy array, or a tensor of any library."""

    def __array__(self) -> Any: ...


ImageSource = (
    str
    | os.PathLike[str]
    | bytes
    | bytearray
    | memoryview
    | IO[bytes]
    | Image.Image
    | SupportsArray
)
Channels = Literal["rgb", "bgr"]


def is_array(source: object) -> bool:
    """True for a PIL image too. Checking its class avoids the copy that its interface makes."""
    if isinstance(source, str | bytes):  # NumPy's string scalars implement the protocol too.
        return False
    return hasattr(type(source), "__array_interface__") or any(
        hasattr(source, name) for name in ("__array__", "__array_interface__")
    )


def read_encoded(source: Any, limits: Limits | None = None) -> bytes:
    """The bytes of an image that is given as bytes, as a path or as an open file."""
    if isinstance(source, bytes | bytearray | memoryview):
        if limits:
            limits.check_bytes(len(source))
        return bytes(source)
    if isinstance(source, str | os.PathLike):
        with Path(source).open("rb") as file:
            if limits:
                limits.check_bytes(os.fstat(file.fileno()).st_size)
            return _read_stream(file, limits)
    if not hasattr(source, "read"):
        raise InvalidInputError(
            "an image is a path, encoded bytes, an open file, a PIL image, an array or a tensor, "
            f"not {type(source).__name__}"
        )
    # Rewind as Pillow does: a file that was just written or read is positioned at its end.
    with contextlib.suppress(AttributeError, OSError):
        source.seek(0)
    if not isinstance(source.read(0), bytes):
        raise InvalidInputError("the image's file is open as text; open it with the mode 'rb'")
    return _read_stream(source, limits)


def _read_stream(file: IO[bytes], limits: Limits | None) -> bytes:
    """Read in chunks, because the size of a pipe or a download is unknown."""
    chunks, byte_count = [], 0
    while chunk := file.read(_READ_SIZE):
        chunks.append(chunk)
        byte_count += len(chunk)
        if limits:
            limits.check_bytes(byte_count)
    return b"".join(chunks)
