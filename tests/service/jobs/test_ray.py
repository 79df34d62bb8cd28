"""Jobs on a real Ray cluster, in a network namespace that has only loopback. Needs root."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.helpers import encode_image, run_cli, write_file
from tests.releases import REPOSITORY

pytestmark = pytest.mark.skipif(
    not os.environ.get("CI") and (not importlib.util.find_spec("ray") or os.geteuid() != 0),
    reason="needs the ray extra and root",
)

# With "lose-node", a second node is killed once the checkpoint shows progress.
CLUSTER_SCRIPT = """
import subprocess, sys
from pathlib import Path
from unittest import mock
from ray.cluster_utils import Cluster
from tests.helpers import make_command
from benchmarks.server import wait_until

directory, output, scenario = sys.argv[1:]
# Ray's API server queries cloud metadata services even with usage statistics off.
with mock.patch("ray._private.node.Node.start_api_server"):
    cluster = Cluster(True, head_node_args={"num_cpus": 1, "include_dashboard": False})
try:
    second_node = cluster.add_node(num_cpus=1) if scenario == "lose-node" else None
    job = subprocess.Popen(
        make_command("propose", directory, "-o", output, "--ray", cluster.address)
    )
    if second_node:
        log = Path(output + ".checkpoint-wal")
        has_progress = lambda: log.exists() and log.stat().st_size > 600_000
        wait_until(lambda: job.poll() is not None or has_progress(), 300)
        assert job.poll() is None
        cluster.remove_node(second_node, allow_graceful=False)
    assert job.wait(300) == 1
finally:
    cluster.shutdown()
"""


@pytest.mark.parametrize(
    ("scenario", "image_count"),
    [("one-node", 3), pytest.param("lose-node", 160, marks=pytest.mark.slow)],
)
def test_ray_job_writes_the_same_file_as_a_local_job(tmp_path, photo, scenario, image_count):
    directory, output = tmp_path / "in", tmp_path / "ray.jsonl"
    for index in range(image_count):
        write_file(directory / f"{index}.jpg", encode_image(np.roll(photo, index, 1), "JPEG"))
    write_file(directory / "1.jpg", b"")
    in_namespace = ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"]
    subprocess.run(
        [*in_namespace, sys.executable, "-c", CLUSTER_SCRIPT, directory, output, scenario],
        cwd=REPOSITORY,
        env=os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"},
        check=True,
    )
    run_cli("propose", directory, "-o", tmp_path / "local.jsonl", status=1)
    assert output.read_bytes() == (tmp_path / "local.jsonl").read_bytes()
