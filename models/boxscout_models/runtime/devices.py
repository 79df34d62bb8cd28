"""Choose between CUDA and the CPU. ONNX Runtime alone would fall back silently."""

import ctypes
import io
import logging
import sys
from contextlib import redirect_stdout

import numpy as np
import onnxruntime

from boxscout_models.errors import DeviceError
from boxscout_models.runtime.agreement import check_agreement
from boxscout_models.runtime.cuda import PROVIDER
from boxscout_models.runtime.sessions import Device, Runtime
from boxscout_models.store import SHIPPED, StoredModel

log = logging.getLogger(__name__)

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
# cuInit's status codes for the toolkit's stub driver, and for no visible device.
_NO_GPU_STATUSES = (34, 100)


class _NoGpuError(DeviceError):
    pass


def choose_device(requested: str) -> Device:
    """Resolve ``auto``, ``cpu`` or ``cuda`` to a device that works.

    ``auto`` takes CUDA only if it gives the CPU's results for a built-in image.
    """
    if requested not in ("auto", "cpu", "cuda"):
        raise ValueError(f"device must be auto, cpu or cuda, not {requested!r}")
    if requested == "cpu":
        return "cpu"
    try:
        _check_driver()
        _check_libraries()
        runtime = Runtime("cuda", 1)
        if requested == "auto":
            check_agreement(runtime)
        else:
            trunk = runtime.load_graph(StoredModel.open(SHIPPED / "network"), "trunk.onnx")
            runtime.extract_features([trunk], np.zeros((1, 1, 3), np.uint8))
    except Exception as error:  # ONNX Runtime's errors share no other base class.
        if requested == "cuda":
            raise DeviceError(f"CUDA does not work: {error}") from error
        if isinstance(error, _NoGpuError):
            log.info("using the CPU: %s", error)
        else:
            log.warning("using the CPU, since CUDA does not work on this GPU: %s", error)
        return "cpu"
    log.info("using CUDA")
    return "cuda"


def _check_driver() -> None:
    try:
        status = ctypes.CDLL(_DRIVER).cuInit(0)
    except OSError as error:
        raise _NoGpuError(f"there is no NVIDIA driver ({_DRIVER})") from error
    if status in _NO_GPU_STATUSES:
        raise _NoGpuError("the NVIDIA driver finds no GPU")
    if status:
        raise DeviceError(f"the NVIDIA driver does not start (CUDA error {status})")


def _check_libraries() -> None:
    if PROVIDER not in onnxruntime.get_available_providers():
        raise DeviceError("this build of ONNX Runtime lacks CUDA; install the `cuda` extra")
    # preload_dlls prints its errors, which would mix with the results in standard output.
    with redirect_stdout(io.StringIO()) as stdout:
        onnxruntime.preload_dlls()
    for line in stdout.getvalue().splitlines():
        if line.startswith("Failed to load lib"):
            raise DeviceError(f"CUDA's libraries are missing; install the `cuda` extra ({line})")
        log.info("%s", line)
