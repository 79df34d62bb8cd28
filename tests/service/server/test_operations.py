"""Overload, faults, keys and shutdown, against real server processes."""

import signal
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import grpc
import httpx
import pytest

import boxscout
from benchmarks.server import run_server, wait_until
from boxscout import Client
from boxscout.v1 import proposals_pb2 as pb
from boxscout.v1.proposals_pb2_grpc import ProposalServiceStub
from tests.helpers import encode_image, make_noise, run_cli_process

SLOW = {"method": "combined", "preset": "quality"}
# Keeps a worker busy for about a second.
SLOWEST, TEXTURE = (
    {**SLOW, "max_side": 512, "refine_steps": 10, "top_k": 1000},
    encode_image(make_noise(512, 512), "JPEG", quality=20),
)


def read_metric(server, name):
    lines = httpx.get(f"{server.url}/metrics").text.splitlines()
    return sum(
        float(line.split()[-1])
        for line in lines
        if name in line and line[0] != "#" and "_created" not in line
    )


def begin_upload(server, length, start=b"", options=()):
    connection = socket.create_connection(("127.0.0.1", server.http_port), timeout=30)
    path = f"/proposals?{urlencode(options)}"
    header = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(header.encode() + start)
    return connection


def test_full_queue_returns_overload_errors(limited_server, photo_jpeg):
    def send_http(_):
        reply = httpx.post(
            f"{limited_server.url}/proposals", params=SLOW, content=photo_jpeg, timeout=60
        )
        return reply.status_code, reply.headers.get("retry-after")

    def send_grpc(_):
        try:
            return type(client.propose(photo_jpeg, **SLOW))
        except boxscout.BoxscoutError as error:
            return type(error)

    with ThreadPoolExecutor(16) as pool, Client(limited_server.address, retries=0) as client:
        assert set(pool.map(send_http, range(16))) == {(200, None), (503, "1")}
        assert set(pool.map(send_grpc, range(16))) == {boxscout.Proposals, boxscout.OverloadedError}
        streamed = client.propose_stream((str(index), photo_jpeg) for index in range(8))
        assert [type(result) for _, result in streamed] == [boxscout.Proposals] * 8
    assert read_metric(limited_server, "boxscout_queue_bytes") == 0


def test_reserved_bytes_are_bounded_and_slow_uploads_time_out(limited_server, photo_jpeg):
    stalled = [begin_upload(limited_server, 99_999, bytes(99_000)) for _ in range(2)]
    wait_until(lambda: read_metric(limited_server, "boxscout_queue_bytes") == 198_000)
    assert httpx.post(f"{limited_server.url}/proposals", content=photo_jpeg).status_code == 503
    for connection in stalled:
        with connection:
            assert connection.recv(100).startswith(b"HTTP/1.1 408")
    assert httpx.post(f"{limited_server.url}/proposals", content=photo_jpeg).is_success


def test_oversized_body_is_rejected_by_header_or_while_streaming(limited_server, server):
    with begin_upload(limited_server, 10**12) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    chunks = (bytes(2**20) for _ in range(70))
    assert httpx.post(f"{server.url}/proposals", content=chunks).status_code == 413
    for size in (150_000, 3_000_000):
        with Client(limited_server.address) as client, pytest.raises(boxscout.InvalidInputError):
            client.propose(bytes(size))


def test_oversized_stream_item_gets_item_error(limited_server, photo_jpeg):
    images = [photo_jpeg, bytes(150_000), bytes(500_000), photo_jpeg]
    requests = [pb.ProposeRequest(image=x, request_id=str(len(x))) for x in images]
    with grpc.insecure_channel(limited_server.address) as channel:
        stub = ProposalServiceStub(channel)
        replies = list(stub.ProposeStream(iter(requests), timeout=60))
        with pytest.raises(grpc.RpcError, match="over the limit"):
            stub.Propose(requests[2])
    assert [item.request_id for item in replies] == [item.request_id for item in requests]
    assert [item.HasField("proposals") for item in replies] == [True, False, False, True]
    assert all("over the limit of 100,000" in item.error.message for item in replies[1:3])


def test_connections_that_never_finish_their_headers_are_closed(limited_server):
    def open_connection(port, start):
        connection = socket.create_connection(("127.0.0.1", port), timeout=20)
        connection.sendall(start)
        return connection

    unfinished = b"GET /healthz HTTP/1.1\r\nHost: x\r\n"
    second = open_connection(limited_server.http_port, unfinished + b"\r\n")
    assert second.recv(12) == b"HTTP/1.1 200"
    second.sendall(unfinished)
    waiting = [
        open_connection(limited_server.http_port, b""),
        open_connection(limited_server.http_port, unfinished),
    ]
    rejected = begin_upload(limited_server, 10**12)
    assert rejected.recv(12) == b"HTTP/1.1 413"
    for connection in (*waiting, second, rejected, open_connection(limited_server.grpc_port, b"")):
        with connection, connection.makefile("rb") as stream:
            assert b"HTTP/1.1" not in stream.read()


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_queued_request_is_dropped_on_disconnect(limited_server, photo_jpeg, protocol):
    def count_outcomes():
        outcomes = (f'outcome="{x}",protocol="{protocol}"' for x in ("cancelled", "ok"))
        return [read_metric(limited_server, item) for item in outcomes]

    wait_until(lambda: read_metric(limited_server, "boxscout_queue_bytes") == 0)
    cancelled, succeeded = count_outcomes()
    with grpc.insecure_channel(limited_server.address) as channel:
        propose = ProposalServiceStub(channel).Propose
        if protocol == "http":
            options = pb.Options(**SLOWEST)
            finish_running_request = propose.future(
                pb.ProposeRequest(image=TEXTURE, options=options)
            ).result
        else:
            finish_running_request = begin_upload(
                limited_server, len(TEXTURE), TEXTURE, SLOWEST
            ).close
        wait_until(lambda: read_metric(limited_server, "boxscout_queue_bytes") > 0)
        if protocol == "http":
            body = photo_jpeg.ljust(90_000, b"\0")  # Over uvicorn's 64 KiB read buffer.
            disconnect = begin_upload(limited_server, len(body), body).close
        else:
            disconnect = propose.future(pb.ProposeRequest(image=photo_jpeg)).cancel
        wait_until(lambda: read_metric(limited_server, "boxscout_queue_depth") == 1)
        disconnect()
        wait_until(lambda: count_outcomes()[0] == cancelled + 1)
        assert read_metric(limited_server, "boxscout_queue_depth") == 0
        finish_running_request()
    assert count_outcomes() == [cancelled + 1, succeeded]
    wait_until(lambda: read_metric(limited_server, "boxscout_queue_bytes") == 0)


def test_sigterm_clears_readiness_and_drains_accepted_requests(photo_jpeg):
    with (
        run_server("--threads=1") as server,
        Client(server.address, retries=0) as client,
        ThreadPoolExecutor(4) as pool,
        begin_upload(server, len(photo_jpeg), photo_jpeg[:100]) as uploading,
    ):
        calls = [pool.submit(client.propose, photo_jpeg, **SLOW) for _ in range(4)]
        wait_until(
            lambda: read_metric(server, "queue_depth") + read_metric(server, 'outcome="ok"') >= 3
        )
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: httpx.get(f"{server.url}/readyz").status_code == 503)
        with pytest.raises(boxscout.UnavailableError, match="shutting down"):
            client.propose(photo_jpeg)
        uploading.sendall(photo_jpeg[100:])
        assert uploading.recv(100).startswith(b"HTTP/1.1 200")
        assert [len(item.result()) for item in calls] == [100] * 4
        assert server.process.wait(30) == 0


def test_sigterm_ends_an_idle_stream(photo_jpeg):
    done = threading.Event()

    def generate_items():
        yield "a", photo_jpeg
        done.wait(60)

    with run_server() as server, Client(server.address) as client:
        replies = client.propose_stream(generate_items())
        assert len(next(replies)[1]) == 100
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(boxscout.UnavailableError, match="shutting down"):
            next(replies)
        done.set()
        assert server.process.wait(30) == 0


def test_a_port_in_use_is_a_clear_error(server):
    for protocol, ports in (("HTTP", (server.http_port, 0)), ("gRPC", (0, server.grpc_port))):
        done = run_cli_process(
            "serve", "--http-port", ports[0], "--grpc-port", ports[1], status=2, timeout=60
        )
        assert f"cannot listen for {protocol} on 127.0.0.1:{max(ports)}" in done.stderr
        assert "Traceback" not in done.stderr


def test_api_key_and_tls_apply_to_both_protocols(tmp_path, photo_jpeg):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=x -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(
        [*command.split(), "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    with run_server("--api-key=sesame", "--tls-cert", cert, "--tls-key", key) as server:
        ssl_context = ssl.create_default_context(cafile=cert)
        with httpx.Client(base_url=f"https://{server.url[7:]}", verify=ssl_context) as http:
            assert http.get("/readyz").is_success
            assert {http.get(path).status_code for path in ("/info", "/metrics")} == {401}
            for headers, status in (
                ({}, 401),
                ({"authorization": "Bearer sesam"}, 401),
                ({"authorization": "Bearer sesame"}, 200),
                ({"x-api-key": "sesame"}, 200),
            ):
                assert (
                    http.post("/proposals", content=photo_jpeg, headers=headers).status_code
                    == status
                )
        with Client(server.address, tls=cert, api_key="sesame") as client:
            assert len(client.propose(photo_jpeg)) == 100
        with Client(server.address, tls=cert) as client:
            for call in (
                client.info,
                lambda: client.propose(b""),
                lambda: [*client.propose_stream([])],
            ):
                with pytest.raises(boxscout.UnauthenticatedError):
                    call()
        assert "sesame" not in server.log_file.read_text()


def test_client_retries_when_the_queue_is_full(limited_server, photo):
    with Client(limited_server.address) as client:
        results = list(client.propose_many([photo[:32, :32]] * 4, max_side=32, top_k=1))
    assert [len(result) for result in results] == [1] * 4
