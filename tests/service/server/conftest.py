import httpx
import pytest

from benchmarks.server import run_server
from boxscout import Client


@pytest.fixture(scope="package")
def http(server):
    with httpx.Client(base_url=server.url, timeout=60) as client:
        yield client


@pytest.fixture(scope="package")
def client(server):
    with Client(server.address) as client:
        yield client


@pytest.fixture(scope="package")
def limited_server():
    """A server with one thread, one queue slot and low limits."""
    limits = ("--max-bytes=100000", "--max-queue-bytes=200000", "--upload-timeout=2")
    with run_server("--threads=1", "--max-queue=1", "--refiners=fast", *limits) as server:
        yield server


@pytest.fixture(scope="package")
def authenticated_server():
    """A server whose key is `sesame`."""
    with run_server("--api-key=sesame", "--refiners=fast") as server:
        yield server
