from collections import defaultdict

import numpy as np
import onnxruntime
import pytest

from boxscout import Proposer
from boxscout.pipeline.images import NETWORK_SIDES, get_working_size
from boxscout_models.errors import DeviceError
from boxscout_models.runtime.cuda import CudaSession, get_memory_limit
from boxscout_models.runtime.sessions import Graph, Runtime
from tests.models.runtime.graphs import PYRAMID, serialize_graph


@pytest.fixture
def pyramid(gpu):
    return Graph(CudaSession(serialize_graph(PYRAMID), onnxruntime.SessionOptions(), {}))


def test_warm_up_assigns_eight_shapes_to_each_session_and_covers_all_requests(gpu, pyramid):
    runtime, shapes_by_session = Runtime("cuda", 1), defaultdict(set)
    gpu.before_run = lambda session, feed: shapes_by_session[session].add(feed["pixels"].shape)
    runtime.warm_up([pyramid], NETWORK_SIDES)
    assert [len(shapes) for shapes in shapes_by_session.values()] == [8] * 4
    for size in np.random.default_rng(0).integers(1, 900, (64, 2)).tolist():
        runtime.extract_features(
            [pyramid], np.zeros((*get_working_size(size, 512, True), 3), np.uint8)
        )
    assert [len(shapes) for shapes in shapes_by_session.values()] == [8] * 4
    runtime.extract_features([pyramid], np.zeros((600, 700, 3), np.uint8))
    assert [len(shapes) for shapes in shapes_by_session.values()] == [8] * 4 + [1]


def test_cuda_boxes_equal_cpu_boxes_with_the_same_padding(gpu, photo):
    cuda_proposer = Proposer("cuda", 1)
    cpu_proposer = Proposer(threads=1, runtime=Runtime("cpu", 1, is_batched=True))
    options = {"max_side": 128, "labels": True, "features": True, "refine_steps": 1}
    actual, expected = (
        proposer.propose(photo, **options) for proposer in (cuda_proposer, cpu_proposer)
    )
    assert len(actual)
    assert list(actual.labels) == list(expected.labels)
    assert np.array_equal(actual.boxes, expected.boxes)
    assert np.array_equal(actual.features, expected.features)


def test_a_default_request_makes_at_most_six_copies_to_the_host(gpu, photo):
    proposer, copied = Proposer("cuda", 1), []
    gpu.transform_output = lambda array: copied.append(array.shape) or array
    proposer.propose(photo)
    assert 3 <= len(copied) <= 6


@pytest.mark.parametrize(
    "message",
    [
        "Available memory of 512 is smaller than requested bytes of 4096",
        "Failed to allocate memory for requested buffer of size 4096",
        "CUDA failure 2: out of memory",
        "CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED",
    ],
)
def test_gpu_out_of_memory_fails_only_its_request(gpu, pyramid, message):
    def allocate(session, feed):
        if feed["pixels"].shape[1] > 64:
            raise RuntimeError(message)

    runtime, gpu.before_run = Runtime("cuda", 1), allocate
    with pytest.raises(MemoryError, match="BOXSCOUT_CUDA_MEMORY_MIB"):
        runtime.extract_features([pyramid], np.ones((100, 100, 3), np.uint8))
    assert runtime.extract_features([pyramid], np.ones((50, 50, 3), np.uint8))["level"] == 1


def test_environment_variable_sets_the_memory_limit(monkeypatch):
    monkeypatch.setenv("BOXSCOUT_CUDA_MEMORY_MIB", "2048")
    assert get_memory_limit() == 2**31
    for invalid_value in ("2 GiB", "0"):
        monkeypatch.setenv("BOXSCOUT_CUDA_MEMORY_MIB", invalid_value)
        with pytest.raises(DeviceError, match="must be a number of MiB"):
            get_memory_limit()
