"""gRPC clients with the options, results and errors of :class:`boxscout.Proposer`."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self, Unpack

import grpc
from google.protobuf.message import Message
from numpy.typing import ArrayLike

from boxscout.errors import BoxscoutError, InvalidInputError
from boxscout.pipeline.images import Channels, ImageSource, Limits
from boxscout.pipeline.input_boxes import Labels
from boxscout.pipeline.keywords import (
    EdgeKeywords,
    ProposeKeywords,
    RefineKeywords,
    document_options,
)
from boxscout.pipeline.options import EDGE_MAP_SIDE, EdgeOptions, Options, RefineOptions
from boxscout.pipeline.parallel import map_in_order
from boxscout.pipeline.results import Proposals
from boxscout.v1 import proposals_pb2 as pb
from boxscout.v1.proposals_pb2_grpc import ProposalServiceStub
from boxscout.wire import ENVELOPE_BYTES, messages
from boxscout.wire.channels import MAX_RETRIES, make_channel_options
from boxscout.wire.codes import translate_rpc_errors
from boxscout.wire.streams import StreamState
from boxscout_core.arrays import Floats

Outcome = Proposals | BoxscoutError
OnError = Literal["raise", "return"]

# The errors that concern one image. Any other would recur for each image, so it is always raised.
_IMAGE_ERRORS = (InvalidInputError, OSError)
_DEFAULT_CONCURRENCY = 8


class _BaseClient:
    _grpc_module: Any

    def __init__(
        self,
        address: str = "localhost:50051",
        *,
        api_key: str | None = None,
        tls: bool | str | Path = False,
        timeout: float | None = 120,
        retries: int = MAX_RETRIES,
    ) -> None:
        """Connect on first use.

        ``tls`` is True to trust the system's authorities, or the path of a PEM certificate to
        trust. ``timeout`` is the default, in seconds, for each call except a stream; it includes
        retries. ``retries``, from 0 to 4, applies when the server is overloaded or unreachable.
        """
        options = make_channel_options(retries)
        if tls:
            roots = None if tls is True else Path(tls).read_bytes()
            credentials = grpc.ssl_channel_credentials(roots)
            self._channel = self._grpc_module.secure_channel(address, credentials, options)
        else:
            self._channel = self._grpc_module.insecure_channel(address, options)
        self._stub: Any = ProposalServiceStub(self._channel)
        self._metadata = (("authorization", f"Bearer {api_key.strip()}"),) if api_key else ()
        self._timeout = timeout
        self._max_bytes = 0  # from the last reply of GetInfo

    def _invoke_method(self, method: str, request: Message, timeout: float | None) -> Any:
        timeout = self._timeout if timeout is None else timeout
        return getattr(self._stub, method)(request, timeout=timeout, metadata=self._metadata)

    def _is_oversized(self, size: int) -> bool:
        """gRPC rejects an oversized message with the status of an overload, and would retry it."""
        return size > self._max_bytes + ENVELOPE_BYTES

    def _store_info(self, reply: pb.Info) -> dict[str, Any]:
        self._max_bytes = reply.max_bytes
        return messages.decode_info(reply)


class Client(_BaseClient):
    """A blocking client. Threads may share one. ``timeout`` overrides the client's for a call."""

    _grpc_module = grpc

    @document_options(Options)
    def propose(
        self,
        image: ImageSource,
        *,
        channels: Channels = "rgb",
        timeout: float | None = None,
        **options: Unpack[ProposeKeywords],
    ) -> Proposals:
        """As ``Proposer.propose``. A path is read here, not on the server."""
        request = messages.make_propose_request(image, options, channels)
        return messages.decode_result(self._send_request("Propose", request, timeout))

    @document_options(Options)
    def propose_many(
        self,
        images: Iterable[ImageSource],
        *,
        channels: Channels = "rgb",
        on_error: OnError = "raise",
        concurrency: int = _DEFAULT_CONCURRENCY,
        timeout: float | None = None,
        **options: Unpack[ProposeKeywords],
    ) -> Iterator[Any]:
        """As ``Proposer.propose_many``, with one call per image and ``concurrency`` in flight."""
        _check_many_arguments(images, on_error, concurrency, options)

        def encode_image(image: ImageSource) -> Message | Exception:
            try:
                return messages.make_propose_request(image, options, channels)
            except _IMAGE_ERRORS as error:
                return error

        def send_image(request: Message | Exception) -> Proposals | Exception:
            try:
                if isinstance(request, Exception):
                    raise request
                return messages.decode_result(self._send_request("Propose", request, timeout))
            except _IMAGE_ERRORS as error:
                if on_error == "raise":
                    raise
                return error

        # Each image is encoded before the next is taken, so the caller may reuse its buffer.
        return map_in_order(send_image, map(encode_image, images), concurrency)

    @document_options(RefineOptions)
    def refine(
        self,
        image: ImageSource,
        boxes: ArrayLike,
        scores: ArrayLike | None = None,
        labels: Labels | None = None,
        *,
        channels: Channels = "rgb",
        timeout: float | None = None,
        **options: Unpack[RefineKeywords],
    ) -> Proposals:
        """As ``Proposer.refine``."""
        request = messages.make_refine_request(image, boxes, scores, labels, options, channels)
        return messages.decode_result(self._send_request("Refine", request, timeout))

    @document_options(EdgeOptions, max_side=EDGE_MAP_SIDE)
    def edges(
        self,
        image: ImageSource,
        *,
        channels: Channels = "rgb",
        timeout: float | None = None,
        **options: Unpack[EdgeKeywords],
    ) -> tuple[Floats, Floats]:
        """As ``Proposer.edges``: magnitudes and angles, each (height, width)."""
        request = messages.make_edges_request(image, options, channels)
        return messages.decode_edge_maps(self._send_request("DetectEdges", request, timeout))

    @document_options(Options)
    def propose_stream[Id](
        self,
        items: Iterable[tuple[Id, ImageSource]],
        *,
        channels: Channels = "rgb",
        timeout: float | None = None,
        **options: Unpack[ProposeKeywords],
    ) -> Iterator[tuple[Id, Outcome]]:
        """Yield each ``(id, image)``'s id with its result or its error, in order.

        ``timeout`` is for the whole stream, which by default has none.
        """
        state = StreamState[Id](options, channels, self.info(timeout=timeout)["max_bytes"])

        def generate_requests() -> Iterator[pb.ProposeRequest]:
            with state.capture_iterator_error():
                yield from map(state.make_request, items)

        call = self._stub.ProposeStream(generate_requests(), timeout, self._metadata)
        with state.manage_call(call):
            yield from map(state.decode_reply, call)

    def info(self, *, timeout: float | None = None) -> dict[str, Any]:
        """The server's version, device, models and size limit."""
        return self._store_info(self._send_request("GetInfo", pb.GetInfoRequest(), timeout))

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send_request(self, method: str, request: Message, timeout: float | None) -> Any:
        if self._is_oversized(size := request.ByteSize()):
            Limits(self.info(timeout=timeout)["max_bytes"]).check_bytes(size - ENVELOPE_BYTES)
        with translate_rpc_errors():
            return self._invoke_method(method, request, timeout)


class AsyncClient(_BaseClient):
    """:class:`Client` for asyncio. Create it inside the running event loop.

    Images are read and encoded on a thread, so they do not block the event loop.
    """

    _grpc_module = grpc.aio

    @document_options(Options)
    async def propose(
        self,
        image: ImageSource,
        *,
        channels: Channels = "rgb",
        timeout: float | None = None,
        **options: Unpack[ProposeKeywords],
    ) -> Proposals:
        """As ``Client.propose``."""
        request = await asyncio.to_thread(messages.make_propose_request, image, options, channels)
        return messages.decode_result(await self._send_request("Propose", request, timeout))

    @document_options(Options)
    async def propose_many(
        self,
        images: Iterable[ImageSource] | AsyncIterable[ImageSource],
        *,
        channels: Channels = "rgb",
        on_error: OnError = "raise",
        concurrency: int = _DEFAULT_CONCURRENCY,
        timeout: float | None = None,
        **options: Unpack[ProposeKeywords],
    ) -> AsyncIterator[Any]:
        """As ``Client.propose_many``; ``images`` may be an asynchronous iterable."""
        _check_many_arguments(images, on_error, concurrency, options)
        pending: deque[asyncio.Task[Proposals | Exception]] = deque()

        async def send_image(encoding: asyncio.Task[pb.ProposeRequest]) -> Proposals | Exception:
            try:
                reply = await self._send_request("Propose", await encoding, timeout)
            except _IMAGE_ERRORS as error:
                if on_error == "raise":
                    raise
                return error
            return messages.decode_result(reply)

        try:
            async for image in _iterate_asynchronously(images):
                encoding = asyncio.create_task(
                    asyncio.to_thread(messages.make_propose_request, image, options, channels)
                )
                pending.append(asyncio.create_task(send_image(encoding)))
                await asyncio.wait([encoding])  # The caller may reuse its buffer after this.
                while pending and (pending[0].done() or len(pending) >= concurrency):
                    yield await pending.popleft()
            while pending:
                yield await pending.popleft()
        finally:
            for task in pending:
                task.cancel()
            await asyncio.gather(*pending, return_exceptions=True)

    @document_options(RefineOptions)
    async def refine(
        self,
        image: ImageSource,
        boxes: ArrayLike,
        scores: ArrayLike | None = None,
        labels: Labels | None = None,
        *,
        channels: Channels = "rgb",
        timeout: float | None = None,
        **options: Unpack[RefineKeywords],
    ) -> Proposals:
        """As ``Client.refine``."""
        arguments = image, boxes, scores, labels, options, channels
        request = await asyncio.to_thread(messages.make_refine_request, *arguments)
        return messages.decode_result(await self._send_request("Refine", request, timeout))

    @document_options(EdgeOptions, max_side=EDGE_MAP_SIDE)
    async def edges(
        self,
        image: ImageSource,
        *,
        channels: Channels = "rgb",
        timeout: float | None = None,
        **options: Unpack[EdgeKeywords],
    ) -> tuple[Floats, Floats]:
        """As ``Client.edges``."""
        request = await asyncio.to_thread(messages.make_edges_request, image, options, channels)
        return messages.decode_edge_maps(await self._send_request("DetectEdges", request, timeout))

    @document_options(Options)
    async def propose_stream[Id](
        self,
        items: Iterable[tuple[Id, ImageSource]] | AsyncIterable[tuple[Id, ImageSource]],
        *,
        channels: Channels = "rgb",
        timeout: float | None = None,
        **options: Unpack[ProposeKeywords],
    ) -> AsyncIterator[tuple[Id, Outcome]]:
        """As ``Client.propose_stream``; ``items`` may be an asynchronous iterable."""
        state = StreamState[Id](options, channels, (await self.info(timeout=timeout))["max_bytes"])

        async def generate_requests() -> AsyncIterator[pb.ProposeRequest]:
            with state.capture_iterator_error():
                async for item in _iterate_asynchronously(items):
                    yield await asyncio.to_thread(state.make_request, item)

        call = self._stub.ProposeStream(
            generate_requests(), timeout=timeout, metadata=self._metadata
        )
        with state.manage_call(call):
            async for reply in call:
                yield state.decode_reply(reply)

    async def info(self, *, timeout: float | None = None) -> dict[str, Any]:
        """As ``Client.info``."""
        return self._store_info(await self._send_request("GetInfo", pb.GetInfoRequest(), timeout))

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _send_request(self, method: str, request: Message, timeout: float | None) -> Any:
        if self._is_oversized(size := request.ByteSize()):
            max_bytes = (await self.info(timeout=timeout))["max_bytes"]
            Limits(max_bytes).check_bytes(size - ENVELOPE_BYTES)
        with translate_rpc_errors():
            return await self._invoke_method(method, request, timeout)


def _check_many_arguments(
    images: object, on_error: str, concurrency: int, options: Mapping[str, Any]
) -> None:
    # A 4-dimensional array is a batch of images.
    if isinstance(images, str | bytes | os.PathLike) or getattr(images, "ndim", 1) in (2, 3):
        raise InvalidInputError("propose_many takes several images; for one, call propose")
    if on_error not in ("raise", "return"):
        raise InvalidInputError(f"on_error must be 'raise' or 'return', not {on_error!r}")
    if concurrency < 1:
        raise InvalidInputError(f"concurrency must be at least 1, not {concurrency}")
    messages.make_propose_request(b"", options)  # Invalid options fail once, not for every image.


async def _iterate_asynchronously[T](items: Iterable[T] | AsyncIterable[T]) -> AsyncIterator[T]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item
