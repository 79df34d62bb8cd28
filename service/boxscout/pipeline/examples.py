"""Search by example: embed the examples, then rank and label boxes by their similarity to them."""

from collections.abc import Sequence

import numpy as np

from boxscout.pipeline.box_sources import BoxSources, Columns
from boxscout.pipeline.plan import ExamplePlan
from boxscout.pipeline.timing import track_stage
from boxscout.pipeline.views import View
from boxscout_core import nms
from boxscout_core.arrays import Floats
from boxscout_models.refiner.ranked import RankedBoxes
from boxscout_models.refiner.refiner import Refiner
from boxscout_models.refiner.similarity import (
    Examples,
    combine_scores,
    compute_log_areas,
    compute_similarities,
    score_cells,
)
from boxscout_models.runtime.sessions import Features


def embed_examples(boxes: Floats, features: Features, refiner: Refiner) -> Columns:
    """The ``embeddings`` and predicted ``ious`` of (n, 4) example boxes in one view's pixels."""
    with track_stage("examples"):
        ious = refiner.run_heads(features, boxes)["iou"]
        return {"embeddings": refiner.embed_boxes(features, boxes), "ious": ious}


class ExampleSearch:
    """One image's examples, and the similarities of its views' boxes to them.

    ``sources`` and ``columns``, from ``embed_examples``, belong to the boxes of ``plan``.
    """

    def __init__(
        self, plan: ExamplePlan, views: Sequence[View], sources: BoxSources, columns: Columns
    ) -> None:
        self._plan, self._views, self._sources = plan, views, sources
        self._boxes = RankedBoxes(plan.boxes, np.ones(len(plan.boxes), np.float32), columns["ious"])
        unknown_areas = np.full(len(plan.embeddings), np.nan, np.float32)
        self._examples = Examples(
            np.vstack([columns["embeddings"], plan.embeddings]),
            np.hstack([compute_log_areas(plan.boxes), unknown_areas]),
        )
        self._similarities: dict[int, Floats] = {}  # (boxes, examples), by the view's index

    def score_cells(self, index: int, features: Features | None, refiner: Refiner | None) -> Floats:
        """The scores by which the dense head's candidates are chosen."""
        assert features
        assert refiner
        view, examples = self._views[index], self._examples
        with track_stage("examples"):
            areas = compute_log_areas(np.array([(0, 0, *view.size), view.box], np.float32))
            log_areas = examples.log_areas + (areas[0] - areas[1])
            return score_cells(features, refiner, examples._replace(log_areas=log_areas))

    def rescore_boxes(
        self, ranked: RankedBoxes, index: int, features: Features | None, refiner: Refiner | None
    ) -> RankedBoxes:
        """Rescore a view's boxes by their similarity to the examples. Their order stays."""
        assert features
        assert refiner
        with track_stage("examples"):
            embeddings = refiner.embed_boxes(features, ranked.boxes)
            boxes = self._views[index].map_to_image(ranked.boxes)
            comparison = self._examples.compare_boxes(embeddings, boxes)
            self._similarities[index] = values = compute_similarities(*comparison, refiner.tuning)
            return ranked._replace(scores=combine_scores(ranked.scores, values, refiner.tuning))

    def select_matches(
        self, merged: RankedBoxes, sources: BoxSources
    ) -> tuple[RankedBoxes, BoxSources]:
        """Every example box, then one box for each other object, best first."""
        joined, example_count = RankedBoxes.concatenate([self._boxes, merged]), len(self._boxes[0])
        kept = nms(joined.boxes, joined.scores, self._plan.nms_iou)
        kept = np.hstack([np.arange(example_count), kept[kept >= example_count]])
        return joined.take(kept), self._sources.concatenate(sources).take(kept)

    def assign_labels(self, sources: BoxSources) -> Columns:
        """The most similar example's label, and that class's fraction of all classes' best."""
        if not (labels := self._plan.labels):
            return {}
        # An example box is similar only to itself.
        identity = np.eye(len(self._plan.boxes), len(labels), dtype=np.float32)
        view_similarities = (self._similarities[index] for index in sorted(self._similarities))
        similarities = np.vstack([*view_similarities, identity])[sources.rows]
        by_class = np.stack(
            [similarities[:, [x == name for x in labels]].max(1) for name in dict.fromkeys(labels)]
        )
        return {
            "labels": [labels[index] for index in similarities.argmax(1)],
            "confidences": by_class.max(0) / by_class.sum(0).clip(np.finfo(np.float32).tiny),
        }
