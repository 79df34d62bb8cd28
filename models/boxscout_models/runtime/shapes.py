"""The shapes that batches are padded to. cuDNN builds a plan for each convolution and shape."""

from collections.abc import Iterable
from functools import cache

type Shape = tuple[int, int]  # height, width

_SIDES = {*(64 << power for power in range(9)), *(384 << power for power in range(6))}
_BATCH_SIZES = (1, 4, 8, 16)
# Memory grows with the pixels of a batch.
_MAX_BATCH_PIXELS = 16 * 512 * 512
# Thin images are rare, so the shorter side is padded to half the longer one, up to this length.
_THIN_SIDE = 256


def get_padded_shape(height: int, width: int, max_side: int = 0) -> Shape:
    """Return an image's padded shape, which does not depend on the other images of its batch.

    ``max_side`` is the model's default. Most images are resized to it, so it is a padded side too.
    """

    def round_up(length: int) -> int:
        return next(side for side in _list_sides(max_side) if side >= length)

    min_side = min(round_up(max(height, width)) // 2, _THIN_SIDE)
    return round_up(max(height, min_side)), round_up(max(width, min_side))


def list_padded_shapes(longer_sides: Iterable[int], max_side: int = 0) -> list[Shape]:
    """List the padded shapes of images with one of ``longer_sides``, the largest first."""
    shapes = {
        get_padded_shape(*shape, max_side)
        for longer in longer_sides
        for shorter in (longer, *(side for side in _list_sides(max_side) if side < longer))
        for shape in ((shorter, longer), (longer, shorter))
    }
    return sorted(shapes, key=lambda shape: (shape[0] * shape[1], shape), reverse=True)


def list_batch_sizes(shape: Shape) -> list[int]:
    """List the sizes that a batch of ``shape`` is padded to, the smallest first."""
    return [size for size in _BATCH_SIZES if size * shape[0] * shape[1] <= _MAX_BATCH_PIXELS] or [1]


@cache
def _list_sides(max_side: int) -> list[int]:
    return sorted({*_SIDES, max_side} - {0})
