"""Errors as ``application/problem+json`` (RFC 9457), or as the Open Inference Protocol has them."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from boxscout import errors
from boxscout.server.core.inference import UnknownModelError

INFERENCE_PREFIX = "/v2"
_MEDIA_TYPE = "application/problem+json"
# The most specific first.
_STATUSES: dict[type[errors.BoxscoutError], tuple[int, dict[str, str]]] = {
    errors.TooLargeError: (413, {}),
    errors.ImageError: (400, {}),
    errors.InvalidInputError: (422, {}),
    errors.UnauthenticatedError: (401, {"WWW-Authenticate": "Bearer"}),
    errors.DeadlineError: (408, {"Connection": "close"}),
    errors.UnavailableError: (503, {"Retry-After": "1"}),
}


class Problem(BaseModel):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str


def describe_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """OpenAPI responses for these statuses; for all, if none is named."""
    return {
        status: {
            "description": HTTPStatus(status).phrase,
            "content": {_MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
        }
        for status in statuses or sorted(status for status, _ in _STATUSES.values())
    }


def make_problem_response(error: errors.BoxscoutError) -> JSONResponse:
    return _make_problem(*_get_error_parts(error))


def make_inference_error_response(error: errors.BoxscoutError) -> JSONResponse:
    return _make_inference_error(*_get_error_parts(error))


def add_error_handlers(app: FastAPI) -> None:
    """Give every error of the app the form that its route's protocol has."""

    def make_response(request: Request, *parts: Any) -> JSONResponse:
        is_inference = f"{request.scope['path']}/".startswith(f"{INFERENCE_PREFIX}/")
        return _make_inference_error(*parts) if is_inference else _make_problem(*parts)

    @app.exception_handler(errors.BoxscoutError)
    async def handle_boxscout_error(request: Request, error: errors.BoxscoutError) -> JSONResponse:
        return make_response(request, *_get_error_parts(error))

    @app.exception_handler(HTTPException)
    async def handle_http_error(request: Request, error: HTTPException) -> JSONResponse:
        return make_response(request, error.status_code, error.detail, error.headers)


def _get_error_parts(error: errors.BoxscoutError) -> tuple[int, str, dict[str, str]]:
    matches = (entry for error_type, entry in _STATUSES.items() if isinstance(error, error_type))
    status, headers = next(matches, (500, {}))
    return 404 if isinstance(error, UnknownModelError) else status, str(error), headers


def _make_inference_error(
    status: int, detail: str, headers: Mapping[str, str] | None
) -> JSONResponse:
    # The protocol's clients expect 400 for an invalid request.
    return JSONResponse({"error": detail}, 400 if status == 422 else status, headers)


def _make_problem(status: int, detail: str, headers: Mapping[str, str] | None) -> JSONResponse:
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return JSONResponse(problem.model_dump(), status, headers, _MEDIA_TYPE)
