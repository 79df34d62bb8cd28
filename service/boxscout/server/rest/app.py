"""The HTTP application: its routes, the page, and the API's own documentation."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp, Lifespan, Receive, Scope, Send

from boxscout import __version__
from boxscout.errors import UnavailableError
from boxscout.server.core.service import Service
from boxscout.server.rest import schemas
from boxscout.server.rest.calls import create_queued_endpoint
from boxscout.server.rest.choices import handle_choices
from boxscout.server.rest.images import add_image_routes
from boxscout.server.rest.inference import add_inference_routes
from boxscout.server.rest.problems import add_error_handlers, describe_errors, make_problem_response

_PAGE = Path(__file__).parent / "page"
_PAGE_POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"


def create_app(service: Service, lifespan: Lifespan[FastAPI] | None = None) -> ASGIApp:
    """Create the ASGI application of ``service``."""
    app = FastAPIOffline(
        title="boxscout",
        summary="A few tight, ranked boxes around the objects in an image.",
        version=__version__,
        lifespan=lifespan,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
    )
    add_error_handlers(app)
    direct_endpoints = add_image_routes(app, service)
    _add_status_routes(app, service)
    direct_endpoints |= add_inference_routes(app, service)
    if service.settings.label_studio_url:
        # Only these routes need an HTTP client.
        from boxscout.server.rest.label_studio.routes import add_label_studio_routes

        direct_endpoints |= add_label_studio_routes(app, service)
    schemas.declare_security(app)

    @app.get("/", include_in_schema=False)
    async def get_page() -> FileResponse:
        return FileResponse(_PAGE / "index.html", headers={"Content-Security-Policy": _PAGE_POLICY})

    direct_endpoints["/page/choices"] = create_queued_endpoint(
        service, "choices", handle_choices, make_problem_response
    )
    app.mount("/page", StaticFiles(directory=_PAGE))

    async def dispatch_request(scope: Scope, receive: Receive, send: Send) -> None:
        # These endpoints need none of FastAPI's middleware, which holds the GIL for long.
        if scope.get("method") == "POST" and (endpoint := direct_endpoints.get(scope["path"])):
            response = await endpoint(Request(scope, receive))
            await response(scope, receive, send)
        else:
            await app(scope, receive, send)

    return dispatch_request


def _add_status_routes(app: FastAPI, service: Service) -> None:
    @app.get("/healthz", name="healthy")
    async def get_health() -> dict[str, str]:
        """The process answers."""
        return {"status": "ok"}

    @app.get("/readyz", name="ready", responses=describe_errors(503))
    async def get_readiness() -> dict[str, str]:
        """The models are warm, and the server is not shutting down."""
        if not service.is_ready:
            raise UnavailableError("the server is starting or shutting down")
        return {"status": "ready"}

    @app.get(
        "/info",
        name="info",
        responses=describe_errors(401),
        openapi_extra=schemas.SECURITY_REQUIREMENT,
    )
    async def get_info(request: Request) -> schemas.Info:
        """The version, the device and the models' hashes."""
        service.authenticate(request.headers)
        return schemas.Info(**service.operations.get_info())

    @app.get(
        "/metrics",
        name="metrics",
        response_class=Response,
        responses={200: {"content": {"text/plain": {}}}, **describe_errors(401)},
        openapi_extra=schemas.SECURITY_REQUIREMENT,
    )
    async def get_metrics(request: Request) -> Response:
        """For Prometheus."""
        service.authenticate(request.headers)
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
