"""Sessions on a GPU, which share one bounded pool of memory and keep their cuDNN plans."""

import os
import re
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import onnxruntime

from boxscout_models.errors import DeviceError

PROVIDER = "CUDAExecutionProvider"
# An exhaustive search would stall the first request of each shape; TF32 would move boxes.
_PROVIDER_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}
# ONNX Runtime keeps this many plans for each convolution of a session.
_SHAPES_PER_SESSION = 8
# Outputs that only other graphs read.
_FEATURE_MAP_PREFIXES = ("stride", "level", "context")

_MEMORY_VARIABLE, _DEFAULT_MEMORY_MIB = "BOXSCOUT_CUDA_MEMORY_MIB", 4096
# The error messages of ONNX Runtime's pool, of CUDA, and of cuBLAS and cuDNN.
_OOM_PATTERN = re.compile(
    "Available memory of|Failed to allocate memory|out of memory|ALLOC(ATION)?_FAILED"
)


class OutOfMemoryError(DeviceError, MemoryError):
    """A request does not fit in GPU memory. Later requests are not affected."""


class CudaSession:
    """Has the interface of an ``InferenceSession``, and leaves feature maps on the device.

    A whole-image graph gets a further session for every eight shapes, so no plan is built twice.
    """

    def __init__(
        self, graph: bytes, options: onnxruntime.SessionOptions, weights: Mapping[str, bytes]
    ) -> None:
        _register_shared_pool()
        options.add_session_config_entry("session.use_env_allocators", "1")
        # The options point into the weights, and do not keep them alive.
        self._graph, self._options, self._weights = graph, options, weights
        with translate_oom_errors():
            self.sessions = [self._open_session()]
        self.get_inputs = self.sessions[0].get_inputs
        self.get_outputs = self.sessions[0].get_outputs
        self._sessions_by_shape: dict[tuple[int, ...], onnxruntime.InferenceSession] = {}
        self._lock = threading.Lock()

    def run(self, names: Sequence[str], feed: Mapping[str, Any]) -> list[Any]:
        """Return the outputs ``names``: OrtValues for feature maps, and arrays for the rest."""
        with translate_oom_errors():
            # Graphs that read boxes have no convolutions, and no map outputs.
            if "boxes" in feed:
                return list(self.sessions[0].run(names, feed))
            return _run_with_binding(self._get_session(next(iter(feed.values()))), names, feed)

    def _get_session(self, value: Any) -> onnxruntime.InferenceSession:
        shape = value.shape if isinstance(value, np.ndarray) else tuple(value.shape())
        with self._lock:
            if shape not in self._sessions_by_shape:
                if len(self._sessions_by_shape) == _SHAPES_PER_SESSION * len(self.sessions):
                    self.sessions.append(self._open_session())
                self._sessions_by_shape[shape] = self.sessions[-1]
            return self._sessions_by_shape[shape]

    def _open_session(self) -> onnxruntime.InferenceSession:
        providers = [(PROVIDER, _PROVIDER_OPTIONS), "CPUExecutionProvider"]
        session = onnxruntime.InferenceSession(
            self._graph, self._options, providers, enable_fallback=False
        )
        if PROVIDER not in session.get_providers():
            raise DeviceError("ONNX Runtime could not start its CUDA provider")
        return session


def _run_with_binding(
    session: onnxruntime.InferenceSession, names: Sequence[str], feed: Mapping[str, Any]
) -> list[Any]:
    binding = session.io_binding()
    for name, value in feed.items():
        if isinstance(value, np.ndarray):
            binding.bind_cpu_input(name, value)
        else:
            binding.bind_ortvalue_input(name, value)
    device_flags = [name.startswith(_FEATURE_MAP_PREFIXES) for name in names]
    for name, is_on_device in zip(names, device_flags, strict=True):
        binding.bind_output(name, "cuda" if is_on_device else "cpu")
    session.run_with_iobinding(binding)
    outputs = zip(binding.get_outputs(), device_flags, strict=True)
    return [value if is_on_device else value.numpy() for value, is_on_device in outputs]


@contextmanager
def translate_oom_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no other base class.
        if not _OOM_PATTERN.search(str(error)):
            raise
        # The traceback's frames reference the run's allocations.
        traceback.clear_frames(error.__traceback__)
        raise OutOfMemoryError(
            f"the GPU ran out of memory; use a smaller max_side, or raise {_MEMORY_VARIABLE}"
        ) from error


def get_memory_limit() -> int:
    """Return the size limit, in bytes, of the GPU memory pool for weights and feature maps."""
    limit = os.environ.get(_MEMORY_VARIABLE) or str(_DEFAULT_MEMORY_MIB)
    if not limit.isdecimal() or not int(limit):
        raise DeviceError(f"{_MEMORY_VARIABLE} must be a number of MiB, not {limit!r}")
    return int(limit) << 20


@cache
def _register_shared_pool() -> None:
    """Without a shared pool, each session keeps its own peak allocation, with no limit."""
    memory = onnxruntime.OrtMemoryInfo(
        "Cuda", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    pool = onnxruntime.OrtArenaCfg({"max_mem": get_memory_limit()})
    onnxruntime.create_and_register_allocator_v2(PROVIDER, memory, {}, pool)
