"""The refiner in ONNX Runtime: from many rough candidates to a few tight boxes."""

from copy import copy
from functools import cache, partial

import numpy as np

from boxscout_core.arrays import Floats
from boxscout_core.boxes import compute_box_sizes
from boxscout_core.ranking import TwoPassRanking, compute_scores, measure_contrast
from boxscout_models.refiner.dense import DenseCandidates, clip_to_image, mix_objectness
from boxscout_models.refiner.ranked import RankedBoxes
from boxscout_models.runtime.sessions import Features, Runtime
from boxscout_models.store import StoredModel
from boxscout_models.store.manifest import CONTEXT, EMBEDDER, EMBEDDING_MAP, LABELS
from boxscout_models.store.tuning import Stage, Tuning


class Refiner:
    """RefinedBox's re-ranking and regression, and IoU-Net's IoU head and gradient ascent.

    All ``boxes`` have shape (n, 4), in the pixels that ``features`` were computed from.
    """

    def __init__(self, model: StoredModel, runtime: Runtime) -> None:
        files = model.manifest.files
        chain = ["trunk.onnx", *([CONTEXT] if CONTEXT in files else []), "pyramid.onnx"]
        self.graphs = [runtime.load_graph(model, name) for name in chain]
        outputs = (node.name for node in self.graphs[-1].session.get_outputs())
        self.has_edge_head = "edge_strength" in outputs
        self.tuning = model.tuning
        self._load_graph = cache(partial(runtime.load_graph, model))
        self._heads = self._load_graph("heads.onnx")
        self._vector_head = self._heads.select_output("vector")
        self._class_names = model.manifest.classes

    def with_tuning(self, tuning: Tuning) -> Refiner:
        """The same networks with another tuning."""
        refiner = copy(self)
        refiner.tuning = tuning
        return refiner

    def with_embedding_map(self) -> Refiner:
        """The same networks, whose ``graphs`` also compute the map that ``embed_boxes`` needs."""
        refiner = copy(self)
        refiner.graphs = [*self.graphs, self._load_graph(EMBEDDING_MAP)]
        return refiner

    def adapt_to_view(self, size: tuple[int, int], is_tile: bool = False) -> Refiner:
        """The same networks, with the tuning for a view of ``size`` pixels."""
        return self.with_tuning(self.tuning.adapt_to_view(size[0] * size[1], is_tile))

    def rank_candidates(
        self, dense: DenseCandidates, candidates: RankedBoxes, nms_iou: float
    ) -> RankedBoxes:
        """Regress and rank the candidates, whose scores are their priors."""
        tuning, features = self.tuning, dense.features
        outputs = self.run_heads(features, candidates.boxes)
        boxes = clip_to_image(outputs["regressed"], features)
        score_inputs = outputs["objectness"], outputs["iou"], dense.compute_support(boxes)
        ranking = TwoPassRanking(boxes, *score_inputs, candidates.scores, tuning.prior_share)
        min_count, max_count = tuning.survivors
        count = max(min_count, dense.crowd_count, int(tuning.surviving_share * len(boxes)))
        rerun_boxes = ranking.select_survivors(
            candidates.boxes,
            nms_iou=max(tuning.survivor_nms_iou, nms_iou),
            limit=min(max_count, count),
            min_shift=tuning.settled_shift,
            min_rerun_count=max(tuning.always_judged, dense.crowd_count),
        )

        # The first outputs describe the boxes before regression, so run the heads again.
        outputs = self.run_heads(features, rerun_boxes)
        boxes, scores, ious = ranking.rank_survivors(
            clip_to_image(outputs["regressed"], features),
            outputs["objectness"],
            outputs["iou"],
            tuning.second_regression,
            nms_iou,
            tuning.softness,
        )
        # A score is a product of three fractions; the cube root spreads it over 0 to 1.
        scores = np.cbrt(scores)
        # In a uniform image, the network responds to its own padding.
        if min_contrast := tuning.min_contrast:
            scores *= measure_contrast(features["pixels"], min_contrast) / min_contrast
        return RankedBoxes(boxes, scores, ious)

    def compute_margins(
        self, features: Features, stage: Stage, boxes: Floats, evidence: Floats
    ) -> Floats:
        """The (n,) outputs of one classifier of the cascade, less its threshold."""
        return features.run_box_graph(self._load_graph(stage.file), boxes, evidence=evidence)[
            "margin"
        ]

    def run_heads(self, features: Features, boxes: Floats) -> dict[str, Floats]:
        """The outputs ``regressed`` (n, 4), ``objectness`` (n,) and ``iou`` (n,)."""
        outputs = features.run_box_graph(self._heads, boxes)
        return outputs | {"objectness": mix_objectness(outputs, self.tuning)}

    def compute_scores(self, outputs: dict[str, Floats], support: Floats, priors: Floats) -> Floats:
        """The (n,) scores that ``rank_candidates`` ranks by, before suppression."""
        objectness, ious = outputs["objectness"], outputs["iou"]
        return compute_scores(objectness, ious, support, priors, self.tuning.prior_share)

    def refine_boxes(self, features: Features, boxes: Floats, step_count: int) -> RankedBoxes:
        """Regress each box in proportion to its gain in predicted IoU. Scores are objectness."""
        boxes = clip_to_image(boxes, features)
        before = self.run_heads(features, boxes)
        regressed = clip_to_image(before["regressed"], features)
        gains = self.run_heads(features, regressed)["iou"] - before["iou"]
        weights = np.interp(gains, self.tuning.refine_gains, (0, 1)).astype(np.float32)[:, None]
        boxes = (1 - weights) * boxes + weights * regressed
        after = self.run_heads(features, boxes)
        boxes, ious = self.run_gradient_ascent(features, boxes, after["iou"], step_count)
        return RankedBoxes(boxes, after["objectness"], ious)

    def run_gradient_ascent(
        self, features: Features, boxes: Floats, ious: Floats, step_count: int
    ) -> tuple[Floats, Floats]:
        """Maximise the predicted IoU. A box stops once a step gains under ``ascent_min_gain``."""
        if not step_count:
            return boxes, ious
        boxes, ious, active = boxes.copy(), ious.copy(), np.arange(len(boxes))
        graph = self._load_graph("gradient.onnx")
        gradient = features.run_box_graph(graph, boxes)["gradient"]
        for _ in range(step_count):
            # Squared, because both the gradient and the step are relative to the box's size.
            step_sizes = self.tuning.ascent_step * np.tile(compute_box_sizes(boxes[active]), 2) ** 2
            moved = clip_to_image(boxes[active] + step_sizes * gradient, features)
            outputs = features.run_box_graph(graph, moved)
            is_better = outputs["iou"] - ious[active] >= self.tuning.ascent_min_gain
            active, gradient = active[is_better], outputs["gradient"][is_better]
            boxes[active], ious[active] = moved[is_better], outputs["iou"][is_better]
        return boxes, ious

    def extract_box_features(self, features: Features, boxes: Floats) -> Floats:
        """The pooled vectors, of shape (n, 256)."""
        return features.run_box_graph(self._vector_head, boxes)["vector"]

    def embed_boxes(self, features: Features, boxes: Floats) -> Floats:
        """The unit embeddings, of shape (n, 128)."""
        return features.run_box_graph(self._load_graph(EMBEDDER), boxes)["embedding"]

    def classify_boxes(
        self, features: Features, boxes: Floats, vectors: Floats
    ) -> tuple[list[str], Floats]:
        """Each box's likeliest class, and its probability among all classes and background."""
        outputs = features.run_box_graph(self._load_graph(LABELS), boxes, vector=vectors)[
            "probabilities"
        ]
        return [self._class_names[index] for index in outputs.argmax(1)], outputs.max(1)
