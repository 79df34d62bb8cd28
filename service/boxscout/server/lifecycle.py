"""Start-up and shutdown steps of a serving process, whether it runs alone or as a worker."""

import asyncio
import gc
import logging
import signal
import sys
from contextlib import suppress
from functools import partial
from typing import Any, cast

import uvicorn

from boxscout.server.core.service import Service
from boxscout.server.grpc.server import GrpcServer
from boxscout.server.rest.connections import Connection
from boxscout.settings import ServerSettings

log = logging.getLogger(__name__)

# Seconds for the last responses to be sent, after the last accepted request has finished.
FLUSH_TIMEOUT = 5
# Seconds. The event loop would otherwise wait up to 5 ms for a worker thread to release the GIL.
_GIL_SWITCH_INTERVAL = 0.0005


def create_http_config(app: Any, settings: ServerSettings, **overrides: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=cast(type[Connection], partial(Connection, header_timeout=settings.upload_timeout)),
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        timeout_keep_alive=settings.keep_alive_timeout,
        timeout_graceful_shutdown=FLUSH_TIMEOUT,
        **overrides,
    )


def install_signal_handlers(service: Service) -> None:
    """Start draining on SIGTERM or SIGINT."""
    loop = asyncio.get_running_loop()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(service.draining.set))


async def warm_up_service(service: Service) -> None:
    sys.setswitchinterval(_GIL_SWITCH_INTERVAL)
    await service.queue.run_job(service.operations.warm_up)
    # The loaded objects are permanent, and a full collection of them would hold the GIL for long.
    gc.freeze()


async def wait_until_drained(service: Service, grpc_server: GrpcServer) -> None:
    """Wait for a shutdown signal, and then for accepted requests, up to ``shutdown_timeout``."""
    await service.draining.wait()
    log.info("finishing accepted requests")
    await grpc_server.set_not_serving()
    with suppress(TimeoutError):
        await asyncio.wait_for(service.drain(), service.settings.shutdown_timeout)
