"""The routes that take an image."""

import io
from functools import partial
from typing import Any

import orjson
from fastapi import FastAPI, Response
from PIL import Image

from boxscout.pipeline.drawing import encode_edge_map_png
from boxscout.pipeline.options import EdgeOptions, ImageOptions, Options, RefineOptions
from boxscout.pipeline.results import Proposals
from boxscout.server.core.operations import Operations
from boxscout.server.core.service import Call, Service
from boxscout.server.rest import schemas
from boxscout.server.rest.bodies import parse_upload, pop_boxes
from boxscout.server.rest.calls import Endpoint, Upload, create_queued_endpoint
from boxscout.server.rest.problems import describe_errors, make_problem_response


def add_image_routes(app: FastAPI, service: Service) -> dict[str, Endpoint]:
    """Add the routes, and return their endpoints by path."""
    json_response = {"response_model": schemas.ProposalsReply, "responses": describe_errors()}
    operations = service.operations
    routes: dict[str, tuple[Any, type[ImageOptions], dict[str, Any]]] = {
        "/proposals": (handle_propose, Options, json_response),
        "/refine": (handle_refine, RefineOptions, json_response),
        "/edges": (handle_edges, EdgeOptions, _describe_image_response("image/png")),
        "/preview": (handle_preview, ImageOptions, _describe_image_response("image/jpeg")),
    }
    endpoints = {}
    for path, (job, options, reply) in routes.items():
        request = schemas.describe_request(options, service)
        name = job.__name__.removeprefix("handle_")
        endpoint = create_queued_endpoint(
            service, name, partial(job, operations), make_problem_response
        )
        app.post(path, name=name, description=job.__doc__, openapi_extra=request, **reply)(endpoint)
        endpoints[path] = endpoint
    return endpoints


def handle_propose(operations: Operations, call: Call, upload: Upload) -> Response:
    """Ranked boxes around the objects. Options may also be fields of the form or the JSON."""
    result = operations.find_proposals(*parse_upload(upload), call.is_cancelled)
    return _make_json_response(call.record_timings(result))


def handle_refine(operations: Operations, call: Call, upload: Upload) -> Response:
    """Tighten any detector's boxes, in their order, and predict each one's IoU."""
    image, fields = parse_upload(upload)
    input_boxes = pop_boxes(fields)
    result = operations.refine_boxes(image, input_boxes, fields, call.is_cancelled)
    return _make_json_response(call.record_timings(result))


def handle_edges(operations: Operations, call: Call, upload: Upload) -> Response:
    """The thinned edge map as a grey PNG, of the image's size up to `max_side`."""
    magnitude, _ = operations.detect_edges(*parse_upload(upload), call.is_cancelled)
    return Response(encode_edge_map_png(magnitude), media_type="image/png")


def handle_preview(operations: Operations, _: Call, upload: Upload) -> Response:
    """The image as boxscout decodes it, as a JPEG of at most 1600 pixels a side."""
    pixels = operations.load_preview(*parse_upload(upload)).pixels
    Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=90)
    return Response(jpeg.getvalue(), media_type="image/jpeg")


def _describe_image_response(media_type: str) -> dict[str, Any]:
    responses = {200: {"content": {media_type: {}}}, **describe_errors()}
    return {"response_class": Response, "responses": responses}


def _make_json_response(result: Proposals) -> Response:
    # Times go in a header, so that the same request gives the same body.
    timing = ", ".join([f"{stage};dur={time:.2f}" for stage, time in result.timings.items()])
    body = orjson.dumps(result.to_dict())
    return Response(body, 200, {"Server-Timing": timing}, "application/json")
