"""Select the refiner of a command."""

from collections.abc import Collection

from boxscout.errors import InvalidInputError
from boxscout.pipeline.options import DEFAULT_REFINER, Options
from boxscout.settings import PipelineSettings


def select_added_refiner(
    options: Options, settings: PipelineSettings, used: Collection[str] = ()
) -> Options:
    """Select the refiner that ``--model`` adds, unless another run's ``used`` names it."""
    if "refiner" in options.explicit_values or not settings.model:
        return options
    from boxscout_models.store import StoredModel

    models = map(StoredModel.open, settings.model)
    names = [model.name for model in models if model.manifest.kind == "refiner"]
    if not names:
        return options
    if set(names) & set(used):  # This run is the baseline of a comparison.
        return Options.parse(options.explicit_values | {"refiner": DEFAULT_REFINER})
    if len(names) > 1:
        raise InvalidInputError(f"--model adds {' and '.join(names)}: choose one with --refiner")
    return Options.parse(options.explicit_values | {"refiner": names[0]})
