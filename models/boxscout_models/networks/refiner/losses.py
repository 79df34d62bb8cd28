"""The refiner's losses, on padded batches.

Only the two kinds of objectness see background. Regression, quality and IoU are learnt near
objects alone (Kim et al., OLN), so they never learn that an unlabelled object is background.
"""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from boxscout_models.networks.refiner.dense_head import Cells
from boxscout_models.networks.refiner.heads import BoxPredictions
from boxscout_models.networks.refiner.targets import (
    NO_CLASS,
    BoxMatches,
    CellMatches,
    Targets,
    compute_areas,
    compute_intersections,
    compute_paired_iou,
    gather_boxes,
)

type Losses = dict[str, Tensor]

_NEAR_OBJECT_IOU, _REGRESSED_IOU, _TIGHTENED_IOU = 0.3, 0.4, 0.55
_NEGATIVE_IOU, _POSITIVE_IOU = 0.45, 0.7
# Added to a view's object count, so that an empty view has a finite weight.
_OBJECT_COUNT_OFFSET = 5
# The logit that a box is of an example's class: scale * (cosine - threshold) - size penalty.
_COSINE_SCALE, _COSINE_THRESHOLD, _LOG_AREA_PENALTY = 12, 0.5, 0.5
_SAME_OBJECT_IOU = 0.5

_compute_bce = partial(functional.binary_cross_entropy_with_logits, reduction="none")


def compute_cell_losses(cells: Cells, matches: CellMatches, targets: Targets) -> Losses:
    """Losses on the box that each cell predicts."""
    label_weights = targets.weights.gather(1, matches.object_indexes)
    # Normalise by the square root of the object count, so dense images do not dominate the loss.
    view_weights = (_OBJECT_COUNT_OFFSET + targets.weights.sum(1, keepdim=True)).rsqrt()
    is_ignored = _is_inside_any(cells.centres.repeat(1, 2)[None], targets.ignored, 0)
    any_weights = view_weights * (matches.is_matched | ~is_ignored)
    # Where labels are incomplete, a teacher's object may be one of those that they miss.
    is_known = targets.is_exhaustive | ~matches.is_matched | (label_weights == 1)
    labelled = matches.scores * (label_weights == 1)
    any_object = matches.scores * label_weights.sqrt()
    weights = matches.weights * label_weights * view_weights
    errors = _compute_giou_loss(cells.boxes, gather_boxes(targets.boxes, matches.object_indexes))
    return {
        "cell objectness": 0.9
        * _compute_focal_loss(cells.objectness, labelled, any_weights * is_known),
        "cell any object": 1.5 * _compute_focal_loss(cells.any_objectness, any_object, any_weights),
        "cell box": 2.5 * _compute_weighted_mean(errors, weights),
        "cell quality": 0.3
        * _compute_weighted_mean(_compute_bce(cells.quality, matches.ious), weights.sqrt()),
    }


def compute_box_losses(
    predictions: BoxPredictions, boxes: Tensor, matches: BoxMatches, targets: Targets
) -> Losses:
    """Losses on the heads' outputs for ``boxes`` (batch, boxes, 4)."""
    ious, weights = matches.ious, targets.weights[:, None]
    objects = gather_boxes(targets.boxes, matches.object_indexes)
    label_weights = targets.weights.gather(1, matches.object_indexes)
    fits = ((matches.overlaps - _NEGATIVE_IOU) / (_POSITIVE_IOU - _NEGATIVE_IOU)).clamp(0, 1)
    labelled, any_object = (fits * (weights == 1)).amax(2), (fits * weights.sqrt()).amax(2)
    is_counted = ~_is_inside_any(boxes, targets.ignored, 4) | (ious > _NEGATIVE_IOU)
    is_known = targets.is_exhaustive | (any_object <= labelled)
    box_weights = label_weights * (ious > _REGRESSED_IOU)
    # A teacher's sides are less exact, so its weight applies twice for the side head.
    is_close = compute_paired_iou(predictions.regressed_boxes.detach(), objects) > _TIGHTENED_IOU
    side_weights = box_weights * label_weights * is_close
    labelled_errors = _compute_bce(predictions.objectness[..., 0], labelled)
    any_errors = _compute_bce(predictions.any_objectness[..., 0], any_object)
    predicted_ious = predictions.iou[..., 0].sigmoid()
    iou_errors = functional.smooth_l1_loss(predicted_ious, ious, beta=0.1, reduction="none")
    return {
        "objectness": 0.8 * _compute_weighted_mean(labelled_errors, is_counted & is_known),
        "any object": _compute_weighted_mean(any_errors, is_counted),
        "box": 3
        * _compute_weighted_mean(
            _compute_giou_loss(predictions.regressed_boxes, objects), box_weights
        ),
        "sides": 3
        * _compute_weighted_mean(_compute_giou_loss(predictions.boxes, objects), side_weights),
        "iou": 6 * _compute_weighted_mean(iou_errors, label_weights * (ious > _NEAR_OBJECT_IOU)),
    }


def compute_example_loss(
    examples: Tensor, embeddings: Tensor, boxes: Tensor, matches: BoxMatches, targets: Targets
) -> Tensor:
    """A contrastive loss within each view: an example is near the other objects of its class.

    ``examples`` (batch, n, size) embed each view's first n objects, and ``embeddings`` its boxes.
    """
    count = examples.shape[1]
    example_classes = targets.classes[:, :count, None]
    box_classes = targets.classes.gather(1, matches.object_indexes)[:, None]
    ious, is_example = matches.ious[:, None], example_classes != NO_CLASS
    is_same_class, is_object = box_classes == example_classes, ious >= _SAME_OBJECT_IOU
    is_itself = matches.object_indexes[:, None] == torch.arange(count, device=boxes.device)[:, None]
    is_positive = is_example & is_object & is_same_class & ~is_itself
    is_other_class = is_object & ~is_same_class & (box_classes != NO_CLASS)
    is_unlabelled = (ious < _NEAR_OBJECT_IOU) | (is_object & (box_classes == NO_CLASS))
    is_negative = is_example & (is_other_class | (is_unlabelled & targets.is_exhaustive[..., None]))

    area_ratios = compute_areas(boxes)[:, None] / compute_areas(targets.boxes)[:, :count, None]
    logits = _COSINE_SCALE * (examples @ embeddings.mT - _COSINE_THRESHOLD)
    logits = logits - _LOG_AREA_PENALTY * area_ratios.log().abs()
    negative_total = logits.masked_fill(~is_negative, -1e4).logsumexp(2, keepdim=True)
    ranking = functional.softplus(negative_total - logits)
    # Other objects are the negatives at inference; objectness removes background.
    negative_weights = is_negative * (0.25 + is_object)
    positive_weights = _balance_views(is_positive.float())
    return (
        0.15 * _compute_weighted_mean(ranking, positive_weights)
        + 0.25 * _compute_weighted_mean(functional.softplus(-logits), positive_weights)
        + 0.25
        * _compute_weighted_mean(functional.softplus(logits), _balance_views(negative_weights))
    )


def compute_prototype_loss(examples: Tensor, prototypes: Tensor, targets: Targets) -> Tensor:
    """A contrastive loss across views: an example is nearest to its class's prototype.

    A class index beyond the prototypes is valid within one view only, and is left out.
    """
    classes = targets.classes[:, : examples.shape[1]]
    is_valid = (classes != NO_CLASS) & (classes < len(prototypes))
    logits = _COSINE_SCALE * examples @ functional.normalize(prototypes).T
    errors = functional.cross_entropy(logits.mT, classes * is_valid, reduction="none")
    return 0.12 * _compute_weighted_mean(errors, _balance_views(is_valid.float()))


def compute_cell_distillation_losses(student: Cells, teacher: Cells) -> Losses:
    """The distillation loss of each cell. The teacher gets no gradient."""
    labelled, any_object = teacher.objectness.detach(), teacher.any_objectness.detach()
    labelled, any_object = labelled.sigmoid(), any_object.sigmoid()
    box_weights = any_object.square() * (any_object > 0.1)
    view_weights = (_OBJECT_COUNT_OFFSET + box_weights.sum(1, keepdim=True)).rsqrt()
    errors = _compute_giou_loss(student.boxes, teacher.boxes.detach())
    return {
        "distilled cell objectness": 5
        * _compute_focal_loss(student.objectness, labelled, view_weights),
        "distilled cell any object": 8
        * _compute_focal_loss(student.any_objectness, any_object, view_weights),
        "distilled cell box": _compute_weighted_mean(errors, box_weights * view_weights),
    }


def compute_box_distillation_loss(student: BoxPredictions, teacher: BoxPredictions) -> Tensor:
    """The distillation loss of both kinds of objectness, for the same boxes."""
    labelled = _compute_bce(student.objectness, teacher.objectness.sigmoid())
    any_object = _compute_bce(student.any_objectness, teacher.any_objectness.sigmoid())
    return 0.6 * (labelled + any_object).mean()


def _compute_giou_loss(boxes: Tensor, others: Tensor) -> Tensor:
    intersections = compute_intersections(boxes, others)
    unions = compute_areas(boxes) + compute_areas(others) - intersections
    lower, upper = boxes[..., :2].minimum(others[..., :2]), boxes[..., 2:].maximum(others[..., 2:])
    hulls = compute_areas(torch.cat([lower, upper], -1))
    return 1 - intersections / (unions + 1e-6) + (hulls - unions) / (hulls + 1e-6)


def _compute_focal_loss(logits: Tensor, scores: Tensor, weights: Tensor) -> Tensor:
    """Quality focal loss (Li et al., 2020), divided by the sum of the target scores."""
    errors = _compute_bce(logits, scores) * (logits.sigmoid() - scores).square() * weights
    return errors.sum() / (scores * weights).sum().clamp(min=1)


def _is_inside_any(boxes: Tensor, regions: Tensor, tolerance: float) -> Tensor:
    """Whether each box (batch, boxes, 4) lies in any of the regions (batch, regions, 4)."""
    x1, y1, x2, y2 = boxes[:, None].unbind(-1)
    left, top = (regions[:, :, None, :2] - tolerance).unbind(-1)
    right, bottom = (regions[:, :, None, 2:] + tolerance).unbind(-1)
    return ((x1 > left) & (y1 > top) & (x2 < right) & (y2 < bottom)).any(1)


def _balance_views(weights: Tensor) -> Tensor:
    """Reduce the sum of each view's weights to its cube root."""
    totals = weights.sum(list(range(1, weights.ndim)), keepdim=True)
    return weights * totals.clamp(min=1) ** (-2 / 3)


def _compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-3)
