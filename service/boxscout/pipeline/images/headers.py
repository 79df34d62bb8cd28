"""Image metadata that is available before decoding, and the eight EXIF orientations."""

from collections.abc import Callable
from typing import NamedTuple

from PIL import ExifTags, Image

Size = tuple[int, int]  # width, height

_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
ORIENTATIONS = range(1, 9)


class Header(NamedTuple):
    """An image's stored size in pixels, and its EXIF orientation."""

    width: int
    height: int
    orientation: int = 1


class Decoder(NamedTuple):
    """An image whose header has been read."""

    header: Header
    decode: Callable[[], Image.Image]  # to RGB
    encoding: str
    cost: float = 1  # time or memory per pixel, relative to 8-bit RGB in a simple format
    applies_orientation: bool = False
    # Makes ``decode`` downscale to at least this size; returns the extent of the content.
    reduce: Callable[[Size], tuple[float, float] | None] = lambda size: None


def compute_deep_pixel_cost(bytes_per_pixel: int) -> float:
    """The relative cost of decoding at full depth and then converting to 8 bits."""
    return max(2, bytes_per_pixel / 2)


def read_exif_orientation(image: Image.Image) -> int:
    try:
        # The PNG reader's own method would decode the pixels.
        value = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except Exception:  # Viewers ignore corrupt EXIF too.
        return 1
    return int(value) if value in ORIENTATIONS else 1


def apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    return image if orientation == 1 else image.transpose(_TRANSPOSES[orientation])


def get_oriented_size(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if orientation >= 5 else size


def invert_orientation(orientation: int) -> int:
    return {6: 8, 8: 6}.get(orientation, orientation)
