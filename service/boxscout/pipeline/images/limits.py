"""Size limits, which are checked before decoding."""

import io
from dataclasses import dataclass

from boxscout.errors import TooLargeError
from boxscout.pipeline.options import MAX_BYTES, MAX_PIXELS

# Decoders have a fixed cost per row, however narrow it is.
MAX_IMAGE_SIDE = 1_000_000
# Chunks, strips and markers are parsed in Python, one at a time.
MAX_CHUNK_COUNT = 300_000


@dataclass(frozen=True)
class Limits:
    """The largest file and image that are accepted."""

    max_bytes: int = MAX_BYTES
    max_pixels: int = MAX_PIXELS
    max_tiles: int | None = None

    def check_bytes(self, count: int) -> None:
        if count > self.max_bytes:
            raise TooLargeError(f"the image is over the limit of {self.max_bytes:,} bytes")

    def check_size(self, width: int, height: int, cost: float = 1, encoding: str = "") -> None:
        """A pixel of ``encoding`` takes ``cost`` times the time or memory of 8-bit RGB."""
        prefix = f"the image is {width} x {height}, over the limit of"
        if width * height > self.max_pixels:
            raise TooLargeError(f"{prefix} {self.max_pixels:,} pixels")
        if max(width, height) > MAX_IMAGE_SIDE:
            raise TooLargeError(f"{prefix} {MAX_IMAGE_SIDE:,} pixels a side")
        max_pixel_count = int(max(self.max_pixels, MAX_PIXELS) / cost)
        if width * height > max_pixel_count:
            raise TooLargeError(f"{prefix} {max_pixel_count:,} pixels for {encoding}")


def check_chunk_count(count: int) -> None:
    if count > MAX_CHUNK_COUNT:
        raise TooLargeError(
            f"the file has too many chunks, over the limit of {MAX_CHUNK_COUNT:,}; save it again"
        )


class ReadLimitedFile(io.BytesIO):
    """An in-memory file that raises ``TooLargeError`` after MAX_CHUNK_COUNT reads."""

    _read_count = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self._read_count += 1
        check_chunk_count(self._read_count)
        return super().read(size)
