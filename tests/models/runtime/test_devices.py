import logging
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

from boxscout_models.errors import DeviceError
from boxscout_models.runtime.devices import choose_device


def get_warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize(("status", "reason"), [(None, "no NVIDIA driver"), (100, "finds no GPU")])
def test_without_a_gpu_auto_logs_no_warning_and_cuda_raises(gpu, caplog, status, reason):
    gpu.status = status
    assert choose_device("auto") == "cpu"
    assert not get_warnings(caplog)
    with pytest.raises(DeviceError, match=f"CUDA does not work: .*{reason}"):
        choose_device("cuda")


def fail_to_launch(session, feed):
    raise RuntimeError("no kernel image is available")


def fail_to_load():
    print("Failed to load libcudart.so.13: no such file")


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("status", 803, "CUDA error 803"),
        ("before_run", fail_to_launch, "no kernel image"),
        ("get_available_providers", list, "lacks CUDA"),
        ("preload_dlls", fail_to_load, "install the `cuda` extra"),
    ],
)
def test_an_unusable_gpu_gets_a_warning_with_the_reason(
    gpu, monkeypatch, caplog, capsys, name, value, reason
):
    monkeypatch.setattr(gpu if hasattr(gpu, name) else onnxruntime, name, value)
    assert choose_device("auto") == "cpu"
    (warning,) = get_warnings(caplog)
    assert reason in warning
    with pytest.raises(DeviceError, match=f"CUDA does not work: .*{reason}"):
        choose_device("cuda")
    assert not capsys.readouterr().out


def test_auto_selects_a_gpu_within_the_tolerance(gpu, caplog):
    gpu.transform_output = lambda array: array * np.float32(1.0001)
    assert choose_device("auto") == "cuda"
    assert not get_warnings(caplog)


@pytest.mark.parametrize(
    "fault",
    [
        np.zeros_like,
        lambda array: array * np.float32("nan"),
        # Only the heads, which run on three boxes.
        lambda array: array + 1 if 3 in array.shape[:2] else array,
    ],
)
def test_auto_rejects_a_gpu_that_disagrees_and_cuda_skips_the_check(gpu, caplog, fault):
    gpu.transform_output = fault
    assert choose_device("auto") == "cpu"
    (warning,) = get_warnings(caplog)
    assert "differs from the CPU's" in warning
    assert choose_device("cuda") == "cuda"


def test_an_unknown_device_is_refused():
    with pytest.raises(ValueError, match="auto, cpu or cuda"):
        choose_device("gpu")


def test_onnx_runtime_keeps_no_telemetry_identifier(tmp_path):
    code = "import boxscout, numpy; boxscout.Proposer('cpu', 1).edges(numpy.zeros((8, 8), 'u1'))"
    environment = {"HOME": str(tmp_path), "PYTHONPATH": ":".join(sys.path)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert not list(tmp_path.rglob("Microsoft"))
