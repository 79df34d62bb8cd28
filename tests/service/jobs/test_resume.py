from contextlib import closing

import pytest

from boxscout.jobs.checkpoint import Checkpoint
from boxscout.jobs.job import get_checkpoint_path
from tests.helpers import run_cli, write_file


@pytest.mark.parametrize(
    ("first_flags", "expected_tile"), [(["--tile=0"], None), ([], "auto-large")]
)
def test_a_resumed_job_keeps_its_tile_default(tmp_path, photo, first_flags, expected_tile):
    """Releases before `auto` stored the same options as `--tile=0` does."""
    write_file(tmp_path / "in/a.png", photo[:64, :64])
    write_file(tmp_path / "in/b.png", b"")
    command = ("propose", tmp_path / "in", "-o", tmp_path / "out.jsonl", "--threads=1")
    run_cli(*command, *first_flags, status=1)
    run_cli(*command, "--overwrite", status=1)
    with closing(Checkpoint(get_checkpoint_path(tmp_path / "out.jsonl"))) as checkpoint:
        assert checkpoint.metadata["options"]["tile"] == expected_tile
