"""Generate docs/cli.md: ``python -m boxscout.cli.reference > docs/cli.md``."""

from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

import typer.main

from boxscout.cli import app

_INTRODUCTION = """\
# Command-line reference

`python -m boxscout.cli.reference > docs/cli.md` generates this page. Every command takes `-h` or
`--help`. A flag beats its environment variable. [Data sets](datasets.md) and
[Training](training.md) explain how to use the commands.
"""


def generate_reference() -> str:
    commands = _iterate_commands("boxscout", typer.main.get_command(app))
    return "\n".join([_INTRODUCTION, *(_format_command(*pair) for pair in commands)])


def _iterate_commands(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    if command.params:
        yield name, command
    for subcommand_name, subcommand in getattr(command, "commands", {}).items():
        yield from _iterate_commands(f"{name} {subcommand_name}", subcommand)


def _format_command(name: str, command: Any) -> str:
    header = ["| Parameter | Default | Variable | Description |", "| --- | --- | --- | --- |"]
    rows = [_format_parameter(parameter) for parameter in command.params]
    return "\n".join([f"## {name}", "", command.help, "", *header, *rows, ""])


def _format_parameter(parameter: Any) -> str:
    flags = ", ".join(f"`{flag}`" for flag in (*parameter.opts, *parameter.secondary_opts))
    if parameter.param_type_name == "argument":
        flags = flags.upper()
    default = parameter.show_default
    if not isinstance(default, str):
        default = "" if parameter.default in (None, "") else str(parameter.default)
    description = parameter.help or ""
    if get_origin(annotation := parameter.type_descriptor.annotation) is Literal:
        description += f" One of {', '.join(f'`{choice}`' for choice in get_args(annotation))}."
    variable = f"`{parameter.envvar}`" if parameter.envvar else ""
    cells = flags, "required" if parameter.required else default, variable, description.strip()
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


if __name__ == "__main__":
    print(generate_reference(), end="")
