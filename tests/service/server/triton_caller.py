"""Calls a server with NVIDIA's tritonclient, and prints what it got as JSON.

It is a program of its own because tritonclient's HTTP side brings gevent into a process.
"""

import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import Image
from tritonclient.utils import InferenceServerException

# Both sets of generated messages must fit into one process.
import_module("boxscout.server.grpc.inference_pb2")

KEY = {"authorization": "Bearer sesame"}


def call_endpoints(protocol, address, path):
    triton = import_module(f"tritonclient.{protocol}")
    client = triton.InferenceServerClient(address)
    as_json = {"as_json": True} if protocol == "grpc" else {}

    def make_tensor(name, datatype, array, **settings):
        return triton.InferInput(name, array.shape, datatype).set_data_from_numpy(array, **settings)

    def infer(input_tensor, names=("boxes", "scores", "ious"), model="boxscout", **settings):
        try:
            result = client.infer(model, [input_tensor], **{"headers": dict(KEY), **settings})
        except InferenceServerException as error:
            return [error.status(), error.message()]
        return {name: np.asarray(result.as_numpy(name)).tolist() for name in names}

    image = make_tensor("image", "BYTES", np.array([path.read_bytes()], object))
    array = np.asarray(Image.open(path))
    text = {"binary_data": False} if protocol == "http" else {}
    compression = "request_compression_algorithm" if protocol == "http" else "compression_algorithm"
    return {
        "health": [
            client.is_server_live(),
            client.is_server_ready(),
            client.is_model_ready("boxscout"),
            client.is_model_ready("boxscout", "1"),
            client.is_model_ready("other"),
        ],
        "server": client.get_server_metadata(headers=KEY, **as_json),
        "model": client.get_model_metadata("boxscout", headers=KEY, **as_json),
        "image": infer(image, request_id=f"triton-{protocol}", timeout=10**8),
        "pixels": infer(
            make_tensor("pixels", "UINT8", array), model_version="1", **{compression: "gzip"}
        ),
        "options": infer(
            make_tensor("pixels", "UINT8", array, **text),
            ["labels", "boxes"],
            outputs=[
                triton.InferRequestedOutput("labels"),
                triton.InferRequestedOutput("boxes", **text),
            ],
            parameters={"top_k": 3, "labels": True, "nms_iou": 0.5, "refiner": "fast"},
        ),
        "nothing": infer(image, parameters={"min_size": 10**6}),
        "no key": infer(image, headers={}),
        "no model": infer(image, model="other"),
        "no option": infer(image, parameters={"topk": 3}),
        "no output": infer(image, outputs=[triton.InferRequestedOutput("masks")]),
        "floats": infer(make_tensor("pixels", "FP32", array.astype(np.float32))),
    }


if __name__ == "__main__":
    http, grpc, path = sys.argv[1:]
    addresses = {"http": http, "grpc": grpc}
    print(
        json.dumps(
            {x: call_endpoints(x, address, Path(path)) for x, address in addresses.items()},
            default=bytes.decode,
        )
    )
