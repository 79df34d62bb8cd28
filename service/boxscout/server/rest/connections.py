"""uvicorn's HTTP/1.1 protocol, with a header timeout, disconnect callbacks and no upgrades."""

import asyncio
import sys
from collections.abc import Callable
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# Key in the ASGI state of the set of callbacks that run when the connection closes.
ON_CLOSE = "on_close"


class Connection(HttpToolsProtocol):
    """uvicorn's keep-alive timer starts only after a response, and any byte cancels it."""

    def __init__(self, *arguments: Any, header_timeout: float, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._header_timeout = header_timeout
        self._close_callbacks: set[Callable[[], object]] = set()
        self.app_state = {**self.app_state, ON_CLOSE: self._close_callbacks}

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_idle_timeout(self._header_timeout)
        self._check_idle_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._timer.cancel()
        for callback in list(self._close_callbacks):
            callback()

    def data_received(self, data: bytes | memoryview) -> None:
        self._chunk = data
        super().data_received(data)
        self._chunk = b""

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._set_idle_timeout(self._header_timeout)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if self.cycle and self.cycle.response_complete and not self.parser.should_upgrade():
            self._set_idle_timeout(self.timeout_keep_alive)
        # A large last chunk pauses reading, and a paused transport cannot detect a disconnect.
        if not self.pipeline:
            self.flow.resume_reading()

    def on_response_complete(self) -> None:
        # The rest of a rejected body may not keep the connection open for long.
        is_uploading = self.cycle.more_body
        self._set_idle_timeout(self._header_timeout if is_uploading else self.timeout_keep_alive)
        super().on_response_complete()

    def handle_websocket_upgrade(self) -> None:
        """Parse the request again without its Upgrade header: httptools would skip its body."""
        upgrade = sys.exception()
        assert isinstance(upgrade, httptools.HttpParserUpgrade)
        version = self.parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(b"\r\n".join([*lines, b"", self._chunk[upgrade.args[0] :]]))

    def _should_upgrade(self) -> bool:
        """Route each Upgrade header, such as ``h2c``, to ``handle_websocket_upgrade``."""
        return self.parser.get_method() != b"CONNECT"

    def _set_idle_timeout(self, timeout: float) -> None:
        self._idle_deadline = self.loop.time() + timeout

    def _check_idle_deadline(self) -> None:
        """Runs at least once per header timeout, so that requests need not reset a timer."""
        is_busy = self.cycle and not self.cycle.response_complete
        remaining = self._header_timeout if is_busy else self._idle_deadline - self.loop.time()
        if remaining > 0:
            delay = min(remaining, self._header_timeout)
            self._timer = self.loop.call_later(delay, self._check_idle_deadline)
        else:
            self.transport.close()
