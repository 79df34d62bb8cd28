"""The images of ``propose_many``, which are read ahead of their results."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from PIL import Image

from boxscout.errors import InvalidInputError
from boxscout.pipeline.images import ImageSource, Limits
from boxscout.pipeline.images.pixels import convert_to_array
from boxscout.pipeline.images.sources import is_array, read_encoded

_MAX_CHANNEL_COUNT = 4


def check_image_iterable(images: Iterable[ImageSource]) -> None:
    """Refuse a single image, whose characters, lines or rows would each be taken as an image."""
    shape = tuple(getattr(images, "shape", ())) if is_array(images) else ()
    is_one_array = len(shape) == 2 or (len(shape) == 3 and min(shape[::2]) <= _MAX_CHANNEL_COUNT)
    single_types = str, os.PathLike, bytes, bytearray, memoryview, Image.Image
    if is_one_array or isinstance(images, single_types) or hasattr(images, "readinto"):
        given = f"an array of shape {shape}" if shape else f"one {type(images).__name__}"
        raise InvalidInputError(
            f"propose_many takes several images, such as a list, not {given}; for one, call propose"
        )


def copy_image(source: Any, limits: Limits) -> Any:
    """A copy that stays valid after the iterator reuses its buffer, seeks, or closes its file."""
    # The worker meets the same error again, and reports it in the image's position.
    with suppress(Exception):
        if isinstance(source, Image.Image):
            limits.check_size(*source.size)
            return source.copy()
        if is_array(source):
            return convert_to_array(source).copy()
        if not isinstance(source, str | os.PathLike):
            return read_encoded(source, limits)
    return source
