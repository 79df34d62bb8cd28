"""The gRPC listener, with the standard health and reflection services."""

import math

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from boxscout.errors import BoxscoutError
from boxscout.server.core.service import Service
from boxscout.server.grpc import inference
from boxscout.server.grpc.servicer import Servicer
from boxscout.v1 import proposals_pb2 as pb
from boxscout.wire import ENVELOPE_BYTES
from boxscout.wire.channels import TRANSPORT_OPTIONS

_NAME = pb.DESCRIPTOR.services_by_name["ProposalService"].full_name


class GrpcServer:
    """Binds when it is made; call it from the event loop that will run it."""

    def __init__(self, service: Service, host: str, port: int) -> None:
        settings = service.settings
        self._server = grpc.aio.server(
            options=[
                *TRANSPORT_OPTIONS,
                ("grpc.max_receive_message_length", settings.max_bytes + ENVELOPE_BYTES),
                ("grpc.server_handshake_timeout_ms", math.ceil(1000 * settings.upload_timeout)),
                # Only workers share a port. A second server would silently take half the calls.
                ("grpc.so_reuseport", int(settings.workers > 1)),
                # By default, keepalive pings more frequent than 5 minutes close the connection.
                ("grpc.http2.max_ping_strikes", 0),
            ]
        )
        handlers_by_service = {
            _NAME: Servicer(service).create_handlers(),
            inference.NAME: inference.create_handlers(service),
        }
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(*entry) for entry in handlers_by_service.items()]
        )
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = [_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self._server)

        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        try:
            if settings.tls_cert and settings.tls_key:
                key_and_certificate = (
                    settings.tls_key.read_bytes(),
                    settings.tls_cert.read_bytes(),
                )
                self.port = self._server.add_secure_port(
                    address, grpc.ssl_server_credentials([key_and_certificate])
                )
            else:
                self.port = self._server.add_insecure_port(address)
        except RuntimeError as error:
            raise BoxscoutError(f"cannot listen for gRPC on {address}: is it in use?") from error

    async def start(self) -> None:
        await self._set_health_status(health_pb2.HealthCheckResponse.NOT_SERVING)
        await self._server.start()

    async def set_serving(self) -> None:
        await self._set_health_status(health_pb2.HealthCheckResponse.SERVING)

    async def set_not_serving(self) -> None:
        await self._health.enter_graceful_shutdown()

    async def stop(self, grace: float) -> None:
        await self._server.stop(grace)

    async def _set_health_status(self, status: int) -> None:
        for name in ("", _NAME, inference.NAME):
            await self._health.set(name, status)
