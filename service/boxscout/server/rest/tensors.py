"""Parse an Open Inference request over HTTP, in memory proportional to the size of its body."""

import codecs
import math
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Raw, Struct

from boxscout.errors import InvalidInputError
from boxscout.server.core import inference
from boxscout.server.rest.bodies import check_member_count, decode_base64, parse_json
from boxscout.server.rest.calls import Upload

JSON_LENGTH_HEADER = "inference-header-content-length"
_WHITESPACE = b" \t\r\n"
_UINT8_LIST = msgspec.json.Decoder(list[Annotated[int, Meta(ge=0, le=255)]])


class _InputParameters(Struct):
    binary_data_size: int | None = None
    content_type: str | None = None


class _Input(Struct):
    name: str
    datatype: str
    shape: Annotated[list[int], Meta(max_length=32)]
    data: Raw = Raw(b"[]")  # Decoded once the datatype and shape have been checked.
    parameters: _InputParameters | None = None


class _Output(Struct):
    name: str
    parameters: Raw = Raw(b"null")


class _Body(Struct):
    inputs: list[_Input]
    id: str | None = None
    parameters: Raw = Raw(b"null")
    outputs: list[_Output] | None = None


class InferRequest(NamedTuple):
    id: str
    parameters: dict[str, Any]
    input: inference.Input
    outputs: list[tuple[str, dict[str, Any]]]  # the name and parameters of each


def parse_infer_request(upload: Upload) -> InferRequest:
    """The body is JSON, followed by binary data if a header gives the length of the JSON."""
    length = upload.headers.get(JSON_LENGTH_HEADER, str(len(upload.body)))
    if not length.isdecimal() or len(length) > 10 or int(length) > len(upload.body):
        raise InvalidInputError("Inference-Header-Content-Length is not a length within the body")
    text, binary = upload.body[: int(length)], upload.body[int(length) :]
    check_member_count(text, "the body")
    try:
        body = msgspec.json.decode(text.removeprefix(codecs.BOM_UTF8), type=_Body)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"the body is not a valid inference request: {error}") from None
    inference.check_input_names([tensor.name for tensor in body.inputs])
    outputs = [(output.name, _parse_parameters(output.parameters)) for output in body.outputs or ()]
    tensor = _decode_input(body.inputs[0], binary)
    return InferRequest(body.id or "", _parse_parameters(body.parameters), tensor, outputs)


def _parse_parameters(text: Raw) -> dict[str, Any]:
    parameters = parse_json(bytes(text), "parameters")
    if not isinstance(parameters, dict | None):
        raise InvalidInputError("parameters: must be a JSON object")
    return parameters or {}


def _decode_input(tensor: _Input, binary: bytes) -> inference.Input:
    inference.check_input_type(tensor.name, tensor.datatype, tensor.shape)
    parameters, text = tensor.parameters or _InputParameters(), bytes(tensor.data)
    if parameters.binary_data_size is not None or binary:
        if parameters.binary_data_size != len(binary):
            raise InvalidInputError(
                f"binary_data_size is {parameters.binary_data_size}, "
                f"but {len(binary)} bytes follow the JSON"
            )
        if text.translate(None, _WHITESPACE) not in (b"[]", b"null"):
            raise InvalidInputError(f"`{tensor.name}` has both `data` and binary_data_size")
        return inference.Input(tensor.name, tensor.shape, binary, (), parameters.content_type)
    if tensor.name == "pixels":
        return inference.Input(tensor.name, tensor.shape, None, _parse_pixels(text, tensor.shape))
    match parse_json(text, "data"):
        case [[element]] | [element]:
            return inference.Input(tensor.name, tensor.shape, None, [decode_base64(element)])
    raise InvalidInputError("`image` must hold 1 element in `data`")


def _parse_pixels(text: bytes, shape: list[int]) -> list[int]:
    """Flatten the JSON text first: nested lists would take 20 times its size in memory."""
    error = InvalidInputError(f"{inference.PIXEL_RANGE_MESSAGE}, flat or nested as {shape}")
    try:
        values = _UINT8_LIST.decode(b"[%b]" % text.translate(None, b"[]"))
    except ValueError:
        raise error from None
    if text.count(b"[") > 1:
        if len(values) != math.prod(shape):
            raise error
        expected_punctuation = b""
        for size in reversed(shape):
            expected_punctuation = b"[%b]" % ((expected_punctuation + b",") * size)[:-1]
        if text.translate(None, b"-0123456789" + _WHITESPACE) != expected_punctuation:
            raise error
    return values
