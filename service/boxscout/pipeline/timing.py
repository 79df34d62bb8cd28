"""Times the stages of a request, and stops it between two stages if it is cancelled."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from boxscout.errors import CancelledError

CancellationCheck = Callable[[], bool]


@dataclass
class _Request:
    is_cancelled: CancellationCheck | None = None
    timings: dict[str, float] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)  # Tiles run on several threads.


_current_request = ContextVar[_Request | None]("request", default=None)


@contextmanager
def track_request(is_cancelled: CancellationCheck | None) -> Iterator[dict[str, float]]:
    """Collect the milliseconds, by name, of the stages that run in this context."""
    with _current_request.set(request := _Request(is_cancelled)):
        yield request.timings


@contextmanager
def track_stage(name: str) -> Iterator[None]:
    """Raise if the current request is cancelled, else add the block's duration to its timings."""
    request, start = _current_request.get() or _Request(), time.perf_counter()
    if request.is_cancelled and request.is_cancelled():
        raise CancelledError(f"the request was cancelled before the stage {name!r}")
    yield
    with request.lock:
        request.timings[name] = request.timings.get(name, 0) + 1000 * (time.perf_counter() - start)
