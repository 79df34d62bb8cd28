"""Apply boxscout's pixel limit to its own Pillow calls, and the host program's to all others.

Pillow has one global limit, ``MAX_IMAGE_PIXELS``, which its readers check internally. Changing it,
even briefly, would weaken it for the host's threads, so the check is dispatched by context instead.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from PIL import Image

from boxscout.errors import TooLargeError

_max_pixels = ContextVar[int | None]("max_pixels", default=None)
_check_global_limit = Image._decompression_bomb_check


@contextmanager
def use_pixel_limit(max_pixels: int) -> Iterator[None]:
    """In this thread or task, make Pillow raise ``TooLargeError`` only above ``max_pixels``."""
    with _max_pixels.set(max_pixels):
        yield


def _check_limit(size: tuple[int, int], **keywords: Any) -> None:
    if (max_pixels := _max_pixels.get()) is None:
        _check_global_limit(size, **keywords)
    elif size[0] * size[1] > max_pixels:
        raise TooLargeError(
            f"the image is {size[0]} x {size[1]}, over the limit of {max_pixels:,} pixels"
        )


Image._decompression_bomb_check = _check_limit
