"""The client's side of ``ProposeStream``: pair each reply with the caller's id."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import grpc

from boxscout.errors import BoxscoutError, ImageError, InvalidInputError
from boxscout.pipeline.images import Channels, ImageSource, Limits
from boxscout.pipeline.results import Proposals
from boxscout.v1 import proposals_pb2 as pb
from boxscout.wire import messages
from boxscout.wire.codes import make_error, translate_rpc_errors

_MAX_ID_LENGTH = 128  # for the server's log


class StreamState[Id]:
    """The ids of one stream's pending items, and any error from the caller's iterator."""

    def __init__(self, options: Mapping[str, Any], channels: Channels, max_bytes: int) -> None:
        self._options, self._channels = options, channels
        # An oversized message would end the whole stream, so none may be sent.
        self._limits = Limits(max_bytes) if max_bytes else None
        self._iterator_error: Exception | None = None
        self._pending: deque[tuple[Id, BoxscoutError | None]] = deque()
        messages.make_propose_request(
            b"", options
        )  # Invalid options fail once, not for every item.

    def make_request(self, item: tuple[Id, ImageSource]) -> pb.ProposeRequest:
        item_id, image = item
        # An invalid item is sent as an empty request, which keeps the replies in order.
        request, encoding_error = pb.ProposeRequest(), None
        try:
            request = messages.make_propose_request(
                image, self._options, self._channels, self._limits
            )
        except InvalidInputError as error:
            encoding_error = error
        except OSError as error:
            encoding_error = ImageError(str(error))
        request.request_id = str(item_id)[:_MAX_ID_LENGTH].encode(errors="replace").decode()
        self._pending.append((item_id, encoding_error))
        return request

    def decode_reply(self, reply: pb.ProposeStreamReply) -> tuple[Id, Proposals | BoxscoutError]:
        item_id, encoding_error = self._pending.popleft()
        if reply.HasField("proposals"):
            return item_id, messages.decode_result(reply.proposals)
        return item_id, encoding_error or make_error(reply.error.code, reply.error.message)

    @contextmanager
    def capture_iterator_error(self) -> Iterator[None]:
        """gRPC would swallow an exception that the request iterator raises."""
        try:
            yield
        except Exception as error:
            self._iterator_error = error

    @contextmanager
    def manage_call(self, call: grpc.RpcContext) -> Iterator[None]:
        """Cancel ``call`` on exit, and raise the iterator's error after the last reply."""
        try:
            with translate_rpc_errors():
                yield
        finally:
            call.cancel()
        if self._iterator_error:
            raise self._iterator_error
