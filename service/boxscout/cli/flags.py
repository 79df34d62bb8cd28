"""Turn the fields of option models into flags and ``BOXSCOUT_*`` variables."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args

import typer

from boxscout.pipeline.options import EXAMPLE_OPTIONS, ValidatedModel

# Listed in the first panel of --help, in this order.
_COMMON_OPTIONS = ("top_k", "distinct", "min_score", "labels", "refiner", "model", "tile")


def add_model_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each parameter that is a model by one flag for each of its fields."""
    signature = inspect.signature(command)
    models = {
        name: parameter.annotation
        for name, parameter in signature.parameters.items()
        if inspect.isclass(parameter.annotation)
        and issubclass(parameter.annotation, ValidatedModel)
    }

    @functools.wraps(command)
    def run_command(**values: Any) -> None:
        for name, model in models.items():
            flag_values = {field: values.pop(field) for field in model.model_fields}
            values[name] = model.parse(
                {key: value for key, value in flag_values.items() if value is not None}
            )
        command(**values)

    fields = [(model, field) for model in models.values() for field in model.model_fields]
    fields.sort(key=lambda pair: (*_COMMON_OPTIONS, pair[1]).index(pair[1]))
    parameters = [
        *(parameter for name, parameter in signature.parameters.items() if name not in models),
        *(_make_flag(model, field) for model, field in fields),
    ]
    run_command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _make_flag(model: type[ValidatedModel], name: str) -> inspect.Parameter:
    """The default is None, so that the model can tell what the user set."""
    field = model.model_fields[name]
    value_type: Any = field.annotation
    if type(None) in get_args(value_type):
        # The model parses a flag that has several types.
        value_type = get_args(value_type)[0] if len(get_args(value_type)) == 2 else str
    if name in EXAMPLE_OPTIONS:
        value_type = str  # JSON text
    has_default = field.default not in (None, []) and "the refiner's" not in str(field.description)
    option = typer.Option(
        help=field.description,
        envvar=f"BOXSCOUT_{name.upper()}",
        show_envvar=False,
        show_default=has_default and str(field.default),
        rich_help_panel=_get_help_panel(model, name),
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[value_type | None, option],
    )


def _get_help_panel(model: type[ValidatedModel], name: str) -> str | None:
    if name in _COMMON_OPTIONS:
        return None
    if "Settings" in model.__name__:
        return "Settings"
    description = str(model.model_fields[name].description)
    is_advanced = description.startswith(("Edge Boxes", "Selective Search", "Forest"))
    return "Candidate generators" if is_advanced else "Boxes and edges"
