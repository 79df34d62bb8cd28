"""``serve --workers N``: worker processes under uvicorn's supervisor.

The workers inherit the HTTP socket, bind the gRPC port with SO_REUSEPORT, and write their metrics
to one directory. A worker accepts connections only after its models are loaded.
"""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from ctypes import c_bool
from functools import partial
from tempfile import TemporaryDirectory

import uvicorn
from prometheus_client.multiprocess import mark_process_dead
from starlette.types import ASGIApp
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from boxscout.errors import BoxscoutError
from boxscout.server import lifecycle
from boxscout.server.core.logs import configure_json_logging
from boxscout.server.core.metrics import DIRECTORY_VARIABLE
from boxscout.server.core.service import Service
from boxscout.server.grpc.server import GrpcServer
from boxscout.server.rest.app import create_app
from boxscout.server.sockets import reserve_grpc_port
from boxscout.settings import ServerSettings

log = logging.getLogger(__name__)

# Seconds after which an unresponsive worker is replaced. It must cover a worker's imports.
_HEALTH_CHECK_TIMEOUT = 60
_READINESS_POLL_INTERVAL = 0.01


def supervise_workers(settings: ServerSettings, listener: socket.socket) -> None:
    """Run ``settings.workers`` processes until SIGTERM or SIGINT, and replace any that dies."""
    address, http_port = listener.getsockname()[:2]
    is_warm = multiprocessing.get_context("spawn").RawValue(c_bool, False)
    with (
        reserve_grpc_port(address, settings.grpc_port) as reservation,
        TemporaryDirectory(prefix="boxscout-metrics-") as metrics_directory,
    ):
        os.environ[DIRECTORY_VARIABLE] = metrics_directory
        grpc_port = reservation.getsockname()[1]
        config = lifecycle.create_http_config(
            partial(_create_worker_app, settings, address, grpc_port, is_warm),
            settings,
            factory=True,
            lifespan="on",
            workers=settings.workers,
            timeout_worker_healthcheck=_HEALTH_CHECK_TIMEOUT,
        )
        fields = {"host": address, "http_port": http_port, "grpc_port": grpc_port}
        supervisor = _Supervisor(config, listener, is_warm, fields)
        supervisor.run()
    if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
        raise BoxscoutError("a worker failed to start; the log above gives the cause")


class _Supervisor(Multiprocess):
    """Adds the shared readiness flag, and removes the gauges of dead workers."""

    def __init__(
        self,
        config: uvicorn.Config,
        listener: socket.socket,
        is_warm: c_bool,
        ready_fields: dict[str, object],
    ) -> None:
        super().__init__(config, [listener])
        self._is_warm, self._ready_fields = is_warm, ready_fields
        self._pids: set[int | None] = set()

    def keep_subprocess_alive(self) -> None:
        for process in self.processes:
            # Otherwise a worker that dies during a health check blocks it until the timeout.
            process.child_conn.close()
        super().keep_subprocess_alive()
        pids = {process.pid for process in self.processes}
        for pid in self._pids - pids:
            log.warning("worker exited", extra={"fields": {"pid": pid}})
            mark_process_dead(pid)  # type: ignore[no-untyped-call]
        self._pids = pids
        if not self._is_warm.value and all(process.is_ready() for process in self.processes):
            self._is_warm.value = True
            log.info("ready", extra={"fields": {**self._ready_fields, "workers": len(pids)}})


def _create_worker_app(
    settings: ServerSettings, address: str, grpc_port: int, is_warm: c_bool
) -> ASGIApp:
    configure_json_logging()
    try:
        service = Service(settings, is_warm)
    except (BoxscoutError, OSError) as error:
        log.error(str(error))
        sys.exit(STARTUP_FAILURE)  # The supervisor stops, instead of restarting the worker.
    return create_app(service, lambda _: _run_worker_lifespan(service, address, grpc_port))


@asynccontextmanager
async def _run_worker_lifespan(service: Service, address: str, port: int) -> AsyncIterator[None]:
    """Serve gRPC beside uvicorn, and defer uvicorn's SIGTERM handler until the queue is drained."""
    stop_http, parent = signal.getsignal(signal.SIGTERM), multiprocessing.parent_process()
    assert callable(stop_http)
    assert parent
    loop = asyncio.get_running_loop()
    lifecycle.install_signal_handlers(service)
    # If the supervisor is killed, its workers must not keep the ports.
    loop.add_reader(parent.sentinel, service.draining.set)
    await lifecycle.warm_up_service(service)
    grpc_server = GrpcServer(service, address, port)
    await grpc_server.start()
    fields = {"pid": os.getpid(), "threads": service.queue.thread_count, "device": service.device}
    log.info("worker started", extra={"fields": fields})

    async def serve_grpc() -> None:
        while not (service.is_warm.value or service.draining.is_set()):
            await asyncio.sleep(_READINESS_POLL_INTERVAL)
        await grpc_server.set_serving()
        await service.draining.wait()
        loop.remove_reader(parent.sentinel)
        await lifecycle.wait_until_drained(service, grpc_server)
        stop_http(signal.SIGTERM, None)
        await grpc_server.stop(lifecycle.FLUSH_TIMEOUT)

    grpc_task = asyncio.create_task(serve_grpc())
    yield
    await grpc_task
    service.queue.close()
