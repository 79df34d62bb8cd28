"""Resumes a ``train refiner`` run that a release up to 0.3.0 started.

The shipped models of those releases have been replaced, so such a run takes its trunk and layers
from its own checkpoint, and its DINOv2 from its own working files.
"""

import json
from collections.abc import Mapping
from itertools import takewhile

from pydantic import JsonValue

from boxscout.training.runs import CHECKPOINT, CONTENT_KEY, Output, Run
from boxscout_models.errors import ModelError
from boxscout_models.store import MANIFEST, SHIPPED, StoredModel
from boxscout_models.store.manifest import CONTEXT

# A key of a migrated record: 3 for a checkpoint of 0.3.0, and 2 for an earlier one.
CHECKPOINT_FORMAT = "checkpoint_format"
_FORMAT_3_DIGESTS = {
    SHIPPED / "fast": "e0af043d91065c1bc6a0d2a0219769241727840fb145efa50710be36d2d84594",
    SHIPPED / "accurate": "a99f20787356d0e608174bcb956ce1da1c8166edb19d495b2b79e60750199c95",
}
# What a release's record lacks, with the values that it used.
_ADDED_SETTINGS: dict[str, JsonValue] = {
    "fractions": [],
    **dict.fromkeys(("general", "add_heads", "embedding_only"), False),
}
# The subdirectories in which releases stored a run's context graph.
_CONTEXT_DIRECTORIES = ("draft", "graphs")


def start_run(output: Output, record: Mapping[str, object], start: StoredModel | None) -> Run:
    """Like ``Run.start``, after migrating a release's run that has the same data and recipe."""
    run = Run(output.directory / "training", json.loads(json.dumps(record)), output)
    previous = run.read_previous_record() or {}
    is_migrated = CHECKPOINT_FORMAT in previous
    if not previous or ("fractions" in previous and not is_migrated):
        return Run.start(output, record)

    version = previous.get(CHECKPOINT_FORMAT, 3 if CONTENT_KEY in previous else 2)
    comparable = _ADDED_SETTINGS | previous
    comparable.pop(CHECKPOINT_FORMAT, None)
    start_digest = previous.get("start_from")
    if version == 2 or (start and _FORMAT_3_DIGESTS.get(start.directory, "") == start_digest):
        comparable["start_from"] = run.record["start_from"]
    is_finished = output.has_model and (
        (version == 2 and not is_migrated)
        or previous in StoredModel.open(output.directory).manifest.training
    )
    conflict = run.find_conflict(comparable, is_finished)
    output.check_overwrite(conflict)
    if conflict or (is_finished and output.overwrite):
        return Run.start(output, record)

    if has_checkpoint := (run.directory / CHECKPOINT).exists():
        record = {**record, "start_from": start_digest, CHECKPOINT_FORMAT: version}
    if not is_migrated:
        # A release's classifier numbers the classes in another order, and without a checkpoint
        # the cascade and the cached context belong to a network that no longer exists.
        kept_directories = (
            (run.directory, run.directory / "context") if has_checkpoint else (run.directory,)
        )
        for path in run.list_working_files():
            if path.parent not in kept_directories:
                output.remove(path)
        run.replace_record(record)
    return Run.start(output, record)


def open_context_source(run: Run) -> StoredModel:
    """The model with the context files that a migrated run's checkpoint was trained on."""
    for directory in (run.directory / name for name in _CONTEXT_DIRECTORIES):
        if (directory / MANIFEST).exists():
            model = StoredModel.open(directory)
            if CONTEXT in model.manifest.files:
                return model
    raise ModelError(f"{run.directory} lacks the {CONTEXT} of its checkpoint; name another output")


def list_history(start: StoredModel | None, run: Run) -> list[dict[str, JsonValue]]:
    """The records of the runs that led to ``run``, and then its own."""
    records, digest = start.manifest.training if start else [], run.record["start_from"]
    # If the run started from an ancestor of `start`, the later runs of `start` had no part in it.
    return [*takewhile(lambda record: record.get("start_from") != digest, records), run.record]
