"""Chooses a refiner's ranking on held-out images, one value at a time."""

import json
import logging
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from boxscout.errors import InvalidInputError
from boxscout.evaluation.coverage import AR_THRESHOLDS
from boxscout.training.refiner.composing.composer import Composer
from boxscout.training.refiner.data import TrainingData, list_training_images
from boxscout.training.refiner.example_search import tune_examples
from boxscout.training.refiner.finishing import write_refiner
from boxscout.training.refiner.inference import PreparedView, RefinerRunner
from boxscout.training.refiner.scenes import Scene
from boxscout.training.reporting import log_progress
from boxscout.training.runs import Output
from boxscout_core import box_iou
from boxscout_core.arrays import Floats
from boxscout_models.store import StoredModel
from boxscout_models.store.manifest import EMBEDDER
from boxscout_models.store.tuning import Tuning

log = logging.getLogger(__name__)

# Sorted choices for the fields that do not affect latency. Candidate counts are not searched.
CHOICES = {
    "any_object_share": (0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1),
    "second_regression": (0, 0.25, 0.5, 0.75, 1),
    "softness": (1.5, 2.5, 4, 6, 9),
    "cell_nms_iou": (0.5, 0.6, 0.7, 0.8),
    "survivor_nms_iou": (0.8, 0.84, 0.88, 0.92),
    "agreement_power": (0.5, 1, 2, 4),
    "prior_share": (0.001, 0.005, 0.02, 0.05),
}
_BOX_COUNTS = (10, 100)
_MIN_GAIN = 0.03  # percentage points; less is noise
_MIN_WEIGHT = 0.55  # of a teacher's box that counts as an object


class _Example(NamedTuple):
    view: PreparedView
    objects: Floats  # (n, 4), in the view's pixels


def tune_refiner(
    model: StoredModel,
    assignments: Sequence[str],
    data: TrainingData,
    max_images: int,
    uses_composed: bool,
    output: Output,
    examples_only: bool = False,
) -> StoredModel:
    """Set the values of ``assignments`` (``name=JSON``), search the others, and write the model.

    ``output`` is locked.
    """
    output.check_overwrite("a model already" * output.has_model)
    try:
        pairs = (assignment.partition("=") for assignment in assignments)
        fixed = {name: json.loads(value) for name, _, value in pairs}
        initial = Tuning.model_validate(model.tuning.model_dump() | fixed)
    except ValidationError as error:
        raise InvalidInputError.from_validation_errors(error.errors()) from None
    except ValueError as error:
        raise InvalidInputError(f"--set takes NAME=JSON, such as softness=4: {error}") from None
    has_embedding_head = EMBEDDER in model.manifest.files
    if examples_only:
        if not has_embedding_head:
            raise InvalidInputError(f"--examples-only: {model.name} has no embedding head")
        tuning = tune_examples(model, initial, data.held_out, fixed)
        with output.stage_model() as staged:
            model.copy(staged, tuning)
            for card in model.directory.glob("MODEL_CARD.md"):  # Its figures are still valid.
                card.copy_into(staged)
        return StoredModel.open(output.directory)
    names = CHOICES.keys() - fixed.keys()
    if not initial.any_object_share:  # The graphs of formats 1 and 2 give one kind of objectness.
        names.discard("any_object_share")
    runner = RefinerRunner(model)
    runner.refiner = runner.refiner.with_tuning(initial)
    groups = _load_scenes(data, initial.max_side, max_images, uses_composed)
    tuning = _search_tuning(initial, names, [_prepare_examples(runner, x) for x in groups])
    if has_embedding_head:
        tuning = tune_examples(model, tuning, data.held_out, fixed)
    with tempfile.TemporaryDirectory() as directory:
        draft = model.copy(Path(directory, "tuned"), tuning)
        return write_refiner(draft, model, data, output, "distinct_score" in fixed)


def _load_scenes(
    data: TrainingData, side: int, max_images: int, uses_composed: bool
) -> list[list[Scene]]:
    """One group for each held-out set, and optionally one of composed scenes."""
    sets = [list_training_images(dataset) for dataset in data.held_out if dataset.samples]
    if not sets:
        raise InvalidInputError("the data sets are too small to hold an image out; add --val")
    groups = [[image.load_scene(side) for image in images[:max_images]] for images in sets]
    if uses_composed:
        composer = Composer([image for images in sets for image in images])
        generators = map(np.random.default_rng, range(max_images))
        groups.append([composer.compose_scene(512, 384, rng) for rng in generators])
    return groups


def _prepare_examples(runner: RefinerRunner, scenes: Sequence[Scene]) -> list[_Example]:
    return [
        _Example(
            runner.prepare_view(scene.pixels),
            scene.labels.boxes[scene.labels.weights > _MIN_WEIGHT],
        )
        for scene in log_progress(scenes, "reading")
    ]


def _search_tuning(
    initial: Tuning, names: Collection[str], groups: Sequence[Sequence[_Example]]
) -> Tuning:
    """Coordinate ascent on the mean of AR@10 and AR@100. Each group has the same weight."""

    def score_tuning(tuning: Tuning) -> float:
        return float(np.mean([_compute_recall(tuning, examples) for examples in groups]))

    best, best_score = initial, score_tuning(initial)
    for name, values in (item for item in CHOICES.items() if item[0] in names):
        current = getattr(best, name)
        larger, smaller = [x for x in values if x > current], [x for x in values if x < current]
        for direction in (larger, smaller[::-1]):
            for value in direction:
                candidate = best.model_copy(update={name: value})
                if (score := score_tuning(candidate)) < best_score + _MIN_GAIN:
                    break
                best, best_score = candidate, score
            if getattr(best, name) != current:
                break
        log.info("%s = %s gives a mean recall of %.2f", name, getattr(best, name), best_score)
    return best


def _compute_recall(tuning: Tuning, examples: Sequence[_Example]) -> float:
    """The mean of AR@10 and AR@100, in percent."""
    overlaps = []
    for view, objects in examples:
        ious = box_iou(objects, view.with_tuning(tuning).rank_boxes().boxes)
        overlaps += [ious[:, :count].max(1, initial=0) for count in _BOX_COUNTS]
    hits = np.hstack(overlaps)[:, None] >= AR_THRESHOLDS
    return 100 * float(hits.mean()) if hits.size else 0.0
