"""An invalid request is rejected in memory proportional to its size."""

import json
import tracemalloc

import pytest

from boxscout import InvalidInputError, TooLargeError
from boxscout.server.grpc import inference_pb2 as pb
from boxscout.server.grpc.parsing import parse_message
from boxscout.server.rest.bodies import parse_upload, pop_boxes
from boxscout.server.rest.calls import Upload
from boxscout.server.rest.tensors import parse_infer_request

COUNT = 50_000
PIXELS = {"name": "pixels", "datatype": "UINT8", "shape": [1, 1, 3]}


def parse_refine_request(upload):
    pop_boxes(parse_upload(upload)[1])


@pytest.mark.parametrize(
    ("parse", "content"),
    [
        (parse_infer_request, {"inputs": [{}] * COUNT}),
        (parse_infer_request, {"inputs": [PIXELS | {"data": ["a" * 5000] + [0] * COUNT}]}),
        (parse_infer_request, {"inputs": [PIXELS | {"data": [[]] * COUNT}]}),
        (parse_infer_request, {"inputs": [PIXELS | {"shape": ["a"] * COUNT}]}),
        (parse_infer_request, {"inputs": [PIXELS], "parameters": dict.fromkeys(range(COUNT))}),
        (parse_refine_request, {"image": "", "boxes": [0] * COUNT}),
        (parse_refine_request, {"image": "", "boxes": [["a"] * COUNT]}),
        (parse_refine_request, {"image": "", "boxes": [], "labels": [None] * COUNT}),
        (parse_refine_request, {"image": "", "boxes": [[]] * 12 * COUNT}),
    ],
)
def test_invalid_json_elements_take_bounded_memory(parse, content):
    body = json.dumps(content).encode()
    tracemalloc.start()
    try:
        with pytest.raises(InvalidInputError):
            parse(Upload({}, b"", body, service=None))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 25 * len(body)


def test_protobuf_field_count_is_limited_but_payload_size_is_not():
    tensor = pb.Tensor(shape=[1], contents=pb.Contents(files=[bytes(2**21)]))
    request = pb.InferRequest(inputs=[tensor], parameters={"x": pb.Parameter(number=0.5)})
    message = request.SerializeToString()
    assert parse_message(pb.InferRequest, message) == request
    with pytest.raises(InvalidInputError, match="not a valid InferRequest"):
        parse_message(pb.InferRequest, message[:-5])
    request.inputs[0].contents.files.extend([b""] * 100_000)
    with pytest.raises(TooLargeError, match="100,000 fields"):
        parse_message(pb.InferRequest, request.SerializeToString())
