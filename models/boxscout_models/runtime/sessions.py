"""Runs ONNX graphs: first on whole images, then on boxes in the resulting feature maps."""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import cv2
import numpy as np
import onnxruntime

from boxscout_core.arrays import Floats, Pixels
from boxscout_models.runtime.batching import BatchBarrier, Batcher
from boxscout_models.runtime.cuda import CudaSession
from boxscout_models.runtime.shapes import (
    Shape,
    get_padded_shape,
    list_batch_sizes,
    list_padded_shapes,
)
from boxscout_models.store import StoredModel

Device = Literal["cpu", "cuda"]
type _Session = onnxruntime.InferenceSession | CudaSession
type Values = Mapping[str, Any]  # arrays on the host, or OrtValues on the device

# The networks halve the image five times.
SIZE_MULTIPLE = 32
# Pooling's memory grows with the boxes of one call.
_MAX_CPU_BOXES = 512
# Larger limits for a GPU, where each call costs a copy to the host.
_MAX_IMAGE_BOXES, _MAX_BATCH_BOXES = 2048, 16_384
# Graphs need the same, nonzero, number of boxes for each image.
_PADDING_BOX = (0, 0, 8, 8)
# The seconds that an image's boxes wait for those of the rest of its batch.
_BARRIER_TIMEOUT = 0.01
# Many times the size of the heads' other outputs, and rarely needed.
_OPTIONAL_OUTPUT = "vector"
# The prefix of the largest maps, which are released as soon as the chain has run.
_TRUNK_MAPS = "stride"


def get_int8_file_name(graph: str) -> str:
    """Return the name of the int8 file that replaces ``graph`` on the CPU, if a model has it."""
    return graph.replace(".onnx", ".int8.onnx")


def get_weights_file_name(graph: str) -> str:
    """Return the name of the file of external weights that two graphs share."""
    return graph.replace(".onnx", ".weights")


class Graph:
    """One ONNX file. Any number of threads may run it at once."""

    def __init__(self, session: _Session, outputs: Sequence[str] = (), max_side: int = 0) -> None:
        self.session = session
        self.max_side = max_side  # its model's default, rounded up to SIZE_MULTIPLE
        self._inputs = [node.name for node in session.get_inputs()]
        # In formats 1 and 2, a graph pools the boxes of one image, selected by an index.
        self.takes_one_image = "image" in self._inputs
        default_outputs = [
            node.name for node in session.get_outputs() if node.name != _OPTIONAL_OUTPUT
        ]
        self._outputs = list(outputs) or default_outputs
        self._columns = {name: _parse_columns(name) for name in self._outputs if "," in name}

    def select_output(self, output: str) -> Graph:
        """Return this graph with only ``output``, such as ``vector``.

        Reuse the result: calls are batched only if they run the same object.
        """
        return Graph(self.session, [output])

    def run_inference(self, values: Values) -> dict[str, Any]:
        """Run the graph on the entries of ``values`` that it has as inputs."""
        outputs = self.session.run(self._outputs, {name: values[name] for name in self._inputs})
        results = dict(zip(self._outputs, outputs, strict=True))
        for name, columns in self._columns.items():
            packed = results.pop(name)
            for label, column in columns.items():
                results[label] = packed[..., column]
        return results


def _parse_columns(name: str) -> dict[str, int | slice]:
    """Parse a packed output's name, such as ``boxes:4,score``. Packing saves GPU copies."""
    columns: dict[str, int | slice] = {}
    start = 0
    for part in name.split(","):
        label, _, width = part.partition(":")
        end = start + int(width or 1)
        columns[label], start = slice(start, end) if width else start, end
    return columns


type _Rows = dict[str, Floats]  # arrays (boxes, ...) of one image
type _Barrier = BatchBarrier[Graph, tuple[int, _Rows], _Rows]


@dataclass(frozen=True)
class Features:
    """The outputs of the whole-image graphs for one image. Not thread-safe."""

    values: Values  # of the whole batch
    index: int
    width: int
    height: int
    barrier: _Barrier | None = None

    def __getitem__(self, name: str) -> Floats:
        """Return one output. A map that is on the device is copied to the host."""
        return np.asarray(np.asarray(self.values[name])[self.index])

    def run_box_graph(self, graph: Graph, boxes: Floats, **per_box: Floats) -> dict[str, Floats]:
        """Run a graph on ``boxes`` (boxes, 4), in pixels, and ``per_box`` (boxes, channels)."""
        rows = {"boxes": boxes, **per_box}
        chunk_size = _MAX_CPU_BOXES
        if self.barrier:
            chunk_size = min(_MAX_IMAGE_BOXES, _MAX_BATCH_BOXES // len(self.values["pixels"]))
        if not len(boxes):
            # cuDNN fails on an empty tensor.
            padding = {name: _make_padding_rows(name, array, 1) for name, array in rows.items()}
            return {name: array[:0] for name, array in self._run_chunk(graph, padding).items()}
        if len(boxes) <= chunk_size:
            return self._run_chunk(graph, rows)
        parts = [
            self._run_chunk(
                graph, {name: array[start : start + chunk_size] for name, array in rows.items()}
            )
            for start in range(0, len(boxes), chunk_size)
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _run_chunk(self, graph: Graph, rows: _Rows) -> _Rows:
        if graph.takes_one_image:
            return graph.run_inference({**self.values, **rows, "image": np.array([self.index])})
        if self.barrier and len(self.values["pixels"]) > 1:
            return self.barrier.run_item(self.index, graph, (self.index, rows))
        inputs = {name: np.asarray(array, np.float32)[None] for name, array in rows.items()}
        outputs = graph.run_inference({**self.values, **inputs})
        return {name: array[0] for name, array in outputs.items()}


def _run_box_batch(
    values: Values, graph: Graph, requests: Sequence[tuple[int, _Rows]]
) -> list[_Rows]:
    """Run ``graph`` once for several images of a batch; ``requests`` are (image index, rows)."""
    counts = {index: len(rows["boxes"]) for index, rows in requests}
    shape = len(values["pixels"]), max(counts.values())
    batch = {
        name: _make_padding_rows(name, array, *shape) for name, array in requests[0][1].items()
    }
    for index, rows in requests:
        for name, array in rows.items():
            batch[name][index, : len(array)] = array
    outputs = graph.run_inference({**values, **batch})
    # A copy, or one image's result would keep the whole batch's in memory.
    return [
        {name: array[index, :count].copy() for name, array in outputs.items()}
        for index, count in counts.items()
    ]


def _make_padding_rows(name: str, rows: Floats, *shape: int) -> Floats:
    return np.full((*shape, rows.shape[1]), _PADDING_BOX if name == "boxes" else 0, np.float32)


class Runtime:
    """Loads graphs on one device, and runs images through chains of them.

    On CUDA it pads images to a few shapes and combines them in batches. ``is_batched`` makes the
    CPU do the same, and so give CUDA's boxes.
    """

    def __init__(
        self,
        device: Device,
        thread_count: int,
        is_batched: bool = False,
        barrier_timeout: float = _BARRIER_TIMEOUT,
    ) -> None:
        self.device = device
        self._thread_count = thread_count
        self._barrier_timeout = barrier_timeout
        self._sessions: dict[str, _Session] = {}
        self.graphs: dict[tuple[str, int], Graph] = {}
        self.on_batch: Callable[[int], None] = lambda size: None
        self.batcher = Batcher(self._run_batch) if is_batched or device == "cuda" else None

    def load_graph(self, model: StoredModel, name: str) -> Graph:
        """Load the graph ``name``. Models with identical files share its session."""
        files = model.manifest.files
        weights = {
            file: model.read(file) for file in [get_weights_file_name(name)] if file in files
        }
        if self.device == "cpu" and get_int8_file_name(name) in files:
            name = get_int8_file_name(name)
        content = model.read(name)
        digest = "".join(files[file] for file in (name, *weights))
        if digest not in self._sessions:
            options = self.create_session_options(weights)
            self._sessions[digest] = (
                CudaSession(content, options, weights)
                if self.device == "cuda"
                else onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
            )
        tuning = model.manifest.tuning
        max_side = _round_up(tuning.max_side) if tuning else 0
        graph = Graph(self._sessions[digest], max_side=max_side)
        return self.graphs.setdefault((digest, max_side), graph)

    def create_session_options(self, weights: Mapping[str, bytes]) -> onnxruntime.SessionOptions:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._thread_count
        # Spinning threads would take cores from the Cython stages.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        for name, content in weights.items():
            options.add_external_initializers_from_files_in_memory(
                [name], [content], [len(content)]
            )
        # A pattern is kept for each input shape, and box counts are unbounded.
        options.enable_mem_pattern = False
        return options

    def extract_features(self, graphs: Sequence[Graph], pixels: Pixels) -> Features:
        """Run an image through ``graphs`` in order; one that is listed twice runs once."""
        height, width, _ = pixels.shape
        if not graphs:
            return Features({}, 0, width, height)
        if self.batcher:
            shape = get_padded_shape(height, width, max(graph.max_side for graph in graphs))
            key, padded = (tuple(graphs), shape), _pad_image(pixels, *shape)
            values, index, barrier = self.batcher.run_item(key, padded, list_batch_sizes(shape)[-1])
            features = Features(values, index, width, height, barrier)
            weakref.finalize(features, barrier.remove_member, index)
            return features
        self.on_batch(1)
        padded = _pad_image(pixels, _round_up(height), _round_up(width))
        return Features(_run_chain(graphs, padded[None]), 0, width, height)

    def warm_up(self, graphs: Sequence[Graph], longer_sides: Iterable[int]) -> None:
        """Build every cuDNN plan that images with these longer sides need. The CPU has none."""
        if self.device == "cuda":
            for shape in list_padded_shapes(longer_sides, max(graph.max_side for graph in graphs)):
                for size in reversed(list_batch_sizes(shape)):
                    _run_chain(graphs, np.zeros((size, *shape, 3), np.uint8))

    def _run_batch(
        self, key: tuple[tuple[Graph, ...], Shape], images: Sequence[Pixels]
    ) -> list[tuple[Values, int, _Barrier]]:
        graphs, shape = key
        self.on_batch(len(images))
        size = next(size for size in list_batch_sizes(shape) if size >= len(images))
        pixels = np.zeros((size, *shape, 3), np.uint8)
        np.stack(images, out=pixels[: len(images)])
        values = _run_chain(graphs, pixels)
        barrier = BatchBarrier(partial(_run_box_batch, values), len(images), self._barrier_timeout)
        return [(values, index, barrier) for index in range(len(images))]


def _round_up(length: int) -> int:
    return length + -length % SIZE_MULTIPLE


def _pad_image(pixels: Pixels, height: int, width: int) -> Pixels:
    bottom, right = height - pixels.shape[0], width - pixels.shape[1]
    return np.asarray(cv2.copyMakeBorder(pixels, 0, bottom, 0, right, cv2.BORDER_REPLICATE))


def _run_chain(graphs: Sequence[Graph], pixels: Pixels) -> Values:
    values = {"pixels": pixels, "extent": np.array(pixels.shape[2:0:-1], np.float32)}
    for graph in {graph.session: graph for graph in graphs}.values():
        values |= graph.run_inference(values)
    return {name: value for name, value in values.items() if not name.startswith(_TRUNK_MAPS)}
