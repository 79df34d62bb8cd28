"""Request handling shared by the POST routes: read the body, then run a queued job."""

import asyncio
import io
import zlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive

from boxscout.errors import BoxscoutError, InvalidInputError, UnavailableError
from boxscout.server.core.service import Call, Service
from boxscout.server.rest.connections import ON_CLOSE

# The window size that makes zlib read both gzip and zlib headers.
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


@dataclass
class Upload:
    """A completely received request. Header names are in lower case."""

    headers: Mapping[str, str]
    query: bytes
    encoded_body: bytes
    service: Service

    @cached_property
    def body(self) -> bytes:
        """Decompressed on first use, which is on a worker thread."""
        return _decompress_body(self)


Endpoint = Callable[[Request], Awaitable[Response]]


def create_queued_endpoint(
    service: Service,
    operation: str,
    job: Callable[[Call, Upload], Response],
    make_error_response: Callable[[BoxscoutError], Response],
) -> Endpoint:
    """An endpoint that runs ``job`` on a worker thread, and cancels it on a disconnect."""

    async def handle_request(request: Request) -> Response:
        scope, task = request.scope, asyncio.current_task()
        assert task
        headers = {
            key.decode("latin-1"): value.decode("latin-1") for key, value in scope["headers"]
        }
        call = Call(service, "http", operation, headers.get("x-request-id", ""))
        close_callbacks = scope["state"][ON_CLOSE]
        close_callbacks.add(task.cancel)
        try:
            with call:
                read_body = partial(_read_body, service, call, headers, request.receive)
                body = await call.receive_request(headers, read_body)
                upload = Upload(headers, scope["query_string"], body, service)
                response = await call.run_job(partial(job, call, upload))
        except BoxscoutError as error:
            response = make_error_response(error)
        except asyncio.CancelledError, ConnectionError:
            # Either the client disconnected, or the shutdown timeout expired.
            response = make_error_response(UnavailableError("the server is shutting down"))
        finally:
            close_callbacks.discard(task.cancel)
        response.raw_headers.append((b"x-request-id", call.request_id.encode()))
        return response

    return handle_request


async def _read_body(
    service: Service, call: Call, headers: Mapping[str, str], receive: Receive
) -> bytes:
    """Check the size against Content-Length first, and again as the chunks arrive."""
    service.check_size(int(headers.get("content-length", 0)))
    body = io.BytesIO()
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ConnectionResetError
        body.write(message["body"])
        call.reserve_bytes(body.tell())
        if not message["more_body"]:
            return body.getvalue()


def _decompress_body(upload: Upload) -> bytes:
    service, encoding = upload.service, upload.headers.get("content-encoding", "").lower()
    if encoding in ("", "identity"):
        return upload.encoded_body
    if encoding not in ("gzip", "deflate"):
        raise InvalidInputError(f"Content-Encoding may be gzip or deflate, not {encoding!r}")
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        body = stream.decompress(upload.encoded_body, service.max_request_bytes + 1)
    except zlib.error as error:
        raise InvalidInputError(f"the body is not valid {encoding}: {error}") from error
    service.check_size(len(body))
    if not stream.eof or stream.unused_data:
        raise InvalidInputError(f"the body is not one whole {encoding} stream")
    return body
