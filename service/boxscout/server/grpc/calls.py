"""Request handling shared by the gRPC methods: parse the message, and map errors to statuses."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import grpc
from google.protobuf.message import Message

from boxscout.errors import BoxscoutError, InvalidInputError
from boxscout.server.core.inference import UnknownModelError
from boxscout.server.core.service import Call, Service
from boxscout.server.grpc.parsing import parse_message
from boxscout.wire.channels import WINDOW_BYTES
from boxscout.wire.codes import get_status_code

Context = grpc.aio.ServicerContext[Any, Any]
# Clients drop a status whose percent-encoded message exceeds their 8 KiB metadata limit.
_MAX_STATUS_BYTES = 2000


def create_queued_method[Request: Message](
    service: Service,
    operation: str,
    message_type: type[Request],
    job: Callable[[Call, Request], Message],
) -> Any:
    """A method that runs on a worker thread. Admission is checked before the message is read."""
    # Reserved while a message arrives; gRPC reports its size only afterwards.
    assumed_bytes = min(WINDOW_BYTES, service.settings.max_bytes)

    async def handle_call(_: object, context: Context) -> bytes:
        headers = get_headers(context)

        async def read_message() -> Any:
            call.reserve_bytes(assumed_bytes)
            return await context.read()

        try:
            with Call(service, "grpc", operation, headers.get("x-request-id", "")) as call:
                message = await call.receive_request(headers, read_message)
                if message is grpc.aio.EOF:
                    raise InvalidInputError("the call holds no request")
                call.reserve_bytes(len(message))
                request = parse_message(message_type, message)
                del message  # The queue counts the image once.
                reply = await call.run_job(partial(job, call, request))
                return reply.SerializeToString()
        except BoxscoutError as error:
            await abort_call(context, error)

    return grpc.stream_unary_rpc_method_handler(handle_call)


def create_inline_method[Request: Message](
    message_type: type[Request],
    make_reply: Callable[[Request], Message],
    authenticator: Service | None = None,
) -> Any:
    """A method that runs on the event loop. With ``authenticator``, it requires the API key."""

    async def handle_call(message: bytes, context: Context) -> bytes:
        try:
            if authenticator:
                authenticator.authenticate(get_headers(context))
            return make_reply(parse_message(message_type, message)).SerializeToString()
        except BoxscoutError as error:
            await abort_call(context, error)

    return grpc.unary_unary_rpc_method_handler(handle_call)


def get_headers(context: Context) -> dict[str, str]:
    metadata = context.invocation_metadata() or ()
    return {key: value for key, value in metadata if isinstance(value, str)}


async def abort_call(context: Context, error: BoxscoutError) -> NoReturn:
    is_unknown = isinstance(error, UnknownModelError)
    code = grpc.StatusCode.NOT_FOUND if is_unknown else get_status_code(error)
    message = str(error).encode(errors="replace")[:_MAX_STATUS_BYTES].decode(errors="ignore")
    await context.abort(code, message)
