"""The ``boxscout`` command. Each command imports its heavy parts when it runs."""

import logging
import sys
import warnings
from typing import Annotated

import typer

from boxscout import __version__
from boxscout.cli import evaluate, propose, serve, train
from boxscout.errors import BoxscoutError
from boxscout.terminal import EscapingFormatter, print_message

_EXTRAS = {
    **dict.fromkeys(("onnx", "timm", "torch", "transformers"), "train"),
    "matplotlib": "plot",
    "pyarrow": "parquet",
    "ray": "ray",
}

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(serve.serve)
app.command()(propose.propose)
app.command()(propose.edges)
app.command()(evaluate.evaluate)
app.add_typer(train.app, name="train")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(__version__)
        raise typer.Exit


@app.callback()
def _configure_output(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """A few tight, ranked boxes around the objects in an image, whatever their class."""
    # Pillow warns about oversized images, which boxscout then refuses with its own error.
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")
    handler = logging.StreamHandler()
    handler.setFormatter(EscapingFormatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("boxscout").setLevel(logging.INFO)


def main() -> None:
    """Run a command; report a user error as one line, with exit status 2."""
    try:
        app()
    except (BoxscoutError, OSError) as error:
        _report_error(str(error))
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        _report_error(
            f'this needs an extra: pip install ".[{_EXTRAS[error.name]}]" in the checkout'
        )


def _report_error(message: str) -> None:
    print_message(message)
    sys.exit(2)
