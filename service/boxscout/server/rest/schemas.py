"""The schemas of the OpenAPI document. The routes parse and encode by hand, off the event loop."""

from typing import Annotated, Any

from fastapi import FastAPI
from pydantic import BaseModel, Field

from boxscout.pipeline.options import (
    EXAMPLE_OPTIONS,
    MAX_TILE,
    MIN_TILE,
    NO_REFINER,
    ImageOptions,
    Options,
    RefineOptions,
)
from boxscout.server.core.service import Service
from boxscout.server.rest.bodies import BoxFields

_FILE = {"type": "string", "format": "binary"}
_BASE_64 = {"type": "string", "description": "The encoded image in base 64, or a data: URI."}
_JSON_TEXT = {"type": "string", "description": "A JSON array.", "default": ""}
_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer", "description": "The API key, if one is set."},
    "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
}
# For the routes that need the key.
SECURITY_REQUIREMENT: dict[str, Any] = {"security": [{name: []} for name in _SCHEMES]}


class Proposal(BaseModel):
    """One box."""

    box: Annotated[list[float], Field(min_length=4, max_length=4, description="x1, y1, x2, y2")]
    score: float
    iou: Annotated[float | None, Field(description="Predicted; null without a refiner.")]
    features: list[float] | None = None
    embedding: list[float] | None = None
    index: Annotated[int | None, Field(description="From /refine: the index in `boxes`.")] = None
    label: Annotated[
        int | str | None, Field(description="With `labels`, the class; from /refine, yours.")
    ] = None
    confidence: Annotated[float | None, Field(description="With `labels`: of the class.")] = None


class ProposalsReply(BaseModel):
    """Boxes in the pixels of the image as it is displayed."""

    width: int
    height: int
    proposals: list[Proposal]
    options: Annotated[dict[str, Any], Field(description="The options that were used.")]


class Info(BaseModel):
    """What this server runs."""

    version: str
    device: str
    refiners: Annotated[list[str], Field(description="Those that are loaded, the default first.")]
    embedding_refiners: Annotated[
        list[str], Field(description="Those that take examples and give `embeddings`.")
    ]
    models: Annotated[dict[str, str], Field(description="Each model's SHA-256.")]
    max_bytes: Annotated[int, Field(description="The largest image file that is accepted.")]


def declare_security(app: FastAPI) -> None:
    """Describe the API key, so that /docs has an input for it."""
    generate = app.openapi

    def generate_with_schemes() -> dict[str, Any]:
        document = generate()
        document["components"]["securitySchemes"] = _SCHEMES
        return document

    app.openapi = generate_with_schemes  # type: ignore[method-assign]


def describe_request(options: type[ImageOptions], service: Service) -> dict[str, Any]:
    """The OpenAPI parameters and body of a route, with the limits that ``service`` applies."""
    takes_boxes = options is RefineOptions
    arrays = BoxFields.model_json_schema()["properties"] if takes_boxes else {}
    required = ["image", *(["boxes"] if takes_boxes else [])]
    bodies = {
        "multipart/form-data": {"image": _FILE, **dict.fromkeys(arrays, _JSON_TEXT)},
        "application/json": {"image": _BASE_64, **arrays},
    }
    content: dict[str, Any] = {
        media_type: {"schema": {"type": "object", "properties": fields, "required": required}}
        for media_type, fields in bodies.items()
    }
    if not takes_boxes:
        content["application/octet-stream"] = {"schema": _FILE}
    properties = options.model_json_schema()["properties"]
    schemas = {name: _simplify_schema(schema) for name, schema in properties.items()}
    schemas |= {x: {"type": "string"} for x in EXAMPLE_OPTIONS if x in schemas}  # JSON text
    descriptions = {name: schema["description"] for name, schema in properties.items()}
    if options is not ImageOptions:
        _apply_server_limits(options, schemas, descriptions, service)
    parameters = [
        {"name": name, "in": "query", "description": descriptions[name], "schema": schema}
        for name, schema in schemas.items()
    ]
    size_limit = f"The image may have at most {service.settings.max_bytes:,} bytes and "
    size_limit += f"{service.settings.max_pixels:,} pixels."
    body = {"required": True, "description": size_limit, "content": content}
    return {"parameters": parameters, "requestBody": body, **SECURITY_REQUIREMENT}


def _apply_server_limits(
    options: type[ImageOptions],
    schemas: dict[str, dict[str, Any]],
    descriptions: dict[str, str],
    service: Service,
) -> None:
    """Narrow ``schemas`` in place to what a request with otherwise default options may set."""
    operations, limits = service.operations, service.operations.limits
    defaults = options()
    if isinstance(defaults, RefineOptions):
        is_proposal = isinstance(defaults, Options)
        refiners = [*operations.refiners, *([NO_REFINER] if is_proposal else [])]
        schemas["refiner"] = {"type": "string", "enum": refiners}
        refiner = operations.default_refiner if is_proposal else next(iter(refiners), NO_REFINER)
        defaults = RefineOptions(refiner=refiner)
        schemas["tile"]["anyOf"][0] |= {"minimum": 0, "maximum": MAX_TILE}
        descriptions["tile"] += (
            f" A tile has at least {MIN_TILE} pixels a side, and a request at most "
            f"{limits.max_tiles} tiles; large tiles and slow options count as several."
        )
    else:
        descriptions["max_side"] += f" With the forest, at most {limits.max_side_limit}."
    for name in schemas.keys() & {"max_side", "tile"}:
        side = schemas[name].get("anyOf", [schemas[name]])[0]
        side["maximum"] = min(side["maximum"], limits.get_side_limit(defaults))
    if options is Options and not operations.refiners:
        schemas["method"]["enum"] = [name for name in schemas["method"]["enum"] if name != "dense"]


def _simplify_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Drop the null alternative, which is the last one and which a query cannot express.

    Also drop the default: /docs would send it, and override the server's or the model's.
    """
    alternatives = schema.get("anyOf", [schema])
    if len(alternatives) > 2:
        return {"anyOf": alternatives[:-1]}
    return {key: value for key, value in alternatives[0].items() if key != "default"}
