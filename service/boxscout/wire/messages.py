"""Conversion between protobuf messages and boxscout's own types, for the server and the clients."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from boxscout.errors import ImageError, InvalidInputError, TooLargeError
from boxscout.pipeline import input_boxes
from boxscout.pipeline.images import Channels, ImageSource, Limits, load_image
from boxscout.pipeline.images.pixels import move_channels_last
from boxscout.pipeline.images.sources import is_array, read_encoded
from boxscout.pipeline.options import (
    EMBEDDING_SIZE,
    MAX_EXAMPLE_BYTES,
    MAX_TOP_K,
    NO_REFINER,
    EdgeOptions,
    Options,
    RefineOptions,
    ValidatedModel,
)
from boxscout.pipeline.results import COLUMNS, Label, Proposals
from boxscout.v1 import proposals_pb2 as pb
from boxscout_core.arrays import MAX_SIDE, Floats

# Protobuf cannot distinguish None from unset, so None is sent as an equivalent value.
_NONE_EQUIVALENTS = {"top_k": MAX_TOP_K, "max_side": MAX_SIDE, "tile": 0}
_VECTOR_OPTIONS = "example_boxes", "example_embeddings"
_TILE_CODES = {"auto": -1, "auto-large": -2}  # The field `tile` is an integer.
_TILE_NAMES = {code: name for name, code in _TILE_CODES.items()}


def make_propose_request(
    image: ImageSource,
    options: Mapping[str, Any],
    channels: Channels = "rgb",
    limits: Limits | None = None,
) -> pb.ProposeRequest:
    explicit_options = _encode_options(Options, options)
    return pb.ProposeRequest(
        options=explicit_options, **_encode_image(image, explicit_options, channels, limits)
    )


def make_refine_request(
    image: ImageSource,
    boxes: ArrayLike,
    scores: ArrayLike | None,
    labels: input_boxes.Labels | None,
    options: Mapping[str, Any],
    channels: Channels = "rgb",
) -> pb.RefineRequest:
    explicit_options = _encode_options(RefineOptions, options)
    boxes, scores, labels = input_boxes.validate_input_boxes(boxes, scores, labels)
    return pb.RefineRequest(
        options=explicit_options,
        boxes=_flatten_array(boxes),
        scores=_flatten_array(scores),
        labels=_encode_labels(labels),
        **_encode_image(image, explicit_options, channels),
    )


def make_edges_request(
    image: ImageSource, options: Mapping[str, Any], channels: Channels = "rgb"
) -> pb.ProposeRequest:
    explicit_options = _encode_options(EdgeOptions, options)
    image_field = _encode_image(image, explicit_options, channels)
    return pb.ProposeRequest(options=explicit_options, **image_field)


def decode_image(request: pb.ProposeRequest | pb.RefineRequest) -> ImageSource:
    if not request.HasField("pixels"):
        return request.image
    pixels = request.pixels
    width, height, grey, rgb = pixels.width, pixels.height, pixels.grey, pixels.rgb
    if grey and rgb:
        raise ImageError("pixels has both `rgb` and `grey`; set one")
    mode, samples, channel_count = ("grey", grey, 1) if grey else ("RGB", rgb, 3)
    if len(samples) != (size := channel_count * width * height):
        raise ImageError(f"{width} x {height} {mode} pixels take {size} bytes, not {len(samples)}")
    return np.frombuffer(samples, np.uint8).reshape(height, width, channel_count)


def encode_edge_maps(magnitude: Floats, angle: Floats) -> pb.EdgeMaps:
    height, width = magnitude.shape
    magnitudes, angles = (np.asarray(values, "<f4").tobytes() for values in (magnitude, angle))
    return pb.EdgeMaps(width=width, height=height, magnitudes=magnitudes, angles=angles)


def decode_edge_maps(reply: pb.EdgeMaps) -> tuple[Floats, Floats]:
    """Writable arrays of shape (height, width)."""
    magnitude, angle = (
        np.frombuffer(content, "<f4").astype(np.float32).reshape(reply.height, reply.width)
        for content in (reply.magnitudes, reply.angles)
    )
    return magnitude, angle


def decode_info(reply: pb.Info) -> dict[str, Any]:
    return {
        "version": reply.version,
        "device": reply.device,
        "refiners": list(reply.refiners),
        "embedding_refiners": list(reply.embedding_refiners),
        "models": dict(reply.models),
        "max_bytes": reply.max_bytes,
    }


def decode_options(message: pb.Options) -> dict[str, Any]:
    """The options that are set."""
    if (size := message.ByteSize()) > MAX_EXAMPLE_BYTES:
        raise TooLargeError(f"the options take {size:,} bytes, over {MAX_EXAMPLE_BYTES:,}")
    options = {field.name: value for field, value in message.ListFields()}
    for name in options.keys() & _VECTOR_OPTIONS:
        options[name] = [list(vector.values) for vector in options[name]]
    if message.example_labels:
        options["example_labels"] = _decode_labels(message.example_labels)
    return options | {"tile": _TILE_NAMES[message.tile]} if message.tile in _TILE_NAMES else options


def decode_boxes(
    request: pb.RefineRequest,
) -> tuple[Floats, list[float] | None, list[Label] | None]:
    """The boxes, scores and labels, as ``Proposer.refine`` takes them."""
    if len(request.boxes) % 4:
        raise InvalidInputError(f"boxes must hold 4 numbers a box, not {len(request.boxes)} in all")
    boxes = np.array(request.boxes, np.float32).reshape(-1, 4)
    return boxes, list(request.scores) or None, _decode_labels(request.labels) or None


def encode_result(result: Proposals) -> pb.Proposals:
    columns: dict[str, Any] = {
        name: _flatten_array(values) if COLUMNS[name].dtype else _encode_labels(values)
        for name, values in result.get_columns().items()
    }
    return pb.Proposals(
        width=result.width,
        height=result.height,
        feature_size=0 if result.features is None else result.features.shape[1],
        options=_make_options_message(result.options),
        timings=result.timings,
        **columns,
    )


def decode_result(reply: pb.Proposals) -> Proposals:
    applied_options = decode_options(reply.options)
    is_proposal = "method" in applied_options
    # Protobuf cannot distinguish an empty column from an absent one.
    absent = {
        "ious": applied_options["refiner"] == NO_REFINER,
        "labels": not (applied_options.get("labels") or reply.labels),
        "confidences": not applied_options.get("labels"),
        "indexes": is_proposal,
        "features": not reply.feature_size,
        "embeddings": not applied_options.get("embeddings"),
    }
    columns: dict[str, Any] = {
        name: np.array(getattr(reply, name), dtype)
        if dtype
        else _decode_labels(getattr(reply, name))
        for name, (_, dtype) in COLUMNS.items()
        if not absent.get(name)
    }
    widths = {"boxes": 4, "features": reply.feature_size, "embeddings": EMBEDDING_SIZE}
    for name, width in widths.items():
        if name in columns:
            columns[name] = columns[name].reshape(-1, width)
    options = (
        dict.fromkeys((Options if is_proposal else RefineOptions).model_fields) | applied_options
    )
    return Proposals(
        reply.width, reply.height, **columns, options=options, timings=dict(reply.timings)
    )


def _encode_options(model: type[ValidatedModel], options: Mapping[str, Any]) -> pb.Options:
    """Only the options that the caller set, so that the server's defaults apply to the rest."""
    if not options:
        return pb.Options()
    explicit_options = model.parse(options).model_dump(include=set(options))
    explicit_options |= {
        name: value
        for name, value in _NONE_EQUIVALENTS.items()
        if explicit_options.get(name, 0) is None
    }
    return _make_options_message(explicit_options)


def _make_options_message(options: Mapping[str, Any]) -> pb.Options:
    lists: dict[str, Any] = {
        name: [pb.Vector(values=row) for row in options.get(name) or ()] for name in _VECTOR_OPTIONS
    }
    lists["example_labels"] = _encode_labels(options.get("example_labels"))
    tile = {"tile": _TILE_CODES[options["tile"]]} if options.get("tile") in _TILE_CODES else {}
    return pb.Options(**{**options, **lists, **tile})


def _encode_image(
    image: ImageSource,
    explicit_options: pb.Options,
    channels: Channels,
    limits: Limits | None = None,
) -> dict[str, Any]:
    """A file is sent unchanged, and an image in memory as 8-bit grey or RGB pixels."""
    if not is_array(image):
        return {"image": read_encoded(image, limits)}
    exif = explicit_options.exif or not explicit_options.HasField("exif")
    loaded = load_image(image, exif=exif, channels=channels)
    field, pixels = ("grey", loaded.pixels[..., 0]) if _is_grey(image) else ("rgb", loaded.pixels)
    if limits:
        limits.check_bytes(pixels.nbytes)
    samples = {field: pixels.tobytes()}
    return {"pixels": pb.Pixels(width=loaded.width, height=loaded.height, **samples)}


def _is_grey(image: ImageSource) -> bool:
    if isinstance(image, Image.Image):
        return Image.getmodebase(image.mode) == "L"
    return bool(move_channels_last(image).shape[2] < 3)


def _flatten_array(values: np.ndarray[Any, Any] | None) -> list[Any]:
    return [] if values is None else values.ravel().tolist()


def _encode_labels(labels: Sequence[Label] | None) -> list[pb.Label]:
    return [
        pb.Label(number=value) if isinstance(value, int) else pb.Label(text=value)
        for value in labels or ()
    ]


def _decode_labels(messages: Iterable[pb.Label]) -> list[Label]:
    return [value.number if value.HasField("number") else value.text for value in messages]
