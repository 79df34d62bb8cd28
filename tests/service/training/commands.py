from typer.testing import CliRunner

from boxscout.cli import app


def run_train(*arguments, status=0):
    """In this process, which has PyTorch loaded already."""
    process = CliRunner().invoke(app, ["train", *map(str, arguments)], catch_exceptions=False)
    assert process.exit_code == status, process.output
    return process
