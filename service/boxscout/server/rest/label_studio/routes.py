"""The routes under ``/label-studio``."""

import base64
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec
from fastapi import FastAPI, Request, Response

from boxscout.errors import BoxscoutError, InvalidInputError
from boxscout.server.core.service import Call, Service
from boxscout.server.rest.calls import Endpoint, Upload, create_queued_endpoint
from boxscout.server.rest.label_studio.backend import Backend
from boxscout.server.rest.label_studio.regions import PredictRequest, SetupRequest
from boxscout.server.rest.problems import make_problem_response

log = logging.getLogger(__name__)

_PREFIX = "/label-studio"


def add_label_studio_routes(app: FastAPI, service: Service) -> dict[str, Endpoint]:
    """Add the GET route, and return the POST endpoints by path."""
    backend = Backend(service)

    @app.get(f"{_PREFIX}/health", include_in_schema=False)
    async def get_health() -> dict[str, str]:
        service.check_accepting()
        return {"status": "UP"}

    jobs: dict[str, Callable[[Call, Upload], Response]] = {
        "setup": partial(_run_handler, backend.set_up_project, SetupRequest),
        "predict": partial(_run_handler, backend.predict_tasks, PredictRequest),
        "webhook": _ignore_event,
    }
    return {
        f"{_PREFIX}/{name}": _accept_basic_auth(
            create_queued_endpoint(service, f"label_studio_{name}", job, _report_error)
        )
        for name, job in jobs.items()
    }


def _run_handler[T](
    handler: Callable[[Call, T], object], request_type: type[T], call: Call, upload: Upload
) -> Response:
    try:
        reply = handler(call, msgspec.json.decode(upload.body, type=request_type))
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidInputError(f"the body is not a Label Studio request: {error}") from error
    return Response(msgspec.json.encode(reply), media_type="application/json")


def _ignore_event(_: Call, __: Upload) -> Response:
    """Label Studio reports annotations to every backend, and boxscout does not train on them."""
    return Response(b"{}", media_type="application/json")


def _report_error(error: BoxscoutError) -> Response:
    # Label Studio shows only the status code, so the operator needs the cause in the log.
    log.warning("Label Studio: %s", error)
    return make_problem_response(error)


def _accept_basic_auth(endpoint: Endpoint) -> Endpoint:
    """Label Studio can send only Basic credentials, so their password counts as the API key."""

    async def handle_request(request: Request) -> Response:
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "basic":
            with suppress(ValueError):
                password = base64.b64decode(credentials).partition(b":")[2]
                request.scope["headers"] = [*request.scope["headers"], (b"x-api-key", password)]
        return await endpoint(request)

    return handle_request
