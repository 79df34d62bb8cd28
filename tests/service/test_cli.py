from pathlib import Path

import pytest

from boxscout.cli.reference import generate_reference
from tests.helpers import run_cli


def test_the_reference_page_is_current():
    page = (Path(__file__).parents[2] / "docs/cli.md").read_text()
    assert page == generate_reference(), "run: python -m boxscout.cli.reference > docs/cli.md"


@pytest.mark.parametrize("command", [[], ["serve"], ["train", "refiner"]])
def test_short_help_flag_prints_help(command):
    assert "Usage" in run_cli(*command, "-h").stdout


def test_common_options_come_first_in_the_help():
    text = run_cli("propose", "-h").stdout
    offsets = [text.index(f"--{name} ") for name in ("output", "top-k", "tile", "ray", "alpha")]
    assert offsets == sorted(offsets)
