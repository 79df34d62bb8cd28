"""The Open Inference Protocol, through tritonclient and by hand."""

import base64
import json
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest

from boxscout import __version__
from boxscout.server.grpc import inference_pb2 as pb
from tests.helpers import encode_image

INFER = "/v2/models/boxscout/infer"


@pytest.fixture(scope="module")
def replies(authenticated_server, photo, tmp_path_factory):
    (path := tmp_path_factory.mktemp("triton") / "photo.png").write_bytes(encode_image(photo))
    caller = Path(__file__).with_name("triton_caller.py")
    addresses = [authenticated_server.url.removeprefix("http://"), authenticated_server.address]
    return json.loads(subprocess.check_output([sys.executable, caller, *addresses, path]))


@pytest.fixture(params=["http", "grpc"])
def results(request, replies):
    return replies[request.param]


def test_health_and_metadata(results):
    assert results["health"] == [True, True, True, True, False]
    assert results["server"]["version"] == __version__
    assert [entry["name"] for entry in results["model"]["inputs"]] == ["image"]
    assert [entry["name"] for entry in results["model"]["outputs"]] == ["boxes", "scores", "ious"]


def test_outputs_match_proposals_route(results, http, photo):
    rows = http.post("/proposals", content=encode_image(photo)).json()["proposals"]
    columns = {"boxes": "box", "scores": "score", "ious": "iou"}
    expected = {name: [row[key] for row in rows] for name, key in columns.items()}
    assert results["image"] == results["pixels"] == expected
    assert results["nothing"] == {"boxes": [], "scores": [], "ious": []}


def test_parameters_are_options(results, proposer, photo):
    expected = proposer.propose(photo, top_k=3, labels=True, nms_iou=0.5)
    assert results["options"] == {"labels": expected.labels, "boxes": expected.boxes.tolist()}


@pytest.mark.parametrize(
    ("case", "statuses", "cause"),
    [
        ("no key", {"401", "UNAUTHENTICATED"}, "API key"),
        ("no model", {"404", "NOT_FOUND"}, "'other'"),
        ("no option", {"400", "INVALID_ARGUMENT"}, "topk"),
        ("no output", {"400", "INVALID_ARGUMENT"}, "'masks'"),
        ("floats", {"400", "INVALID_ARGUMENT"}, "must be UINT8"),
    ],
)
def test_errors_reach_the_client(results, case, statuses, cause):
    status, message = results[case]
    assert status.removeprefix("StatusCode.") in statuses
    assert cause in message


def test_inference_uses_api_key_and_request_log(replies, authenticated_server, http):
    assert {
        http.get(authenticated_server.url + x).status_code for x in ("/v2", "/v2/models/boxscout")
    } == {401}
    logged = {
        (entry["message"], entry.get("request_id")) for entry in authenticated_server.read_log()
    }
    assert {("infer", f"triton-{protocol}") for protocol in replies} <= logged


def test_tensors_without_the_binary_extension(proposer, server, http, photo_jpeg):
    expected = proposer.propose(photo_jpeg).boxes.ravel()
    image = {"name": "image", "datatype": "BYTES", "shape": [1]}
    body = {"inputs": [image | {"data": [base64.b64encode(photo_jpeg).decode()]}]}
    assert http.post(INFER, json=body).json()["outputs"][0]["data"] == expected.tolist()

    tensor = pb.Tensor(**image, contents=pb.Contents(files=[photo_jpeg]))
    with grpc.insecure_channel(server.address) as channel:
        infer = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        reply = infer(pb.InferRequest(model_name="boxscout", inputs=[tensor]).SerializeToString())
    assert np.array_equal(
        np.frombuffer(pb.InferReply.FromString(reply).raw_outputs[0], "<f4"), expected
    )


@pytest.mark.parametrize(
    ("changes", "binary", "cause"),
    [
        ({"name": "input"}, b"", "`image` or `pixels`"),
        ({"shape": [3, 1, 1]}, b"", "shape [-1, -1, 3]"),
        ({"shape": [-1, -1, 3]}, b"", "shape [-1, -1, 3]"),
        ({"shape": "tall"}, b"", "inputs[0].shape"),
        ({"data": [1, 2]}, b"", "3 values, not 2"),
        ({"data": [1, 2, 256]}, b"", "0 to 255"),
        ({"data": [0.1, 0.2, 0.3]}, b"", "whole numbers"),
        ({"data": [[1], [2, 3]]}, b"", "whole numbers"),
        ({"parameters": {"binary_data_size": 3}}, b"1234", "is 3, but 4 bytes"),
        ({"parameters": {"binary_data_size": 4}}, b"1234", "3 values, not 4"),
        ({"data": [1, 2, 3]}, b"123", "3 bytes follow"),
        ({"data": [1, 2, 3], "parameters": {"binary_data_size": 3}}, b"123", "both"),
        ({"data": [1, 2, 3], "shape": [-1, -1, 3]}, b"", "positive size"),
        ({"data": [[[1], [2], [3]]]}, b"", "nested as [1, 1, 3]"),
        (
            {
                "name": "image",
                "datatype": "BYTES",
                "shape": [1],
                "parameters": {"binary_data_size": 6},
            },
            b"GIF89a",
            "4-byte",
        ),
    ],
)
def test_invalid_tensor_error_names_the_cause(http, changes, binary, cause):
    tensor = {"name": "pixels", "datatype": "UINT8", "shape": [1, 1, 3]} | changes
    head = json.dumps({"inputs": [tensor]}).encode()
    headers = {"inference-header-content-length": str(len(head))}
    reply = http.post(INFER, content=head + binary, headers=headers)
    assert reply.status_code == 400
    assert cause in reply.json()["error"]


def test_nested_pixels_match_flat_pixels(http, photo):
    def infer(data):
        tensor = {"name": "pixels", "datatype": "UINT8", "shape": [40, 60, 3], "data": data}
        return http.post(INFER, json={"inputs": [tensor]}).json()["outputs"]

    pixels = photo[::5, ::5]
    assert infer(pixels.tolist()) == infer(pixels.ravel().tolist())


def test_mlserver_base64_codec(proposer, server, http, photo_jpeg):
    expected, encoded = proposer.propose(photo_jpeg).boxes, base64.b64encode(photo_jpeg)
    image = {"name": "image", "datatype": "BYTES", "shape": [1, 1]}
    tensor = image | {"parameters": {"content_type": "base64"}, "data": [encoded.decode()]}
    outputs = http.post(INFER, json={"inputs": [tensor]}).json()["outputs"]
    assert outputs[0]["data"] == expected.ravel().tolist()

    parameters = {"content_type": pb.Parameter(text="base64")}
    tensor = pb.Tensor(**image, parameters=parameters, contents=pb.Contents(files=[encoded]))
    with grpc.insecure_channel(server.address) as channel:
        infer = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        reply = infer(pb.InferRequest(model_name="boxscout", inputs=[tensor]).SerializeToString())
    assert pb.InferReply.FromString(reply).raw_outputs[0] == expected.tobytes()
