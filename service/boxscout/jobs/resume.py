"""Check that a checkpoint's results are those that the current job would compute."""

from collections.abc import Collection, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from boxscout.errors import BoxscoutError
from boxscout.jobs.checkpoint import Checkpoint
from boxscout.pipeline.options import Options, clear_unused_options


def restore_stored_options(options: Options, explicit: Collection[str], path: Path) -> Options:
    """Restore from the checkpoint at ``path`` the options whose defaults differ between releases.

    The options in ``explicit``, which the user set, are not changed.
    """
    if not path.is_file():
        return options
    with closing(Checkpoint(path)) as checkpoint:
        stored = checkpoint.metadata["options"] if checkpoint.count_finished() else {}
    names = ["segment_scale"] * options.uses_selective_search + ["distinct"] * options.distinct
    restored = {name: stored[name] for name in names if name not in explicit and name in stored}
    if stored and not stored.get("tile") and "tile" not in explicit:
        restored["tile"] = 0
    return Options.parse(options.explicit_values | restored)


def check_job_settings(
    checkpoint: Checkpoint, current: Mapping[str, Any], defaults: dict[str, Any]
) -> None:
    """Compare every setting that affects the boxes; the release's version is not one.

    A release that lacked an option behaved as that option's value in ``defaults`` does.
    """
    if not (finished_count := checkpoint.count_finished()):
        return
    stored, models = checkpoint.metadata, checkpoint.metadata["models"]
    replaced = [name for name, sha in current["models"].items() if models.get(name, sha) != sha]
    old = clear_unused_options(defaults | stored["options"])
    old["device"] = stored.get("device")  # Formats 1 and 2 did not record it.
    new = clear_unused_options(current["options"])
    new["device"] = old["device"] and current.get("device")
    changes = [f"{name} was {old.get(name)!s:.80}" for name in new if old.get(name) != new[name]]
    if replaced:
        cause = f"another version of the model {' and '.join(replaced)}"
        release = f" with boxscout {stored['version']}" if "version" in stored else ""
        hint = f"run the command{release} and the model as it was"
    elif changes or models.keys() != current["models"].keys():
        cause = f"other settings ({', '.join(changes) or 'the models were ' + ', '.join(models)})"
        hint = "repeat those settings"
    else:
        return
    raise BoxscoutError(
        f"{checkpoint.path} holds {finished_count} finished images, made with {cause}. "
        f"To write them out, add --finished-only. To finish that job, {hint}. "
        "To start again, name another output or delete that file."
    )
