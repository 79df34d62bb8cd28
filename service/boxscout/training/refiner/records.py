"""What a trained refiner stores about its run."""

from collections.abc import Sequence
from dataclasses import asdict

from boxscout.training.loop import Schedule
from boxscout.training.refiner.data import TrainingData
from boxscout.training.refiner.recipe import Recipe
from boxscout.training.refiner.scale import Scale
from boxscout.training.runs import CONTENT_KEY
from boxscout_models.networks.backbone import BACKBONE
from boxscout_models.networks.refiner.context import CONTEXT_BACKBONE
from boxscout_models.store import StoredModel, make_seen_images_file


def describe_run(
    data: TrainingData,
    start: StoredModel | None,
    recipe: Recipe,
    schedule: Schedule,
    scale: Scale,
    terms: Sequence[str],
    reads_context: bool,
) -> dict[str, object]:
    """The entry of ``Manifest.training``. A run resumes only if it is unchanged."""
    return {
        "images": data.image_counts,
        CONTENT_KEY: data.digest,
        "model_labelled_by": sorted({x for item in data.training for x in item.model_labelled_by}),
        "terms": [*terms, *(x for dataset in data.training for x in dataset.terms)],
        "backbone": [BACKBONE, CONTEXT_BACKBONE] if reads_context else BACKBONE,
        "start_from": start and start.digest,
        **asdict(schedule),
        **asdict(recipe),
        **scale._asdict(),
    }


def list_seen_images(data: TrainingData, *starts: StoredModel | None) -> dict[str, bytes]:
    """The file that lists the images of this run and of the models that it started from."""
    inherited = (x for start in starts if start for x in start.seen_images)
    return make_seen_images_file([*inherited, *(image.fingerprint for image in data.images)])
