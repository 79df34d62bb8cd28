"""A real ``boxscout serve`` on free loopback ports, for tests and benchmarks."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Server:
    process: subprocess.Popen
    log_file: Path
    http_port: int = 0
    grpc_port: int = 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self.http_port}"

    @property
    def address(self):
        return f"127.0.0.1:{self.grpc_port}"

    def read_log(self):
        lines = self.log_file.read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.startswith("{") and line[-1] == "\n"]


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


@contextmanager
def run_server(*flags, entry_point=("-m", "boxscout")):
    command = [sys.executable, *entry_point, "serve", "--http-port=0", "--grpc-port=0"]
    with tempfile.NamedTemporaryFile() as log:
        server = Server(subprocess.Popen([*command, *map(str, flags)], stderr=log), Path(log.name))

        def find_ready_entry():
            assert server.process.poll() is None, server.log_file.read_text()
            return next((entry for entry in server.read_log() if entry["message"] == "ready"), None)

        try:
            entry = wait_until(find_ready_entry)
            server.http_port, server.grpc_port = entry["http_port"], entry["grpc_port"]
            yield server
        finally:
            server.process.kill()
            server.process.wait()
