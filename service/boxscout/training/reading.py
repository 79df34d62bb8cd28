"""Read training images with the pipeline's decoder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from boxscout.errors import ImageError, InvalidInputError
from boxscout.pipeline.images import OpenImage, WorkingImage, load_image


def read_image(path: Path, side: int | None = None) -> WorkingImage:
    """Decode as the pipeline does with ``max_side=side``, or at full size."""
    with _add_path_to_errors(path):
        return load_image(path, side, enlarge=side is not None)


def read_displayed_size(path: Path) -> tuple[int, int]:
    """The displayed (width, height), from the header."""
    with _add_path_to_errors(path):
        image = OpenImage(path)
    return image.width, image.height


@contextmanager
def _add_path_to_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ImageError(f"{path}: {error.strerror}") from error
    except InvalidInputError as error:
        raise ImageError(f"{path}: {error}") from error
