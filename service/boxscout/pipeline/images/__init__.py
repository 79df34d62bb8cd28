"""Decode any image source to RGB pixels at the working size."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxscout.errors import BoxscoutError, ImageError, InvalidInputError
from boxscout.pipeline.images.files import open_file
from boxscout.pipeline.images.headers import (
    Decoder,
    Header,
    Size,
    apply_orientation,
    get_oriented_size,
    invert_orientation,
    read_exif_orientation,
)
from boxscout.pipeline.images.limits import Limits, ReadLimitedFile
from boxscout.pipeline.images.pillow_limit import use_pixel_limit
from boxscout.pipeline.images.pixels import convert_image, convert_samples, move_channels_last
from boxscout.pipeline.images.sources import Channels, ImageSource, is_array, read_encoded
from boxscout_core.arrays import Pixels, is_pixels

__all__ = [
    "NETWORK_SIDES",
    "Channels",
    "Header",
    "ImageSource",
    "Limits",
    "OpenImage",
    "WorkingImage",
    "crop_and_resize",
    "crop_image",
    "get_working_size",
    "load_image",
    "read_header",
    "resize_pixels",
]

# The refiner's input sizes (longer side). An image within the tolerance is not resized.
NETWORK_SIDES = (256, 512)
_SIDE_TOLERANCE = 31
_DEFAULT_LIMITS = Limits()
# Images above this decode one at a time, so that peak memory does not grow with the threads.
_HUGE_PIXELS = 30_000_000
# Keyed by process id, because a forked child may inherit a held lock.
_huge_image_locks: dict[int, threading.Lock] = {}


@dataclass(frozen=True)
class WorkingImage:
    """Pixels at the working size, and the size of the image as it is displayed."""

    pixels: Pixels
    width: int
    height: int

    @property
    def scale(self) -> NDArray[np.float32]:
        """The factors, of shape (4,), from a box in working pixels to displayed pixels."""
        rows, columns, _ = self.pixels.shape
        return np.array([self.width / columns, self.height / rows] * 2, np.float32)


class OpenImage:
    """An image that is within the limits, and whose size is known. It can be decoded once."""

    def __init__(
        self,
        source: ImageSource,
        *,
        exif: bool = True,
        channels: Channels = "rgb",
        limits: Limits = _DEFAULT_LIMITS,
    ) -> None:
        if channels not in ("rgb", "bgr"):
            raise InvalidInputError(f"channels: must be 'rgb' or 'bgr', not {channels!r}")
        self._pixels: Pixels | None = None
        self._max_pixels = limits.max_pixels
        if isinstance(source, Image.Image):
            limits.check_size(*source.size)
            with use_pixel_limit(limits.max_pixels), _translate_errors("PIL"):
                source.load()  # Pillow applies a TIFF's orientation here, and removes the tag.
            header = Header(*source.size, read_exif_orientation(source))
            self._decoder = Decoder(header, partial(convert_image, source), "PIL")
        elif is_array(source):
            samples = move_channels_last(source)
            decode = partial(convert_samples, samples, channels == "bgr")
            self._decoder = Decoder(Header(samples.shape[1], samples.shape[0]), decode, "array")
            if is_pixels(samples) and channels == "rgb":
                self._pixels = samples
        else:
            file = ReadLimitedFile(read_encoded(source, limits))
            self._decoder = open_file(file, limits.max_pixels)
        width, height, orientation = self._decoder.header
        limits.check_size(width, height, self._decoder.cost, self._decoder.encoding)
        self.width, self.height = get_oriented_size((width, height), orientation if exif else 1)
        if self._decoder.applies_orientation:
            self._orientation = 1 if exif else invert_orientation(orientation)
        else:
            self._orientation = orientation if exif else 1

    def decode_full(self) -> Image.Image:
        """Decode to RGB at full resolution. Do not modify the result: it may be the source."""
        with self._guard_decoding():
            return apply_orientation(self._decoder.decode(), self._orientation)

    def decode_working(self, max_side: int | None, enlarge: bool = False) -> WorkingImage:
        """Decode and downscale to ``max_side``. ``enlarge`` upscales to one of NETWORK_SIDES."""
        size = (self.width, self.height)
        max_side = max_side or max(*size, *NETWORK_SIDES)
        if self._pixels is not None and get_working_size(size, max_side, enlarge) == size:
            return WorkingImage(np.ascontiguousarray(self._pixels), *size)
        with self._guard_decoding():
            width, height, _ = self._decoder.header
            scale = max(max_side - _SIDE_TOLERANCE, 0.9 * max_side) / max(size)
            extent = self._decoder.reduce((math.ceil(width * scale), math.ceil(height * scale)))
            image = self._decoder.decode()
            if extent and extent != image.size:
                # A downscaled JPEG's last row and column cover fewer source pixels.
                image = _resize_image(
                    image, get_working_size(image.size, max_side, enlarge), (0, 0, *extent)
                )
            image = apply_orientation(image, self._orientation)
            image = _resize_image(image, get_working_size(image.size, max_side, enlarge))
            return WorkingImage(np.asarray(image), *size)

    @contextmanager
    def _guard_decoding(self) -> Iterator[None]:
        is_huge = self.width * self.height * self._decoder.cost > _HUGE_PIXELS
        lock = is_huge and _huge_image_locks.setdefault(os.getpid(), threading.Lock())
        limit = use_pixel_limit(self._max_pixels)
        with lock or nullcontext(), limit, _translate_errors(self._decoder.encoding):
            yield


def load_image(
    source: ImageSource,
    max_side: int | None = None,
    *,
    enlarge: bool = False,
    exif: bool = True,
    channels: Channels = "rgb",
    limits: Limits = _DEFAULT_LIMITS,
) -> WorkingImage:
    """Decode, orient and resize. ``enlarge`` upscales a small image to one of NETWORK_SIDES."""
    return OpenImage(source, exif=exif, channels=channels, limits=limits).decode_working(
        max_side, enlarge
    )


def read_header(path: str | os.PathLike[str]) -> Header:
    """Read a file's stored size and orientation without decoding its pixels."""
    with Path(path).open("rb") as file:
        return open_file(file, Limits.max_pixels, header_only=True).header


def resize_pixels(pixels: Pixels, width: int, height: int) -> Pixels:
    """Resize as the pipeline does, so that training sees the pixels that serving will."""
    return np.asarray(_resize_image(Image.fromarray(pixels), (width, height)))


def crop_image(image: Image.Image, box: tuple[int, int, int, int]) -> Image.Image:
    """``Image.crop`` for a ``box`` inside ``image``, whatever Pillow's global pixel limit is."""
    with use_pixel_limit(image.width * image.height):
        return image.crop(box)


def crop_and_resize(image: Image.Image, box: tuple[int, int, int, int], size: Size) -> Pixels:
    """Crop ``box`` and resize it to ``size``; returns uint8 (height, width, 3)."""
    if size == (box[2] - box[0], box[3] - box[1]):
        return np.asarray(crop_image(image, box))
    return np.asarray(_resize_image(image, size, box))


def get_working_size(size: Size, max_side: int, enlarge: bool = False) -> Size:
    """The (width, height) at which the pipeline processes an image of ``size``."""
    longer_side = target = max(size)
    if enlarge:
        side = next((length for length in NETWORK_SIDES if length >= longer_side), longer_side)
        target = side if side - longer_side > _SIDE_TOLERANCE else longer_side
    scale = min(target, max_side) / longer_side
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _resize_image(
    image: Image.Image, size: Size, box: tuple[float, float, float, float] | None = None
) -> Image.Image:
    if size == image.size and not box:
        return image
    shrinks = max(size) < max(image.size)
    resample = Image.Resampling.HAMMING if shrinks else Image.Resampling.BICUBIC
    return image.resize(size, resample, box, reducing_gap=2)


@contextmanager
def _translate_errors(encoding: str) -> Iterator[None]:
    try:
        yield
    except MemoryError, BoxscoutError:
        raise
    except Exception as error:  # Decoders raise many exception types for a corrupt file.
        raise ImageError(f"the image ({encoding}) is damaged or cut off: {error}") from error
