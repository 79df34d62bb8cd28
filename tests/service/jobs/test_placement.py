import pytest

from boxscout.errors import DeviceError
from boxscout.jobs.formats import FORMATS
from boxscout.jobs.placement import Placement
from boxscout.jobs.proposal_job import make_proposal_job
from boxscout.jobs.sources import Item, Source
from boxscout.pipeline.options import Options
from boxscout.settings import PipelineSettings


@pytest.mark.parametrize(
    ("device", "expected"), [("auto", (64, "cpu", 0)), ("cuda", (16, "cuda", 0.125))]
)
def test_a_worker_opens_cuda_only_with_a_fraction_of_a_gpu(device, expected):
    placement = Placement.from_resources({"CPU": 64, "GPU": 2}, PipelineSettings(device=device))
    assert (placement.worker_count, placement.settings.device, placement.gpu_fraction) == expected


def test_cuda_needs_a_gpu_in_the_cluster_but_not_on_the_driver():
    settings, source = PipelineSettings(device="cuda"), Source([Item(1, "a.jpg")])
    job = make_proposal_job(source, FORMATS["jsonl"], Options(), settings, ray_address="auto")
    assert job.metadata["device"] == "cuda"
    with pytest.raises(DeviceError, match="no node"):
        Placement.from_resources({"CPU": 64}, settings)
