"""Python, the CLI, REST and gRPC, on real sockets and real photographs."""

import asyncio
import base64
import io
import json

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from PIL import Image
from skimage import data

from boxscout import AsyncClient, ImageError, InvalidInputError, Options
from boxscout.server.grpc import inference_pb2
from boxscout.v1 import proposals_pb2 as pb
from boxscout.v1.proposals_pb2_grpc import ProposalServiceStub
from tests.helpers import encode_image, get_reply_boxes, make_flags, run_cli_process


@pytest.mark.parametrize(
    ("load_photo", "options"),
    [
        (data.astronaut, {"top_k": 10}),
        (data.chelsea, {"refiner": "accurate", "labels": True, "cascade": True}),
        (data.chelsea, {"refiner": "none", "edges": "forest", "preset": 50}),
        (data.coffee, {"method": "combined", "refine_steps": 1, "max_side": 400}),
        (
            data.rocket,
            {"method": "selective-search", "refiner": "none", "seed": 3, "segment_scale": 0.8},
        ),
        (data.chelsea, {"tile": "auto", "max_side": 128}),
        (data.chelsea, {"tile": 256, "tile_overlap": 0.25, "max_size": 120, "labels": True}),
        (data.coins, {"method": "dense", "distinct": True, "min_score": 0.01}),
    ],
)
def test_all_interfaces_return_identical_boxes(
    proposer, http, client, tmp_path, load_photo, options
):
    (path := tmp_path / "photo.jpg").write_bytes(encode_image(load_photo(), "JPEG"))
    expected = proposer.propose(path, **options).to_dict()
    assert len(expected["proposals"]) >= 3

    printed = json.loads(run_cli_process("propose", path, *make_flags(options)).stdout)
    assert {key: printed[key] for key in expected} == expected
    assert http.post("/proposals", params=options, content=path.read_bytes()).json() == expected
    assert client.propose(path, **options).to_dict() == expected


def test_the_proto_has_every_option():
    assert set(pb.Options.DESCRIPTOR.fields_by_name) == set(Options.model_fields)


def test_raw_body_ignores_content_type(proposer, http, photo_jpeg):
    expected = proposer.propose(photo_jpeg).boxes
    media_types = ["application/json", "application/x-www-form-urlencoded", "multipart/form-data"]
    replies = [
        http.post("/proposals", content=photo_jpeg, headers={"content-type": x})
        for x in media_types
    ]
    replies.append(http.post("/proposals", files={"image": ("a.png", photo_jpeg, "text/plain")}))
    replies.append(http.post("/proposals", files={"image": (None, photo_jpeg)}))
    replies.append(http.post("/proposals", content=iter([photo_jpeg[:99], photo_jpeg[99:]])))
    for reply in replies:
        assert np.array_equal(get_reply_boxes(reply.json()), expected)


def test_refine_matches_across_interfaces(proposer, http, client, photo_jpeg):
    arguments = {
        "boxes": [[70, 0, 225, 170], [5, 5, 40, 40]],
        "scores": [0.5, 1],
        "labels": ["cup", 3],
    }
    expected = proposer.refine(photo_jpeg, **arguments, features=True).to_dict()
    form = {name: json.dumps(value) for name, value in arguments.items()}
    as_json = {"image": base64.b64encode(photo_jpeg).decode(), **arguments}
    url = "/refine?features=true"
    assert http.post(url, files={"image": photo_jpeg}, data=form).json() == expected
    assert http.post(url, json=as_json).json() == expected
    assert client.refine(photo_jpeg, **arguments, features=True).to_dict() == expected


@pytest.mark.parametrize(
    ("size", "options"),
    [((1300, 90), {}), ((700, 90), {"edges": "forest"}), ((1300, 90), {"max_side": 400})],
)
def test_edge_maps_match_across_interfaces(proposer, http, photo, tmp_path, size, options):
    (path := tmp_path / "a.jpg").write_bytes(
        encode_image(Image.fromarray(photo).resize(size), "JPEG")
    )
    run_cli_process("edges", path, "-o", tmp_path / "edges.png", *make_flags(options))
    expected = (proposer.edges(path, **options)[0] * 255).round()
    assert expected.shape[1] == options.get("max_side", size[0])
    reply = http.post("/edges", params=options, content=path.read_bytes())
    for png in (tmp_path / "edges.png", io.BytesIO(reply.content)):
        with Image.open(png) as image:
            assert np.array_equal(image, expected)


def test_edge_map_over_limit_is_rejected_not_downscaled(http):
    reply = http.post("/edges?edges=forest", content=encode_image(Image.new("RGB", (1100, 8))))
    assert "max_side: this server allows at most 1024" in reply.json()["detail"]


@pytest.mark.parametrize(
    ("url", "request_parts", "status", "cause"),
    [
        ("/proposals", {}, 400, "empty"),
        ("/proposals", {"content": b"%PDF-1.4"}, 400, "PDF"),
        ("/proposals", {"files": {"file": b"x"}}, 422, "`image`"),
        ("/proposals?top_k=ten", {}, 422, "top_k"),
        ("/proposals?topk=10", {}, 422, "topk"),
        ("/proposals?image=a.jpg", {}, 422, "image"),
        ("/proposals?preset=fast", {}, 422, "preset"),
        ("/proposals?refiner=other", {}, 422, "other"),
        ("/proposals?max_side=4000", {}, 422, "at most 1024"),
        (
            "/edges?max_side=700&edges=forest&multiscale=1&sharpen=1",
            {},
            422,
            "640 with multiscale and",
        ),
        ("/proposals?max_side=700&alpha=0.9", {}, 422, "640 with alpha above 0.85"),
        ("/refine", {"content": b"{"}, 422, "JSON"),
        ("/refine", {"json": {"image": "", "boxes": [[5, 5, 1, 1]]}}, 422, "reversed"),
        ("/nothing", {}, 404, "Not Found"),
    ],
)
def test_bad_http_input_names_the_cause(http, photo_jpeg, url, request_parts, status, cause):
    reply = http.post(url, **request_parts)
    assert reply.status_code == reply.json()["status"] == status
    assert reply.headers["content-type"] == "application/problem+json"
    assert cause in reply.json()["detail"]
    assert http.post("/proposals", content=photo_jpeg).is_success


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "empty"),
        ({"image": b"<html>"}, "HTML"),
        ({"pixels": pb.Pixels(width=2, height=2, rgb=b"123")}, "12 bytes, not 3"),
        ({"pixels": pb.Pixels(width=0, height=2)}, "shape"),
        ({"options": pb.Options(method="magic")}, "method"),
    ],
)
def test_bad_grpc_input_names_the_cause(server, photo_jpeg, fields, cause):
    with grpc.insecure_channel(server.address) as channel:
        stub = ProposalServiceStub(channel)
        with pytest.raises(grpc.RpcError, match=cause) as raised:
            stub.Propose(pb.ProposeRequest(**fields))
        assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert len(stub.Propose(pb.ProposeRequest(image=photo_jpeg)).boxes) == 400


def test_messages_above_four_mebibytes_are_accepted(proposer, client, photo):
    large = np.asarray(Image.fromarray(photo).resize((1800, 1200)))
    assert np.array_equal(client.propose(large).boxes, proposer.propose(large).boxes)


def test_top_k_none_returns_all_boxes(proposer, client, photo):
    assert len(client.propose(photo, top_k=None)) == len(proposer.propose(photo, top_k=None)) > 100


def test_stream_preserves_order_and_continues_after_invalid_items(proposer, client, photo):
    items = [("a", photo), ("b", b"junk"), ("c", "missing.jpg")] * 4 + [("d", photo[::-1])]
    replies = list(client.propose_stream(items, top_k=3))
    assert [name for name, _ in replies] == [name for name, _ in items]
    assert np.array_equal(replies[-1][1].boxes, proposer.propose(photo[::-1], top_k=3).boxes)
    assert isinstance(replies[1][1], InvalidInputError)
    assert isinstance(replies[2][1], ImageError)
    assert "missing.jpg" in str(replies[2][1])


def test_input_iterator_exception_propagates(client, photo):
    def items():
        yield "a", photo
        raise KeyError("the camera")

    with pytest.raises(KeyError, match="the camera"):
        list(client.propose_stream(items()))


def test_async_client_matches_proposer(proposer, server, photo):
    async def items():
        for name in "ab":
            yield name, photo

    async def run_calls():
        async with AsyncClient(server.address) as client:
            with pytest.raises(InvalidInputError, match="empty"):
                await client.propose(b"")
            assert await client.info() == proposer.info()
            assert len(await client.refine(photo, [[0, 0, 50, 50]])) == 1
            return [await client.propose(photo)] + [
                x async for _, x in client.propose_stream(items())
            ]

    results = asyncio.run(run_calls())
    assert len(results) == 3
    for result in results:
        assert np.array_equal(result.boxes, proposer.propose(photo).boxes)


def test_health_reflection_and_info(proposer, server, http, client):
    assert http.get("/healthz").is_success
    assert http.get("/readyz").is_success
    assert http.get("/info").json() == client.info() == proposer.info()
    document = http.get("/openapi.json").json()
    requirements = document["paths"]["/refine"]["post"]["security"]
    assert [name for entry in requirements for name in entry] == [
        *document["components"]["securitySchemes"]
    ]
    with grpc.insecure_channel(server.address) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert reply.status == reply.SERVING
        services = ProtoReflectionDescriptorDatabase(channel).get_services()
        assert "boxscout.v1.ProposalService" in services


def test_request_appears_in_metrics_and_logs(server, http, photo_jpeg):
    reply = http.post("/proposals", content=photo_jpeg, headers={"x-request-id": "order-17"})
    assert reply.headers["x-request-id"] == "order-17"
    assert "refiner;dur=" in reply.headers["server-timing"]
    http.post("/proposals", content=b"<secret>")
    metrics = http.get("/metrics").text
    for expected in (
        '_count{stage="refiner"}',
        "queue_depth 0",
        'outcome="image"',
        "batch_size_sum",
    ):
        assert expected in metrics
    assert any(entry.get("request_id") == "order-17" for entry in server.read_log())
    assert "secret" not in server.log_file.read_text()


@pytest.mark.parametrize("path", ["/proposals", "/refine", "/edges"])
def test_openapi_size_limits_are_the_accepted_ones(http, limited_server, path):
    operation = http.get(f"{limited_server.url}/openapi.json").json()["paths"][path]["post"]
    schemas = {parameter["name"]: parameter["schema"] for parameter in operation["parameters"]}
    body = {"image": base64.b64encode(encode_image(Image.new("RGB", (32, 32)))).decode()}
    if path == "/refine":
        body["boxes"] = [[0, 0, 9, 9]]
    for name in schemas.keys() & {"max_side", "tile"}:
        for excess, status in ((0, 200), (1, 422)):
            query = {name: schemas[name].get("anyOf", [schemas[name]])[0]["maximum"] + excess}
            assert (
                http.post(limited_server.url + path, params=query, json=body).status_code == status
            )
    expected = {"/proposals": ["fast", "none"], "/refine": ["fast"], "/edges": None}[path]
    assert schemas.get("refiner", {}).get("enum") == expected


def test_long_grpc_error_keeps_its_status(server):
    infer_request = inference_pb2.InferRequest(model_name="\u732b" * 50_000)
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError) as raised:
        channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(
            infer_request.SerializeToString()
        )
    assert raised.value.code() == grpc.StatusCode.NOT_FOUND
