"""Compare boxes with examples, by the embedding head's vectors and by size."""

from typing import NamedTuple

import numpy as np

from boxscout_core import nms
from boxscout_core.arrays import Floats
from boxscout_core.boxes import compute_box_sizes
from boxscout_models.refiner.dense import clip_to_image, mix_objectness
from boxscout_models.refiner.refiner import Refiner
from boxscout_models.runtime.sessions import Features
from boxscout_models.store.tuning import Tuning

# Neighbouring cells predict the same box, so NMS needs several cells per kept box.
_CELLS_PER_BOX = 5


class Examples(NamedTuple):
    """(m, 128) unit embeddings, and (m,) log areas that are NaN where the size is unknown."""

    embeddings: Floats
    log_areas: Floats

    def compare_boxes(self, embeddings: Floats, boxes: Floats) -> tuple[Floats, Floats]:
        """For n boxes, the (n, m) cosines and absolute log area ratios; 0 for an unknown size."""
        ratios = np.abs(compute_log_areas(boxes)[:, None] - self.log_areas)
        # A matrix product would start the threads of BLAS, which compete with the request's own.
        return np.einsum("nd,md->nm", embeddings, self.embeddings), np.fmax(ratios, 0)


def compute_log_areas(boxes: Floats) -> Floats:
    sizes = compute_box_sizes(boxes)
    return np.asarray(np.log(np.maximum(sizes[:, 0] * sizes[:, 1], 1e-6)))


def compute_similarities(cosines: Floats, log_area_ratios: Floats, tuning: Tuning) -> Floats:
    """The probability that a box is of an example's class, for arrays of equal shape."""
    logits = tuning.similarity_scale * (cosines - tuning.similarity_offset)
    logits -= tuning.similarity_size_weight * log_area_ratios
    return np.asarray(np.exp(-np.logaddexp(0, -logits)), np.float32)


def combine_scores(scores: Floats, similarities: Floats, tuning: Tuning) -> Floats:
    """The weighted geometric mean of (n,) scores and the best of (n, m) similarities."""
    weight = tuning.similarity_weight
    return np.asarray(scores ** (1 - weight) * similarities.max(1) ** weight, np.float32)


def score_cells(features: Features, refiner: Refiner, examples: Examples) -> Floats:
    """Each dense cell's objectness times its similarity; 0 for the cells that are not embedded."""
    tuning, boxes = refiner.tuning, features["cell_boxes"]
    objectness = priors = mix_objectness(features, tuning, "cell_")
    if not np.isnan(examples.log_areas).any():
        log_areas = compute_log_areas(np.ascontiguousarray(boxes))
        nearest = log_areas.clip(examples.log_areas.min(), examples.log_areas.max())
        priors = objectness * np.exp(-tuning.similarity_size_weight * np.abs(log_areas - nearest))
    confident_count = int(np.count_nonzero(priors > tuning.crowd_objectness))
    cell_count = min(_CELLS_PER_BOX * tuning.example_cells + confident_count, len(priors) - 1)
    cells = np.argpartition(-priors, cell_count)[:cell_count]
    boxes = clip_to_image(boxes[cells], features)
    limit = max(tuning.example_cells, min(confident_count, tuning.survivors[1]))
    kept = nms(boxes, priors[cells], tuning.cell_nms_iou, limit=limit)
    cells, boxes = cells[kept], boxes[kept]
    comparison = examples.compare_boxes(refiner.embed_boxes(features, boxes), boxes)
    scores = np.zeros_like(objectness)
    scores[cells] = objectness[cells] * compute_similarities(*comparison, tuning).max(1)
    return scores
