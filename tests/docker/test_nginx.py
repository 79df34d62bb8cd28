"""The shipped nginx.conf, in front of real replicas on loopback."""

import re
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from benchmarks.server import run_server, wait_until
from boxscout import Client

NGINX = shutil.which("nginx")
pytestmark = pytest.mark.skipif(not NGINX, reason="needs nginx on PATH")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_proxy(*replicas):
    """Yields the proxy's URL and gRPC address."""
    config = (Path(__file__).parents[2] / "docker/nginx.conf").read_text()
    for default_port, field in ((8000, "http_port"), (50051, "grpc_port")):
        lines = "".join(rf"server 127.0.0.1:{getattr(replica, field)}\1;" for replica in replicas)
        config = re.sub(f"server boxscout:{default_port}(.*);", lines, config)
    http, grpc_port = find_free_port(), find_free_port()
    for default_port, port in ((8080, http), (50050, grpc_port)):
        config = config.replace(f"listen {default_port}", f"listen 127.0.0.1:{port}")
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "nginx.conf")).write_text(config.replace("/tmp/", f"{directory}/"))
        command = [NGINX, "-e", "stderr", "-c", path, "-g", "daemon off; master_process off;"]
        with subprocess.Popen(command) as process:
            try:
                wait_until(lambda: is_listening(http), 10)
                yield f"http://127.0.0.1:{http}", f"127.0.0.1:{grpc_port}"
            finally:
                process.kill()


def test_proxy_fails_over_from_draining_replica(server, photo_jpeg):
    def collect_statuses(url):
        path = f"{url}/proposals?refiner=none"
        return {httpx.post(path, content=photo_jpeg).status_code for _ in range(4)}

    with (
        run_server("--refiners=none") as draining_replica,
        run_proxy(draining_replica, server) as (url, address),
        run_proxy(draining_replica, draining_replica) as (url_without_fallback, _),
    ):
        assert httpx.post(f"{url}/proposals/").headers["location"] == f"{url}/proposals"
        with Client(address) as client:
            assert len(client.propose(photo_jpeg, refiner="none", top_k=3)) == 3

        # An unfinished upload keeps the replica draining.
        with socket.create_connection(("127.0.0.1", draining_replica.http_port)) as upload:
            upload.sendall(b"POST /proposals HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n1")
            wait_until(
                lambda: "queue_bytes 1.0" in httpx.get(f"{draining_replica.url}/metrics").text
            )
            draining_replica.process.send_signal(signal.SIGTERM)
            wait_until(lambda: httpx.get(f"{draining_replica.url}/readyz").status_code == 503)
            assert collect_statuses(url) == {200}
            assert collect_statuses(url_without_fallback) == {503}
        draining_replica.process.wait(30)
        assert collect_statuses(url) == {200}
