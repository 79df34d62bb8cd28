"""The gRPC clients: streams, batches, timeouts and retries."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
import numpy as np
import pytest

from boxscout import AsyncClient, Client, Proposals, TooLargeError
from boxscout.errors import DeadlineError, InvalidInputError, OverloadedError
from boxscout.v1 import proposals_pb2 as pb
from boxscout.wire import messages


def test_stream_preserves_ids_and_isolates_oversized_items(server, photo, tmp_path):
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(2**27)
    items = [
        (Path("caf\udce9.jpg"), photo),
        (7, np.broadcast_to(np.uint8(0), (4000, 6000, 3))),
        (7, tmp_path / "huge.jpg"),
        (("camera", 2), photo),
    ]

    async def collect_replies():
        async with AsyncClient(server.address) as client:
            return [reply async for reply in client.propose_stream(items, max_side=64)]

    with Client(server.address) as client:
        blocking = list(client.propose_stream(items, max_side=64))
    for replies in (blocking, asyncio.run(collect_replies())):
        ids, outcomes = zip(*replies, strict=True)
        assert list(ids) == [item_id for item_id, _ in items]
        assert [*map(type, outcomes)] == [Proposals, TooLargeError, TooLargeError, Proposals]


def test_tiled_distinct_result_matches_proposer(proposer, server, photo):
    options = {"tile": 200, "max_side": 64, "distinct": True, "min_score": 0.1, "labels": True}
    with Client(server.address) as client:
        result = client.propose(photo, **options)
    assert result.to_dict() == proposer.propose(photo, **options).to_dict()
    assert len(result) > 0


@contextmanager
def run_mock_server(handle_edges, port=0):
    """A server with a limit of 2 MiB, whose DetectEdges calls ``handle_edges(context)``."""

    def handle_call(_, context):
        handle_edges(context)
        return b""

    info = pb.Info(max_bytes=2**21).SerializeToString()
    handlers = {"DetectEdges": handle_call, "GetInfo": lambda *_: info}
    handlers = {name: grpc.unary_unary_rpc_method_handler(x) for name, x in handlers.items()}
    with ThreadPoolExecutor(2) as pool:
        handler = grpc.method_handlers_generic_handler("boxscout.v1.ProposalService", handlers)
        server = grpc.server(pool, [handler])
        port = server.add_insecure_port(f"127.0.0.1:{port}")
        server.start()
        try:
            yield port
        finally:
            server.stop(0).wait()


def test_large_request_is_retried_unless_disabled_or_oversized():
    codes = [grpc.StatusCode.RESOURCE_EXHAUSTED] * 2 + [grpc.StatusCode.UNAVAILABLE]

    def fail_with_next_code(context):
        if codes:
            context.abort(codes.pop(0), "busy")

    with run_mock_server(fail_with_next_code) as port:
        with Client(f"127.0.0.1:{port}", retries=0) as client, pytest.raises(OverloadedError):
            client.edges(b"x")
        with Client(f"127.0.0.1:{port}") as client:
            with pytest.raises(TooLargeError, match="2,097,152"):
                client.edges(bytes(2**22))
            assert len(codes) == 2
            client.edges(bytes(2**21))
        assert not codes


def test_call_is_retried_across_a_restart():
    with run_mock_server(lambda _: None) as port:
        client = Client(f"127.0.0.1:{port}")
        client.edges(b"x")
    with client, ThreadPoolExecutor(1) as pool:
        call = pool.submit(client.edges, b"x")
        with pytest.raises(TimeoutError):
            call.result(0.3)
        with run_mock_server(lambda _: None, port):
            assert call.result()[0].shape == (0, 0)


def test_timeout_of_a_call_overrides_the_default():
    is_released = threading.Event()
    with run_mock_server(lambda _: is_released.wait(60)) as port:
        with Client(f"127.0.0.1:{port}", timeout=None) as client, pytest.raises(DeadlineError):
            client.edges(b"x", timeout=0.05)
        is_released.set()


def test_propose_many_keeps_order_and_copies_a_reused_buffer(proposer, server, photo):
    frames, options = [photo, photo[::-1], photo[:, ::-1]], {"max_side": 64, "top_k": 3}
    expected = [proposer.propose(frame, **options).to_dict() for frame in frames]

    def generate_images():
        buffer = np.empty_like(photo)
        yield from (b"junk", "missing.jpg")
        for frame in frames:
            buffer[:] = frame
            yield buffer

    async def collect_results():
        async with AsyncClient(server.address) as client:
            results = client.propose_many(generate_images(), on_error="return", **options)
            return [result async for result in results]

    with Client(server.address) as client:
        blocking = list(client.propose_many(generate_images(), on_error="return", **options))
        with pytest.raises(InvalidInputError):
            list(client.propose_many([b"junk"]))
        with pytest.raises(InvalidInputError, match="several images"):
            client.propose_many(photo)
    for invalid, missing, *results in (blocking, asyncio.run(collect_results())):
        assert isinstance(invalid, InvalidInputError)
        assert isinstance(missing, FileNotFoundError)
        assert [result.to_dict() for result in results] == expected


def test_edges_and_grey_arrays_match_proposer(proposer, server, photo):
    grey = photo[..., 1]
    assert messages.make_propose_request(grey, {}).ByteSize() < grey.size + 32
    with Client(server.address) as client:
        assert client.propose(grey).to_dict() == proposer.propose(grey).to_dict()
        assert np.array_equal(client.edges(photo), proposer.edges(photo))


def test_async_client_encodes_off_the_event_loop(server, photo):
    threads = set()

    class RecordingImage:
        def __array__(self, *_, **__):
            threads.add(threading.current_thread())
            return photo[:40, :40]

    async def call_each_method():
        async with AsyncClient(server.address) as client:
            image = RecordingImage()
            await client.propose(image)
            await client.refine(image, [[0, 0, 9, 9]])
            await client.edges(image)
            assert [item_id async for item_id, _ in client.propose_stream([(7, image)])] == [7]

    asyncio.run(call_each_method())
    assert threads
    assert threading.current_thread() not in threads
