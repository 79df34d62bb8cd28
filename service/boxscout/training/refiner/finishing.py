"""The last step of training: choose a refiner's threshold, and write it out with its card."""

from boxscout.datasets import Dataset
from boxscout.training.cards import write_card
from boxscout.training.metrics import (
    ModelEvaluator,
    Row,
    compute_detection_row,
    exclude_seen_images,
    fit_score_threshold,
)
from boxscout.training.refiner.data import TrainingData
from boxscout.training.runs import Output
from boxscout_models.store import StoredModel


def write_refiner(
    draft: StoredModel,
    start: StoredModel | None,
    data: TrainingData,
    output: Output,
    keeps_threshold: bool = False,
) -> StoredModel:
    """Score ``draft`` beside ``start``, and write it to ``output`` with its ``distinct_score``."""
    after, before = ModelEvaluator(draft), start and ModelEvaluator(start)
    rows, detections = list[Row](), []
    for dataset, seen_count in exclude_seen_images(
        _prefer_human_labelled(data.held_out), draft.seen_images
    ):
        row: Row = {"Set": dataset.name, "Left out": seen_count}
        for name, evaluator in (("before", before), ("after", after)):
            if evaluator:
                results = evaluator.detect_objects(dataset.samples)
                figures = evaluator.compute_recall_row(dataset.samples) | compute_detection_row(
                    results
                )
                rows.append({"Model": name} | row | figures)
        detections.append(results)
    if not detections:  # With nothing held out, the training images are the only data for it.
        sets = exclude_seen_images(_prefer_human_labelled(data.training), frozenset())
        detections = [after.detect_objects(dataset.samples) for dataset, _ in sets]
    threshold = draft.tuning.distinct_score
    if not keeps_threshold:
        threshold = fit_score_threshold(*detections, default=threshold)
    tuning = draft.tuning.model_copy(update={"distinct_score": threshold})
    with output.stage_model() as directory:
        write_card(draft.copy(directory, tuning), rows)
    return StoredModel.open(output.directory)


def _prefer_human_labelled(datasets: list[Dataset]) -> list[Dataset]:
    """The human-labelled data sets, or all if there are none."""
    return [dataset for dataset in datasets if not dataset.model_labelled_by] or datasets
