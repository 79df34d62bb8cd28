"""Parse a request: a raw image, a multipart form or a JSON object, and the query string."""

import binascii
import io
import re
from collections.abc import Iterable
from typing import Annotated, Any, cast
from urllib.parse import parse_qsl

import orjson
from pydantic import FailFast, Field, StrictInt, StrictStr
from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from boxscout.errors import ImageError, InvalidInputError, TooLargeError
from boxscout.pipeline.input_boxes import MAX_BOXES
from boxscout.pipeline.options import ValidatedModel
from boxscout.server.core.operations import InputBoxes
from boxscout.server.rest.calls import Upload

_MAX_FIELDS = 64
# Parsed JSON takes up to 30 times the memory of its text, and each unknown member makes an error.
_MAX_JSON_MEMBERS, _MAX_JSON_VALUES = 10_000, 1_000_000
_BOM = b"\xef\xbb\xbf"
# No image format matches these prefixes, so Content-Type can be ignored.
_JSON_START, _FORM_START = re.compile(b"(%b)?\\s{0,64}{" % _BOM), re.compile(rb"\s{0,64}--")
_DATA_URI = re.compile("data:[^,]{0,200},")
_URL_SAFE_TO_STANDARD = bytes.maketrans(b"-_", b"+/")


class BoxFields(ValidatedModel):
    """Another detector's boxes."""

    boxes: Annotated[
        list[Annotated[list[float], FailFast()]],
        FailFast(),
        Field(
            description="x1, y1, x2, y2 for each box.", json_schema_extra={"maxItems": MAX_BOXES}
        ),
    ]
    scores: Annotated[list[float], FailFast()] | None = None
    labels: Annotated[list[StrictInt | StrictStr], FailFast()] | None = None


def parse_upload(upload: Upload) -> tuple[bytes, dict[str, Any]]:
    """The encoded image, and every other field of the body and the query."""
    image, fields = upload.body, list[tuple[str, Any]]()
    if _JSON_START.match(upload.body):
        content = parse_json(upload.body, "the body")
        if "image" not in content:
            raise ImageError("this is JSON with no field `image`, not an image")
        image, fields = decode_base64(content.pop("image")), list(content.items())
    elif _FORM_START.match(upload.body) and (form := _parse_form(upload)) is not None:
        if "image" not in form:
            raise InvalidInputError("the multipart form has no whole field named `image`")
        image = form.pop("image")
        # A browser sends a control that was left blank as an empty field.
        fields = [(name, value.decode(errors="replace")) for name, value in form.items() if value]
    return image, merge_query(fields, upload)


def merge_query(fields: Iterable[tuple[str, Any]], upload: Upload) -> dict[str, Any]:
    """The fields and the query's parameters together."""
    query = (
        parse_qsl(upload.query.decode("latin-1"), keep_blank_values=True) if upload.query else ()
    )
    merged: dict[str, Any] = {}
    for name, value in (*fields, *query):
        if name in merged and str(merged[name]).lower() != str(value).lower():
            raise InvalidInputError(f"{name}: this is given twice, with different values")
        merged.setdefault(name, value)
    return merged


def pop_boxes(fields: dict[str, Any]) -> InputBoxes:
    """Remove the boxes, scores and labels from ``fields``. In a form, each is JSON text."""
    values = {name: fields.pop(name) for name in BoxFields.model_fields if name in fields}
    box_fields = BoxFields.parse(
        {
            name: parse_json(value.encode(), name) if isinstance(value, str) else value
            for name, value in values.items()
        }
    )
    return box_fields.boxes, box_fields.scores, box_fields.labels


def check_member_count(text: bytes, subject: str) -> None:
    if text.count(b":") > _MAX_JSON_MEMBERS:
        raise TooLargeError(f"{subject} has more than {_MAX_JSON_MEMBERS:,} JSON object members")


def parse_json(text: bytes, subject: str) -> Any:
    check_member_count(text, subject)
    if text.count(b",") + text.count(b"[") > _MAX_JSON_VALUES:
        raise TooLargeError(f"{subject} has more than {_MAX_JSON_VALUES:,} JSON values")
    try:
        return orjson.loads(text.removeprefix(_BOM))
    except ValueError as error:
        raise InvalidInputError(f"{subject} is not valid JSON: {error}") from error


def decode_base64(text: object) -> bytes:
    """A file from base 64 in either alphabet, or from a ``data:`` URI."""
    message = "image: this must be the file's bytes in base 64 or a data: URI, not a URL or a path"
    if not isinstance(text, str):
        raise InvalidInputError(message)
    prefix = _DATA_URI.match(text)
    encoded = (
        text[prefix.end() if prefix else 0 :].encode().translate(_URL_SAFE_TO_STANDARD, b" \t\r\n")
    )
    try:
        return binascii.a2b_base64(encoded + b"=" * (-len(encoded) % 4), strict_mode=True)
    except binascii.Error as error:
        raise InvalidInputError(f"{message} ({error})") from error


def _parse_form(upload: Upload) -> dict[str, bytes] | None:
    media_type, parameters = parse_options_header(upload.headers.get("content-type"))
    if media_type.lower() != b"multipart/form-data":
        return None
    fields: dict[str, bytes] = {}

    def store_field(name: bytes | None, value: bytes | None) -> None:
        text = (name or b"").decode(errors="replace")
        if text in fields or len(fields) == _MAX_FIELDS:
            raise InvalidInputError(f"the form repeats the field {text!r}, or has too many fields")
        fields[text] = value or b""

    try:
        parser = FormParser(
            "multipart/form-data",
            lambda field: store_field(field.field_name, field.value),
            lambda file: store_field(
                file.field_name, cast(io.BytesIO, file.file_object).getvalue()
            ),
            boundary=parameters.get(b"boundary"),
            config={"MAX_MEMORY_FILE_SIZE": len(upload.body)},
        )
        parser.write(upload.body)
        parser.finalize()
    except FormParserError as error:
        raise InvalidInputError(f"the multipart form is malformed: {error}") from error
    # The parser would drop a truncated last field, and so lose an option.
    if b"--%b--" % parameters[b"boundary"] not in upload.body:
        raise InvalidInputError("the multipart form is cut off before its closing boundary")
    return fields
