import ctypes
from types import SimpleNamespace

import onnxruntime
import pytest

CUDA = "CUDAExecutionProvider"


def make_device_value(array):
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype)
    value.update_inplace(array)
    return value


def make_host_value(array):
    return SimpleNamespace(numpy=lambda: array)


@pytest.fixture
def gpu(monkeypatch):
    """A mock of the driver and the CUDA provider that computes on the CPU.

    A test may set the driver's `status`, and two hooks: `before_run` gets the session and its
    feed, and `transform_output` may change the arrays that go to the host.
    """
    gpu = SimpleNamespace(
        status=0, before_run=lambda *_: None, transform_output=lambda array: array
    )
    real_session, real_library = onnxruntime.InferenceSession, ctypes.CDLL

    class Binding:
        def __init__(self):
            self.feed, self.devices = {}, {}
            self.bind_cpu_input = self.bind_ortvalue_input = self.feed.__setitem__
            self.bind_output = self.devices.__setitem__

        def get_outputs(self):
            return self.outputs

    class Session(real_session):
        io_binding = Binding

        def get_providers(self):
            return [CUDA]

        def run(self, names, feed):
            gpu.before_run(self, feed)
            return [gpu.transform_output(array) for array in super().run(names, feed)]

        def run_with_iobinding(self, binding):
            gpu.before_run(self, binding.feed)
            outputs = super().run(list(binding.devices), binding.feed)
            binding.outputs = [
                make_device_value(array)
                if device == "cuda"
                else make_host_value(gpu.transform_output(array))
                for array, device in zip(outputs, binding.devices.values(), strict=True)
            ]

    def open_session(graph, options, providers, **settings):
        if providers[0][0] != CUDA:
            return real_session(graph, options, providers, **settings)
        return Session(graph, options, providers[1:], **settings)

    def load_library(name, *arguments, **settings):
        if "cuda" not in str(name):
            return real_library(name, *arguments, **settings)
        if gpu.status is None:
            raise OSError(name)
        return SimpleNamespace(cuInit=lambda flags: gpu.status)

    monkeypatch.setattr(ctypes, "CDLL", load_library)
    monkeypatch.setattr(onnxruntime, "InferenceSession", open_session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime, "create_and_register_allocator_v2", lambda *_: None)
    return gpu
