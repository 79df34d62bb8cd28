"""Settings, which come from flags or ``BOXSCOUT_*`` environment variables."""

import ipaddress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, HttpUrl, StringConstraints, field_validator, model_validator

from boxscout.errors import InvalidInputError
from boxscout.pipeline.options import MAX_BYTES, MAX_PIXELS, ValidatedModel

if TYPE_CHECKING:
    from boxscout.pipeline.proposer import Proposer


class PipelineSettings(ValidatedModel):
    """The device, threads, models and input limits of a command."""

    device: Annotated[
        Literal["auto", "cpu", "cuda"], Field(description="`auto` takes CUDA where it works.")
    ] = "auto"
    threads: Annotated[
        int | None,
        Field(ge=1, le=1024, description="CPU threads to use in all; by default, the CPU quota."),
    ] = None
    model: list[Path] = Field([], description="A directory from `boxscout train`; may be repeated.")
    max_bytes: Annotated[int, Field(ge=1, lt=2**30, description="Refuse larger files.")] = MAX_BYTES
    max_pixels: Annotated[int, Field(ge=1, description="Refuse larger images.")] = MAX_PIXELS

    def create_proposer(
        self, threads_per_call: int | None = 1, max_tiles: int | None = None
    ) -> Proposer:
        """With ``threads_per_call=1``, the caller runs ``get_thread_count`` calls concurrently."""
        from boxscout.pipeline.proposer import Proposer

        return Proposer(
            self.device,
            threads_per_call,
            models=self.model,
            max_bytes=self.max_bytes,
            max_pixels=self.max_pixels,
            max_tiles=max_tiles,
        )

    def get_thread_count(self, device: str) -> int:
        """The number of concurrent one-thread calls. On CUDA, half of them wait for the device."""
        from joblib import cpu_count

        return self.threads or int(cpu_count()) * (2 if device == "cuda" else 1)


class ServerSettings(PipelineSettings):
    """The server's addresses, processes, limits and authentication."""

    host: Annotated[str, Field(description="The address to listen on.")] = "127.0.0.1"
    http_port: Annotated[int, Field(ge=0, le=65535, description="0 takes a free port.")] = 8000
    grpc_port: Annotated[int, Field(ge=0, le=65535, description="0 takes a free port.")] = 50051
    workers: Annotated[
        int, Field(ge=1, le=256, description="Processes that share the ports and divide --threads.")
    ] = 1
    refiner: Annotated[
        str | None, Field(description="The refiner for requests that name none, or `none`.")
    ] = None
    refiners: Annotated[
        str | None, Field(description="Load only these refiners, as in `fast,mine`.")
    ] = None
    max_queue: Annotated[
        int, Field(ge=0, description="Requests that may wait for a thread; more are refused.")
    ] = 32
    max_queue_bytes: Annotated[
        int, Field(ge=1, description="Bytes of uploads held at once; more are refused.")
    ] = 256 * 2**20
    max_side_limit: Annotated[
        int,
        Field(ge=512, description="The largest `max_side` and `tile` that a request may specify."),
    ] = 1024
    max_tiles: Annotated[int, Field(ge=0, description="The tile limit of one request.")] = 128
    upload_timeout: Annotated[
        float,
        Field(gt=0, description="Seconds for the headers to arrive, and as many for the body."),
    ] = 30
    keep_alive_timeout: Annotated[
        int, Field(ge=1, description="Seconds for which an idle HTTP connection stays open.")
    ] = 620
    shutdown_timeout: Annotated[
        float, Field(gt=0, description="Seconds to finish accepted requests after SIGTERM.")
    ] = 60
    api_key: Annotated[
        str | None,
        StringConstraints(strip_whitespace=True),
        Field(description="Require this key. Prefer the variable: others can see a flag."),
    ] = None
    publish: Annotated[
        str | None, Field(description="In a container: the host address that has its ports.")
    ] = None
    allow_anonymous: Annotated[
        bool, Field(description="Serve other machines without an API key.")
    ] = False
    tls_cert: Annotated[Path | None, Field(description="A PEM certificate chain, for TLS.")] = None
    tls_key: Annotated[Path | None, Field(description="The certificate's PEM key.")] = None
    label_studio_url: Annotated[
        str | None,
        Field(description="Be the ML backend of the Label Studio at this address."),
    ] = None
    label_studio_token: Annotated[
        str | None,
        StringConstraints(strip_whitespace=True),
        Field(description="The token that reads its images. Prefer the variable."),
    ] = None

    @field_validator("label_studio_url")
    @classmethod
    def _normalize_url(cls, text: str | None) -> str | None:
        if not text:
            return None
        url = HttpUrl(text) if text.startswith(("http://", "https://")) else None
        if not url or url.username or url.password or url.query or url.fragment:
            raise ValueError("must be like http://localhost:8080, without credentials or a query")
        return str(url).rstrip("/")

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("tls_cert and tls_key must be set together")
        if self.max_queue_bytes < 2 * self.max_bytes:
            raise ValueError("max_queue_bytes must be at least twice max_bytes")
        if self.label_studio_url and self.workers > 1 and not self.label_studio_token:
            # The token that Label Studio sends to /setup would reach only one of the workers.
            raise ValueError("label_studio_url with several workers needs label_studio_token")
        if self.publish:
            self.check_exposure(self.publish)
        return self

    def check_exposure(self, bound_address: str) -> None:
        """Refuse to serve beyond loopback without ``api_key`` or ``allow_anonymous``."""
        address = self.publish or bound_address
        is_loopback = ipaddress.ip_address(address.strip("[]")).is_loopback
        if not (is_loopback or self.api_key or self.allow_anonymous):
            raise InvalidInputError(
                f"other machines could reach {address}, and there is no API key; set "
                "BOXSCOUT_API_KEY, or pass --allow-anonymous (BOXSCOUT_ALLOW_ANONYMOUS=true)"
            )
