"""The Open Inference Protocol over gRPC."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from boxscout.errors import InvalidInputError
from boxscout.server.core import inference
from boxscout.server.core.service import Call, Service
from boxscout.server.grpc import inference_pb2 as pb
from boxscout.server.grpc.calls import create_inline_method, create_queued_method

NAME = "inference.GRPCInferenceService"


def create_handlers(service: Service) -> dict[str, Any]:
    def get_model_readiness(request: pb.Model) -> pb.Health:
        try:
            inference.check_model(request.name, request.version)
        except inference.UnknownModelError:
            return pb.Health(healthy=False)
        return pb.Health(healthy=service.is_ready)

    def get_model_metadata(request: pb.Model) -> pb.ModelMetadata:
        inference.check_model(request.name, request.version)
        return pb.ModelMetadata(**inference.MODEL_METADATA)

    server_metadata = pb.ServerMetadata(**inference.SERVER_METADATA)
    handle_infer = partial(_handle_infer, service)
    return {
        "ServerLive": create_inline_method(pb.Nothing, lambda _: pb.Health(healthy=True)),
        "ServerReady": create_inline_method(
            pb.Nothing, lambda _: pb.Health(healthy=service.is_ready)
        ),
        "ModelReady": create_inline_method(pb.Model, get_model_readiness),
        "ServerMetadata": create_inline_method(pb.Nothing, lambda _: server_metadata, service),
        "ModelMetadata": create_inline_method(pb.Model, get_model_metadata, service),
        "ModelInfer": create_queued_method(service, "infer", pb.InferRequest, handle_infer),
    }


def _handle_infer(service: Service, call: Call, request: pb.InferRequest) -> pb.InferReply:
    call.set_request_id(request.id)
    inference.check_model(request.model_name, request.model_version)
    options = inference.extract_options(_decode_parameters(request.parameters))
    image = inference.extract_image(_decode_input(request))
    result = service.operations.find_proposals(image, options, call.is_cancelled)
    call.record_timings(result)
    outputs = inference.select_outputs(result, [output.name for output in request.outputs])
    return pb.InferReply(
        model_name=inference.MODEL,
        model_version=inference.MODEL_VERSION,
        id=request.id,
        outputs=[pb.Tensor(**output.description) for output in outputs],
        raw_outputs=[output.to_bytes() for output in outputs],
    )


def _decode_parameters(parameters: Mapping[str, pb.Parameter]) -> dict[str, Any]:
    return {
        name: next((value for _, value in parameter.ListFields()), None)
        for name, parameter in parameters.items()
    }


def _decode_input(request: pb.InferRequest) -> inference.Input:
    inference.check_input_names([tensor.name for tensor in request.inputs])
    tensor = request.inputs[0]
    inference.check_input_type(tensor.name, tensor.datatype, tensor.shape)
    values = tensor.contents.files if tensor.name == "image" else tensor.contents.uints
    if len(request.raw_inputs) > (0 if values else 1):
        raise InvalidInputError("raw_input_contents must hold one entry, and excludes `contents`")
    # MLServer's request codecs set content_type on the request, and its input codecs on the input.
    parameters = _decode_parameters(request.parameters) | _decode_parameters(tensor.parameters)
    raw = next(iter(request.raw_inputs), None)
    return inference.Input(tensor.name, tensor.shape, raw, values, parameters.get("content_type"))
