"""The methods of ``boxscout.v1.ProposalService``."""

import asyncio
from functools import partial
from typing import Any

import grpc

from boxscout.errors import BoxscoutError, OverloadedError
from boxscout.server.core.service import Call, Service
from boxscout.server.grpc.calls import (
    Context,
    abort_call,
    create_inline_method,
    create_queued_method,
    get_headers,
)
from boxscout.server.grpc.parsing import parse_message
from boxscout.v1 import proposals_pb2 as pb
from boxscout.wire import messages
from boxscout.wire.codes import get_status_code


class Servicer:
    """Translates between the messages and the service's operations."""

    def __init__(self, service: Service) -> None:
        self._service, self._operations = service, service.operations
        # Each stream may hold one message that the queue has no capacity for yet.
        self._stream_slots = asyncio.Semaphore(
            service.queue.thread_count + service.settings.max_queue
        )

    def create_handlers(self) -> dict[str, Any]:
        service = self._service
        return {
            "Propose": create_queued_method(
                service, "propose", pb.ProposeRequest, self._handle_propose
            ),
            "Refine": create_queued_method(
                service, "refine", pb.RefineRequest, self._handle_refine
            ),
            "DetectEdges": create_queued_method(
                service, "edges", pb.ProposeRequest, self._handle_edges
            ),
            "GetInfo": create_inline_method(
                pb.GetInfoRequest,
                lambda _: pb.Info(**self._operations.get_info()),
                authenticator=service,
            ),
            "ProposeStream": grpc.stream_stream_rpc_method_handler(
                self._handle_stream, response_serializer=pb.ProposeStreamReply.SerializeToString
            ),
        }

    def _handle_propose(self, call: Call, request: pb.ProposeRequest) -> pb.Proposals:
        call.set_request_id(request.request_id)
        image, options = messages.decode_image(request), messages.decode_options(request.options)
        result = self._operations.find_proposals(image, options, call.is_cancelled)
        return messages.encode_result(call.record_timings(result))

    def _handle_edges(self, call: Call, request: pb.ProposeRequest) -> pb.EdgeMaps:
        call.set_request_id(request.request_id)
        image, options = messages.decode_image(request), messages.decode_options(request.options)
        edge_maps = self._operations.detect_edges(image, options, call.is_cancelled)
        return messages.encode_edge_maps(*edge_maps)

    def _handle_refine(self, call: Call, request: pb.RefineRequest) -> pb.Proposals:
        call.set_request_id(request.request_id)
        image, options = messages.decode_image(request), messages.decode_options(request.options)
        boxes = messages.decode_boxes(request)
        result = self._operations.refine_boxes(image, boxes, options, call.is_cancelled)
        return messages.encode_result(call.record_timings(result))

    async def _handle_stream(self, _: object, context: Context) -> None:
        try:
            self._service.authenticate(get_headers(context))
            self._service.check_accepting()
            if self._stream_slots.locked():
                raise OverloadedError("the server has too many open streams; try again shortly")
            async with self._stream_slots:
                if not await self._process_stream(context):
                    self._service.check_accepting()
        except BoxscoutError as error:
            await abort_call(context, error)

    async def _process_stream(self, context: Context) -> bool:
        """Answer items in order until the caller ends the stream (True) or the server drains."""
        # The bound is the flow control: while it is full, nothing more is read.
        replies: asyncio.Queue[asyncio.Task[pb.ProposeStreamReply] | None] = asyncio.Queue(
            self._service.queue.thread_count
        )

        async def write_replies() -> None:
            while reply := await replies.get():
                await context.write(await reply)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(write_replies())
            draining = tasks.create_task(self._service.draining.wait())
            while True:
                read_task = tasks.create_task(context.read())
                await asyncio.wait([read_task, draining], return_when=asyncio.FIRST_COMPLETED)
                is_eof = read_task.done() and read_task.result() is grpc.aio.EOF
                if is_eof or not read_task.done():
                    break
                admitted = asyncio.Event()
                item = tasks.create_task(self._process_item(read_task.result(), admitted))
                await replies.put(item)
                await admitted.wait()
            read_task.cancel()
            draining.cancel()
            await replies.put(None)
        return is_eof

    async def _process_item(self, message: bytes, admitted: asyncio.Event) -> pb.ProposeStreamReply:
        """Sets ``admitted`` once the item has a queue slot, or has failed."""
        size, request = len(message), pb.ProposeRequest()
        try:
            with Call(self._service, "grpc", "propose_stream", "") as call:
                try:
                    request = parse_message(pb.ProposeRequest, message)
                    del message  # The queue counts the image once.
                    call.set_request_id(request.request_id)
                    self._service.check_size(size)
                    await self._service.queue.wait_for_capacity(size)
                finally:
                    admitted.set()
                call.reserve_bytes(size)
                reply = await call.run_job(partial(self._handle_propose, call, request))
        except BoxscoutError as error:
            failure = pb.ItemError(code=get_status_code(error).value[0], message=str(error))
            return pb.ProposeStreamReply(request_id=request.request_id, error=failure)
        return pb.ProposeStreamReply(request_id=request.request_id, proposals=reply)
