"""Conversion between boxscout's errors and gRPC's status codes."""

from collections.abc import Iterator
from contextlib import contextmanager

from grpc import RpcError, StatusCode

from boxscout import errors

# The most specific first.
_CODES: dict[type[errors.BoxscoutError], StatusCode] = {
    errors.InvalidInputError: StatusCode.INVALID_ARGUMENT,
    errors.OverloadedError: StatusCode.RESOURCE_EXHAUSTED,
    errors.UnavailableError: StatusCode.UNAVAILABLE,
    errors.UnauthenticatedError: StatusCode.UNAUTHENTICATED,
    errors.DeadlineError: StatusCode.DEADLINE_EXCEEDED,
}


def get_status_code(error: errors.BoxscoutError) -> StatusCode:
    """The status that an error ends a call with."""
    matches = (code for error_type, code in _CODES.items() if isinstance(error, error_type))
    return next(matches, StatusCode.INTERNAL)


def make_error(status_code: int, message: str) -> errors.BoxscoutError:
    """The error that a status stands for."""
    # gRPC itself uses the code of a full queue for an oversized message, which is not retryable.
    if status_code == StatusCode.RESOURCE_EXHAUSTED.value[0] and "larger than max" in message:
        return errors.TooLargeError(message)
    matches = (error_type for error_type, code in _CODES.items() if code.value[0] == status_code)
    return next(matches, errors.BoxscoutError)(message)


@contextmanager
def translate_rpc_errors() -> Iterator[None]:
    try:
        yield
    except RpcError as error:
        raise make_error(error.code().value[0], error.details() or "") from error
