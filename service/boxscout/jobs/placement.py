"""How many workers a job gets on a Ray cluster, and on which device."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from boxscout.errors import DeviceError
from boxscout.settings import PipelineSettings

_WORKERS_PER_GPU = 8


def get_ray_device(settings: PipelineSettings) -> str:
    """Resolve ``auto`` to ``cpu``: a worker must not use a GPU that Ray did not assign to it."""
    return "cuda" if settings.device == "cuda" else "cpu"


@dataclass(frozen=True)
class Placement:
    """Each worker has one CPU, these settings, and this fraction of a GPU."""

    worker_count: int
    settings: PipelineSettings
    gpu_fraction: float

    @classmethod
    def from_resources(cls, resources: Mapping[str, float], settings: PipelineSettings) -> Self:
        device = get_ray_device(settings)
        worker_count = settings.threads or max(1, int(resources.get("CPU", 1)))
        if device == "cuda":
            worker_count = min(worker_count, int(resources.get("GPU", 0) * _WORKERS_PER_GPU))
            if not worker_count:
                raise DeviceError("CUDA does not work: no node of the Ray cluster has a GPU")
        model_paths = [path.absolute() for path in settings.model]
        worker_settings = settings.model_copy(update={"device": device, "model": model_paths})
        return cls(worker_count, worker_settings, 1 / _WORKERS_PER_GPU if device == "cuda" else 0)
