"""The Open Inference Protocol over HTTP, with its extension for binary tensors."""

from functools import partial
from typing import Any

import orjson
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse

from boxscout.server.core import inference
from boxscout.server.core.service import Call, Service
from boxscout.server.rest.bodies import merge_query
from boxscout.server.rest.calls import Endpoint, Upload, create_queued_endpoint
from boxscout.server.rest.problems import INFERENCE_PREFIX, make_inference_error_response
from boxscout.server.rest.schemas import SECURITY_REQUIREMENT
from boxscout.server.rest.tensors import JSON_LENGTH_HEADER, parse_infer_request

_EXAMPLE = {
    "inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": ["BASE 64"]}],
    "parameters": {"top_k": 10},
}


def add_inference_routes(app: FastAPI, service: Service) -> dict[str, Endpoint]:
    """Add the routes, and return the unversioned inference endpoint by its path."""
    router = APIRouter(prefix=INFERENCE_PREFIX, tags=["Open Inference Protocol"])
    handler = partial(_handle_infer, service)
    endpoint = create_queued_endpoint(service, "infer", handler, make_inference_error_response)

    def check_model(request: Request) -> None:
        inference.check_model(request.path_params["name"], request.path_params.get("version", ""))

    def make_readiness_response(**fields: str) -> Response:
        # The protocol reports "not ready" with a 4xx status.
        return JSONResponse({**fields, "ready": service.is_ready}, 200 if service.is_ready else 400)

    @router.get("/health/live", name="server_live")
    async def get_server_liveness() -> dict[str, bool]:
        return {"live": True}

    @router.get("/health/ready", name="server_ready")
    async def get_server_readiness() -> Response:
        return make_readiness_response()

    @router.get("", name="server_metadata", openapi_extra=SECURITY_REQUIREMENT)
    async def get_server_metadata(request: Request) -> dict[str, Any]:
        service.authenticate(request.headers)
        return inference.SERVER_METADATA

    async def get_model_readiness(request: Request, name: str) -> Response:
        check_model(request)
        return make_readiness_response(name=name)

    async def get_model_metadata(request: Request, name: str) -> dict[str, Any]:
        service.authenticate(request.headers)
        check_model(request)
        return inference.MODEL_METADATA

    async def run_inference(request: Request, name: str) -> Response:
        """The model is `boxscout`. Its input is `image` or `pixels`; options are parameters."""
        check_model(request)
        return await endpoint(request)

    body = {"content": {"application/json": {"schema": {"type": "object"}, "example": _EXAMPLE}}}
    extra = {"requestBody": body, **SECURITY_REQUIREMENT}
    for path, is_listed in (("/models/{name}", True), ("/models/{name}/versions/{version}", False)):
        add_route = partial(router.add_api_route, include_in_schema=is_listed)
        add_route(
            path, get_model_metadata, name="model_metadata", openapi_extra=SECURITY_REQUIREMENT
        )
        add_route(f"{path}/ready", get_model_readiness, name="model_ready")
        add_route(
            f"{path}/infer",
            run_inference,
            name="model_infer",
            methods=["POST"],
            openapi_extra=extra,
        )
    app.include_router(router)
    return {f"{INFERENCE_PREFIX}/models/{inference.MODEL}/infer": endpoint}


def _handle_infer(service: Service, call: Call, upload: Upload) -> Response:
    request = parse_infer_request(upload)
    call.set_request_id(request.id)
    options = merge_query(inference.extract_options(request.parameters).items(), upload)
    image = inference.extract_image(request.input)
    result = service.operations.find_proposals(image, options, call.is_cancelled)
    call.record_timings(result)

    outputs, binary_parts = [], []
    default_is_binary = request.parameters.get("binary_data_output")
    output_parameters = dict(request.outputs)
    for output in inference.select_outputs(result, [name for name, _ in request.outputs]):
        if output_parameters.get(output.name, {}).get("binary_data", default_is_binary):
            binary_parts.append(output.to_bytes())
            content: dict[str, Any] = {"parameters": {"binary_data_size": len(binary_parts[-1])}}
        else:
            content = {"data": output.values.ravel().tolist()}
        outputs.append(output.description | content)
    json_part = orjson.dumps(
        {
            "model_name": inference.MODEL,
            "model_version": inference.MODEL_VERSION,
            "id": request.id or call.request_id,
            "outputs": outputs,
        }
    )
    if not binary_parts:
        return Response(json_part, media_type="application/json")
    headers = {JSON_LENGTH_HEADER: str(len(json_part))}
    return Response(b"".join([json_part, *binary_parts]), 200, headers, "application/octet-stream")
