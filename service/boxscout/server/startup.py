"""Start the server: check the settings, and serve both protocols in one process or in several."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from boxscout.errors import BoxscoutError
from boxscout.server import lifecycle
from boxscout.server.core.service import Service
from boxscout.server.grpc.server import GrpcServer
from boxscout.server.rest.app import create_app
from boxscout.server.sockets import bind_http_port, resolve_host
from boxscout.server.workers import supervise_workers
from boxscout.settings import ServerSettings

log = logging.getLogger(__name__)


class _HttpServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn's handlers would stop the loop while gRPC calls are still running.


def run_server(settings: ServerSettings) -> None:
    """Serve until SIGTERM or SIGINT."""
    address = resolve_host(settings.host)
    settings.check_exposure(address)
    _check_tls_files(settings)
    with bind_http_port(address, settings.http_port) as listener:
        if settings.workers > 1:
            supervise_workers(settings, listener)
            return
        service = Service(settings)
        config = lifecycle.create_http_config(create_app(service), settings, lifespan="off")
        with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
            runner.run(_serve_protocols(service, _HttpServer(config), listener))


def _check_tls_files(settings: ServerSettings) -> None:
    if settings.tls_cert:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(settings.tls_cert, settings.tls_key)
        except OSError as error:
            raise BoxscoutError(f"cannot use {settings.tls_cert} for TLS: {error}") from error


async def _serve_protocols(
    service: Service, http_server: uvicorn.Server, listener: socket.socket
) -> None:
    address, http_port = listener.getsockname()[:2]
    grpc_server = GrpcServer(service, address, service.settings.grpc_port)
    lifecycle.install_signal_handlers(service)
    await grpc_server.start()
    http_task = asyncio.create_task(http_server.serve([listener]))
    try:
        await lifecycle.warm_up_service(service)
        service.is_warm.value = True
        await grpc_server.set_serving()
        fields = {"host": address, "http_port": http_port, "grpc_port": grpc_server.port}
        fields |= {"workers": 1, "threads": service.queue.thread_count, "device": service.device}
        log.info("ready", extra={"fields": fields})
        await lifecycle.wait_until_drained(service, grpc_server)
    finally:
        http_server.should_exit = True
        await asyncio.gather(http_task, grpc_server.stop(lifecycle.FLUSH_TIMEOUT))
        service.queue.close()
