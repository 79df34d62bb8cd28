"""The protocol-independent request lifecycle: admission, execution, metrics and logs."""

import asyncio
import hmac
import logging
import random
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from ctypes import c_bool
from types import TracebackType
from typing import Self

from boxscout.errors import (
    BoxscoutError,
    DeadlineError,
    InvalidInputError,
    OverloadedError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
)
from boxscout.pipeline.results import Proposals
from boxscout.server.core.logs import log_request
from boxscout.server.core.metrics import Metrics
from boxscout.server.core.operations import Operations
from boxscout.server.core.queue import WorkQueue
from boxscout.settings import ServerSettings
from boxscout.wire import ENVELOPE_BYTES

log = logging.getLogger(__name__)

# Other errors may contain server paths, so they are only logged.
_PUBLIC_ERRORS = (InvalidInputError, DeadlineError, UnauthenticatedError, UnavailableError)
_REQUEST_ID = re.compile(r"[\w.:/+=-]{1,128}", re.ASCII)


class Service:
    """One pipeline behind a bounded queue. Workers pass the ``is_warm`` flag that they share."""

    def __init__(self, settings: ServerSettings, is_warm: c_bool | None = None) -> None:
        proposer = settings.create_proposer(max_tiles=settings.max_tiles)
        self.settings = settings
        self.device = proposer.device
        self.operations = Operations(settings, proposer)
        self.metrics = Metrics()
        thread_count = max(1, settings.get_thread_count(proposer.device) // settings.workers)
        self.queue = WorkQueue(
            thread_count, settings.max_queue, settings.max_queue_bytes, self.metrics
        )
        self.max_request_bytes = min(settings.max_bytes + ENVELOPE_BYTES, settings.max_queue_bytes)
        self.is_warm = c_bool() if is_warm is None else is_warm
        self.draining = asyncio.Event()
        self.active_call_count = 0
        self.idle = asyncio.Event()
        proposer.runtime.on_batch = self.metrics.batch_size.observe

    @property
    def is_ready(self) -> bool:
        return self.is_warm.value and not self.draining.is_set()

    def authenticate(self, headers: Mapping[str, str]) -> None:
        """Check the key in ``authorization: Bearer KEY`` or ``x-api-key: KEY``."""
        if not self.settings.api_key:
            return
        request_key = headers.get("x-api-key") or headers.get("authorization", "").partition(" ")[2]
        if not hmac.compare_digest(request_key.strip().encode(), self.settings.api_key.encode()):
            raise UnauthenticatedError("the API key is missing or wrong")

    def check_accepting(self) -> None:
        if self.draining.is_set():
            raise UnavailableError("the server is shutting down")

    def check_size(self, size: int) -> None:
        """Reject a request of ``size`` bytes that exceeds ``max_request_bytes``."""
        if size > self.max_request_bytes:
            raise TooLargeError(
                f"the request is over the limit of {self.settings.max_bytes:,} bytes"
            )

    async def drain(self) -> None:
        """Refuse new requests, and wait for the accepted ones."""
        self.draining.set()
        while self.active_call_count:
            self.idle.clear()
            await self.idle.wait()


class Call:
    """One request, from its first byte to its reply.

    As a context manager it counts and logs the request, and replaces internal errors
    with a generic one.
    """

    def __init__(self, service: Service, protocol: str, operation: str, request_id: str) -> None:
        self._service, self._protocol, self._operation = service, protocol, operation
        self._start_time = time.perf_counter()
        self._reserved_bytes = 0
        self._has_ended = False
        self._timings: dict[str, float] = {}
        self.request_id = f"{random.getrandbits(128):032x}"
        self.set_request_id(request_id)

    def __enter__(self) -> Self:
        self._service.active_call_count += 1
        return self

    def __exit__(
        self, _: type[BaseException] | None, error: BaseException | None, __: TracebackType | None
    ) -> None:
        service, self._has_ended = self._service, True
        service.queue.release_bytes(self._reserved_bytes)
        service.active_call_count -= 1
        if not service.active_call_count:
            service.idle.set()
        outcome, replacement = ("ok", None) if error is None else self._classify_error(error)
        # Deferred, so that the reply does not wait for the log.
        seconds = time.perf_counter() - self._start_time
        asyncio.get_running_loop().call_soon(self._record_request, outcome, seconds)
        if replacement:
            raise replacement from error

    def is_cancelled(self) -> bool:
        """Whether the call ended, by a deadline or a disconnect, while its job is still running."""
        return self._has_ended

    def set_request_id(self, request_id: str) -> None:
        """Use the caller's ``request_id`` if it is safe in a header and in a log line."""
        if request_id and _REQUEST_ID.fullmatch(request_id):
            self.request_id = request_id

    async def receive_request[Result](
        self, headers: Mapping[str, str], read: Callable[[], Awaitable[Result]]
    ) -> Result:
        """Admit the request before its body is read, and bound the time that reading takes."""
        self._service.authenticate(headers)
        self._service.check_accepting()
        self._service.queue.check_capacity()
        seconds = self._service.settings.upload_timeout
        try:
            async with asyncio.timeout(seconds):
                return await read()
        except TimeoutError:
            raise DeadlineError(f"the request did not arrive within {seconds:g} s") from None

    def reserve_bytes(self, total: int) -> None:
        """Count this request as ``total`` bytes until it ends."""
        self._service.check_size(total)
        self._service.queue.reserve_bytes(total - self._reserved_bytes)
        self._reserved_bytes = total

    def run_job[Result](self, job: Callable[[], Result]) -> Awaitable[Result]:
        """Run a job on a worker thread."""
        return self._service.queue.run_job(job, self._timings)

    def record_timings(self, result: Proposals) -> Proposals:
        """Store the stage timings of ``result`` for the metrics, and return it."""
        self._timings |= result.timings
        return result

    def _classify_error(self, error: BaseException) -> tuple[str, BoxscoutError | None]:
        """The ``outcome`` label, and the error to raise instead of ``error``, if any."""
        if isinstance(error, _PUBLIC_ERRORS):
            error_name = type(error).__name__.removesuffix("Error")
            return re.sub("(?<=.)(?=[A-Z])", "_", error_name).lower(), None
        if isinstance(error, ConnectionError) or not isinstance(error, Exception):
            return "cancelled", None
        fields = {"request_id": self.request_id}
        log.error("request failed", exc_info=error, extra={"fields": fields})
        if isinstance(error, MemoryError):
            hint = "try again shortly, or with a smaller image"
            return "out_of_memory", OverloadedError(f"the server ran out of memory; {hint}")
        return "internal", BoxscoutError(f"internal error; see the log for {self.request_id}")

    def _record_request(self, outcome: str, seconds: float) -> None:
        protocol, operation = self._protocol, self._operation
        self._service.metrics.record_request(protocol, operation, outcome, seconds, self._timings)
        fields = {"request_id": self.request_id, "protocol": protocol, "outcome": outcome}
        log_request(operation, {**fields, "ms": round(1000 * seconds, 1)})
