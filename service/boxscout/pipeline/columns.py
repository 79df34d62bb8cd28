"""Stage 9: the optional columns of the boxes that are returned."""

from boxscout.pipeline.box_sources import Columns
from boxscout.pipeline.plan import ColumnPlan
from boxscout.pipeline.timing import track_stage
from boxscout_core.arrays import Floats
from boxscout_models.refiner.refiner import Refiner
from boxscout_models.runtime.sessions import Features


def compute_columns(
    boxes: Floats, features: Features, refiner: Refiner, plan: ColumnPlan
) -> Columns:
    """The requested columns for (n, 4) boxes in one view's pixels."""
    columns: Columns = {}
    if plan.embeddings:
        with track_stage("refiner"):
            columns["embeddings"] = refiner.embed_boxes(features, boxes)
    if not (plan.features or plan.labels):
        return columns
    with track_stage("refiner"):
        vectors = refiner.extract_box_features(features, boxes)
    if plan.features:
        columns["features"] = vectors
    if plan.labels:
        with track_stage("labels"):
            labels, columns["confidences"] = refiner.classify_boxes(features, boxes, vectors)
        columns["labels"] = labels
    return columns
