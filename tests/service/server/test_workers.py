"""``serve --workers``, against real processes."""

import os
import signal
import socket
from pathlib import Path

import grpc
import httpx
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks.server import run_server, wait_until
from boxscout import Client
from tests.helpers import run_cli_process

FLAGS = ("--workers=2", "--threads=2", "--refiners=none")


def list_worker_pids(server):
    return [entry["pid"] for entry in server.read_log() if entry["message"] == "worker started"]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_workers_share_ports_and_metrics_survive_a_kill_and_drain(photo_jpeg):
    with run_server(*FLAGS) as server:
        pids = list_worker_pids(server)
        assert len(pids) == 2
        assert {entry["threads"] for entry in server.read_log() if "threads" in entry} == {1}
        url = f"{server.url}/proposals?max_side=64"

        # Stopping one worker at a time forces each of them to serve the HTTP port.
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
            try:
                assert httpx.get(f"{server.url}/readyz", timeout=30).is_success
                assert httpx.post(url, content=photo_jpeg, timeout=30).is_success
            finally:
                os.kill(pid, signal.SIGCONT)
        with grpc.insecure_channel(server.address) as channel:
            check = health_pb2_grpc.HealthStub(channel).Check
            wait_until(lambda: check(health_pb2.HealthCheckRequest()).status == 1)

        os.kill(pids[0], signal.SIGKILL)
        wait_until(lambda: len(list_worker_pids(server)) == 3)
        total = 'requests_total{operation="propose",outcome="ok",protocol="http"} 2.0'
        assert total in httpx.get(f"{server.url}/metrics").text
        with Client(server.address) as client:
            assert len(client.propose(photo_jpeg, top_k=3)) == 3

        with socket.create_connection(("127.0.0.1", server.http_port), timeout=30) as upload:
            head = f"POST /proposals HTTP/1.1\r\nHost: x\r\nContent-Length: {len(photo_jpeg)}\r\n"
            upload.sendall(head.encode() + b"\r\n" + photo_jpeg[:100])
            wait_until(lambda: "queue_bytes 100.0" in httpx.get(f"{server.url}/metrics").text)
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: server.log_file.read_text().count("finishing accepted") == 2)
            upload.sendall(photo_jpeg[100:])
            assert upload.recv(100).startswith(b"HTTP/1.1 200")
        assert server.process.wait(60) == 0
        assert not any(map(is_running, list_worker_pids(server)))
        assert "Traceback" not in server.log_file.read_text()


def test_workers_reserve_the_grpc_port_and_exit_with_a_killed_supervisor():
    with run_server(*FLAGS) as server:
        ports = ("--http-port=0", f"--grpc-port={server.grpc_port}")
        assert (
            "cannot listen for gRPC"
            in run_cli_process("serve", *FLAGS, *ports, status=2, timeout=60).stderr
        )
        pids = list_worker_pids(server)
        assert all(map(is_running, pids))
        server.process.kill()
        wait_until(lambda: not any(map(is_running, pids)))


@pytest.mark.parametrize("worker_count", [1, 2])
def test_startup_failure_exits_with_its_cause(worker_count):
    flags = ("--http-port=0", "--grpc-port=0", "--refiner=missing", f"--workers={worker_count}")
    assert "'missing' is not among" in run_cli_process("serve", *flags, status=2, timeout=90).stderr
