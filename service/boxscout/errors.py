"""Errors whose messages are written for the caller. Each transport maps them to its own codes."""

from collections.abc import Iterable, Mapping
from typing import Any

from boxscout_models.errors import BoxscoutError as BoxscoutError
from boxscout_models.errors import DeviceError as DeviceError
from boxscout_models.errors import ModelError as ModelError


class InvalidInputError(BoxscoutError, ValueError):
    """An option, a box or an image is invalid."""

    @classmethod
    def from_validation_errors(cls, errors: Iterable[Mapping[str, Any]]) -> InvalidInputError:
        """Format pydantic's first validation errors as one line that names each field."""
        causes = [
            f"{'.'.join(map(str, error['loc']))}: {error['msg']}".removeprefix(": ")
            for error in list(errors)[:5]
        ]
        return cls("; ".join(causes).replace("Value error, ", ""))


class ImageError(InvalidInputError):
    """The bytes are not a complete image in a supported format."""


class TooLargeError(InvalidInputError):
    """The input exceeds a size limit."""


class DatasetError(BoxscoutError, ValueError):
    """A data set cannot be read; the message names the file and the cause."""


class DeadlineError(BoxscoutError):
    """An upload or a call exceeded its timeout."""


class CancelledError(BoxscoutError):
    """The call stopped because its ``is_cancelled`` callback returned true."""


class UnauthenticatedError(BoxscoutError):
    """The API key is missing or wrong."""


class UnavailableError(BoxscoutError):
    """The server is shutting down, or cannot be reached."""


class OverloadedError(UnavailableError):
    """The server's queue is full; try again shortly."""
