"""The pipeline as an Open Inference Protocol model: its metadata, inputs and outputs."""

import base64
import binascii
import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxscout import __version__
from boxscout.errors import InvalidInputError
from boxscout.pipeline.images import ImageSource
from boxscout.pipeline.results import Proposals

MODEL, MODEL_VERSION = "boxscout", "1"
PIXEL_RANGE_MESSAGE = "`pixels` must hold whole numbers from 0 to 255"
# The metadata lists required inputs only, so it omits `pixels`, the alternative to `image`.
_REQUIRED_INPUTS = {"image": ("BYTES", [1])}
_INPUTS = {**_REQUIRED_INPUTS, "pixels": ("UINT8", [-1, -1, 3])}
_OUTPUTS = {"boxes": ("FP32", [-1, 4]), "scores": ("FP32", [-1]), "ious": ("FP32", [-1])}
# Triton's and MLServer's clients send these automatically. None changes the boxes.
_IGNORED_PARAMETERS = {"binary_data_output", "content_type", "headers", "priority", "timeout"}
_LENGTH = struct.Struct("<I")

SERVER_METADATA: dict[str, Any] = {
    "name": "boxscout",
    "version": __version__,
    "extensions": ["binary_tensor_data"],
}
MODEL_METADATA: dict[str, Any] = {
    "name": MODEL,
    "versions": [MODEL_VERSION],
    "platform": "boxscout",
    **{
        key: [
            {"name": name, "datatype": datatype, "shape": shape}
            for name, (datatype, shape) in tensors.items()
        ]
        for key, tensors in (("inputs", _REQUIRED_INPUTS), ("outputs", _OUTPUTS))
    },
}


class UnknownModelError(InvalidInputError):
    """A request names a model, or a version of it, that is not served."""


class Input(NamedTuple):
    """A checked tensor, with its bytes in ``raw`` or else its elements in ``values``."""

    name: str
    shape: Sequence[int]
    raw: bytes | None
    values: Sequence[Any]
    content_type: str | None = None


class Output(NamedTuple):
    """A tensor of FP32 numbers, or of BYTES for text."""

    name: str
    values: NDArray[Any]

    @property
    def description(self) -> dict[str, Any]:
        datatype = "BYTES" if self.values.dtype == object else "FP32"
        return {"name": self.name, "datatype": datatype, "shape": self.values.shape}

    def to_bytes(self) -> bytes:
        if self.values.dtype != object:
            return self.values.astype("<f4", copy=False).tobytes()
        encoded = (str(value).encode() for value in self.values)
        return b"".join(_LENGTH.pack(len(element)) + element for element in encoded)


def check_model(name: str, version: str = "") -> None:
    if name != MODEL:
        raise UnknownModelError(f"there is no model {name!r}; the only model is {MODEL!r}")
    if version not in ("", MODEL_VERSION):
        raise UnknownModelError(
            f"there is no version {version!r}; the only version is {MODEL_VERSION!r}"
        )


def extract_options(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if name not in _IGNORED_PARAMETERS}


def check_input_names(names: Sequence[str]) -> None:
    if len(names) != 1 or names[0] not in _INPUTS:
        listed = ", ".join(map(repr, names[:5])) or "none"
        raise InvalidInputError(f"give one input, `image` or `pixels`; this request has {listed}")


def check_input_type(name: str, datatype: str, shape: Sequence[int]) -> None:
    expected_datatype, expected_shape = _INPUTS[name]
    shape = list(shape[:32])
    if name == "image":
        is_valid = shape in ([1], [1, 1])  # MLServer's codecs add a second dimension.
    else:
        is_valid = len(shape) == 3 and shape[2] == 3 and min(shape) > 0
    if datatype != expected_datatype or not is_valid:
        raise InvalidInputError(
            f"the input `{name}` must be {expected_datatype} of shape {expected_shape}, with a "
            f"positive size for each -1, not {datatype} of shape {shape}"
        )


def extract_image(tensor: Input) -> ImageSource:
    """The encoded file in ``image``, or the (height, width, 3) array in ``pixels``."""
    if tensor.name == "pixels":
        return _extract_pixels(tensor)
    if tensor.content_type != "base64":
        return _extract_file(tensor)
    try:
        return base64.b64decode(_extract_file(tensor), validate=True)
    except binascii.Error as error:
        raise InvalidInputError(f"`image` has content_type base64, but is not: {error}") from None


def select_outputs(result: Proposals, requested: Sequence[str]) -> list[Output]:
    """The requested outputs in their order, or all if none is named."""
    arrays = {
        "boxes": result.boxes,
        "scores": result.scores,
        "ious": np.empty(0, np.float32) if result.ious is None else result.ious,
        "labels": None if result.labels is None else np.array([*map(str, result.labels)], object),
        "confidences": result.confidences,
        "features": result.features,
        "embeddings": result.embeddings,
    }
    present = {name: array for name, array in arrays.items() if array is not None}
    if len(set(requested)) < len(requested):
        raise InvalidInputError("an output is requested twice")
    if unknown := [name for name in requested if name not in present]:
        raise InvalidInputError(
            f"there is no output {unknown[0]!r}; these parameters give {', '.join(present)}"
        )
    return [Output(name, present[name]) for name in requested or present]


def _extract_file(tensor: Input) -> bytes:
    if tensor.raw is None:
        if len(tensor.values) != 1:
            raise InvalidInputError(f"`image` must hold 1 element, not {len(tensor.values)}")
        return bytes(tensor.values[0])
    content = tensor.raw[_LENGTH.size :]
    if tensor.raw[: _LENGTH.size] != _LENGTH.pack(len(content)):
        raise InvalidInputError(
            "`image` must be one BYTES element: a 4-byte little-endian length, then the file"
        )
    return content


def _extract_pixels(tensor: Input) -> NDArray[np.uint8]:
    if tensor.raw is None:
        values: NDArray[Any] = np.asarray(tensor.values, np.uint32)
        if values.max(initial=0) > 255:
            raise InvalidInputError(PIXEL_RANGE_MESSAGE)
    else:
        values = np.frombuffer(tensor.raw, np.uint8)
    if values.size != math.prod(tensor.shape):
        raise InvalidInputError(
            f"`pixels` of shape {list(tensor.shape)} takes {math.prod(tensor.shape)} values, "
            f"not {values.size}"
        )
    return values.astype(np.uint8, copy=False).reshape(tensor.shape)
