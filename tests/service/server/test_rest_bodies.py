"""Each way to send an image and its options over HTTP."""

import base64
import gzip
import io
import json
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from boxscout.server.rest.bodies import decode_base64
from tests.helpers import encode_image

BOXES = [[70, 0, 225, 170], [72, 2, 225, 170]]


@pytest.mark.parametrize(
    ("operation", "arrays", "options"),
    [
        ("propose", {}, {"top_k": 3, "labels": True, "min_score": 0.01}),
        ("refine", {"boxes": BOXES, "labels": ["cup", "cup"]}, {"nms_iou": 0.5, "features": True}),
    ],
)
def test_options_apply_from_form_and_json(proposer, http, photo_jpeg, operation, arrays, options):
    expected = getattr(proposer, operation)(photo_jpeg, **arrays, **options).to_dict()
    path = "/proposals" if operation == "propose" else "/refine"
    form = {name: json.dumps(value) for name, value in (arrays | options).items()} | {"exif": ""}
    body = {"image": base64.b64encode(photo_jpeg).decode(), **arrays}
    assert http.post(path, files={"image": photo_jpeg}, data=form).json() == expected
    assert http.post(path, json=body | options).json() == expected
    assert http.post(path, params=options, json=body | options).json() == expected
    with_bom = json.dumps(body, indent=1).encode("utf-8-sig")
    assert http.post(path, params=options, content=with_bom).json() == expected


@given(st.binary(max_size=200))
def test_base64_variants_decode(content):
    plain = base64.b64encode(content).decode()
    for text in (
        plain,
        base64.encodebytes(content).decode(),
        base64.urlsafe_b64encode(content).decode().rstrip("="),
        f"data:image/jpeg;base64,{plain}",
    ):
        assert decode_base64(text) == content


def test_compressed_body_is_decoded(proposer, http, photo_jpeg):
    expected = proposer.propose(photo_jpeg).to_dict()
    for encoding, compress in (("gzip", gzip.compress), ("deflate", zlib.compress)):
        headers = {"content-encoding": encoding}
        reply = http.post("/proposals", content=compress(photo_jpeg), headers=headers)
        assert reply.json() == expected


TRUNCATED_FORM = (
    b'--b\r\nContent-Disposition: form-data; name="image"\r\n\r\nx\r\n'
    b'--b\r\nContent-Disposition: form-data; name="top_k"\r\n\r\n3'
)


@pytest.mark.parametrize(
    ("parts", "status", "cause"),
    [
        ({"files": {"image": b"x"}, "data": {"topk": "3"}}, 422, "topk"),
        ({"json": {"image": "", "top_k": 3}, "params": {"top_k": 4}}, 422, "top_k: this is given"),
        ({"params": [("seed", 1), ("seed", 2)]}, 422, "seed: this is given twice"),
        ({"json": {"image": "", "strategies": 1}}, 422, "strategies"),
        ({"json": {"image": "", "max_side": None}}, 422, "at most 1024"),
        ({"json": {"image": "", "refiner": ["fast"]}}, 422, "refiner"),
        ({"json": {"image": "https://example.org/a.jpg"}}, 422, "not a URL"),
        ({"json": {"error": "Not found"}}, 400, "JSON with no field `image`"),
        ({"content": b"x", "headers": {"content-encoding": "br"}}, 422, "not 'br'"),
        ({"content": b"xyz", "headers": {"content-encoding": "gzip"}}, 422, "not valid gzip"),
        (
            {
                "content": TRUNCATED_FORM,
                "headers": {"content-type": "multipart/form-data; boundary=b"},
            },
            422,
            "cut off",
        ),
    ],
)
def test_invalid_body_error_names_the_cause(http, parts, status, cause):
    reply = http.post("/proposals", **parts)
    assert reply.status_code == status
    assert cause in reply.json()["detail"]


def test_size_limit_applies_to_decompressed_body(http, limited_server):
    body, headers = gzip.compress(bytes(10**6)), {"content-encoding": "gzip"}
    assert (
        http.post(f"{limited_server.url}/proposals", content=body, headers=headers).status_code
        == 413
    )


def test_preview_matches_decoded_image(http, photo):
    exif = Image.Exif()
    exif[274] = 6
    rotated = encode_image(np.rot90(photo), "WEBP", exif=exif, lossless=True)
    with Image.open(io.BytesIO(http.post("/preview", content=rotated).content)) as preview:
        assert np.abs(np.asarray(preview, int) - photo).mean() < 5
