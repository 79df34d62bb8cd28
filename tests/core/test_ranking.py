"""The ranking kernels give exactly what NumPy gives: stored models depend on that rounding."""

import cv2
import numpy as np
import pytest

from boxscout_core import iou_guided_nms, nms
from boxscout_core.boxes import compute_box_sizes, fit_boxes
from boxscout_core.ranking import TwoPassRanking, compute_scores, measure_contrast, select_cells


def make_boxes(rng, count):
    corners = rng.uniform(-10, 90, (count, 2))
    return np.float32(np.hstack([corners, corners + rng.uniform(2, 60, (count, 2))]))


def compute_expected_scores(objectness, ious, support, priors):
    return ious * ((1 - 0.005) * (support * objectness) + 0.005 * (priors * ious))


@pytest.mark.parametrize("cell_count", [0, 1, 300])
def test_select_cells_clips_and_suppresses_with_ties_in_the_given_order(cell_count):
    rng = np.random.default_rng(cell_count)
    boxes, scores = make_boxes(rng, 500), np.float32(rng.integers(0, 9, 500) / 8)
    cells = rng.permutation(500)[:cell_count]
    clipped = fit_boxes(boxes[cells], 100, 80, 2)
    kept = nms(clipped, scores[cells], 0.7, limit=50)
    actual_boxes, actual_scores = select_cells(boxes, scores, cells, 100, 80, 2, 0.7, 50)
    assert np.array_equal(actual_boxes, clipped[kept])
    assert np.array_equal(actual_scores, scores[cells][kept])


@pytest.mark.parametrize("count", [0, 1, 40, 400])
def test_two_pass_ranking_equals_numpy(count):
    rng = np.random.default_rng(count)
    boxes = make_boxes(rng, count)
    original_boxes = boxes + np.float32(rng.normal(0, 2, boxes.shape))
    objectness, ious, support, priors = inputs = rng.random((4, count), np.float32)
    scores = compute_expected_scores(*inputs)
    assert np.array_equal(compute_scores(*inputs, 0.005), scores)

    ranking = TwoPassRanking(boxes, *inputs, 0.005)
    survivors = nms(boxes, scores, 0.6, limit=100)
    shifts = (np.abs(boxes - original_boxes) / np.tile(compute_box_sizes(boxes), 2)).sum(1)
    rerun = survivors[(shifts[survivors] >= 0.3) | (np.arange(len(survivors)) < 5)]
    assert np.array_equal(ranking.select_survivors(original_boxes, 0.6, 100, 0.3, 5), boxes[rerun])

    regressed = boxes[rerun] + rng.random((len(rerun), 4), np.float32)
    objectness[rerun], ious[rerun] = outputs = rng.random((2, len(rerun)), np.float32)
    boxes[rerun] += 0.7 * objectness[rerun, None] * (regressed - boxes[rerun])
    scores = compute_expected_scores(objectness, ious, support, priors)[survivors]
    kept, scores = iou_guided_nms(boxes[survivors], scores, ious[survivors], 0.5, softness=2.5)
    expected = boxes[survivors][kept], scores, ious[survivors][kept]
    actual = ranking.rank_survivors(regressed, *outputs, 0.7, 0.5, 2.5)
    assert all(map(np.array_equal, actual, expected, strict=True))


def test_invalid_network_outputs_are_refused():
    boxes, values = make_boxes(np.random.default_rng(0), 3), np.ones(3, np.float32)
    with pytest.raises(ValueError, match="3 values"):
        TwoPassRanking(boxes, values[:2], values, values, values, 0)
    with pytest.raises(ValueError, match=r"shape \(3, 4\)"):
        TwoPassRanking(boxes[:2], values, values, values, values, 0)
    with pytest.raises(ValueError, match="NaN"):
        select_cells(boxes, values * np.nan, np.arange(3), 100, 100, 2, 0.7, 3)
    with pytest.raises(IndexError, match="index 3"):
        select_cells(boxes, values, np.arange(4), 100, 100, 2, 0.7, 3)


@pytest.mark.parametrize("amplitude", [1, 2, 5, 12, 30, 256])
def test_contrast_is_the_range_of_block_means(amplitude):
    for pixels in np.random.default_rng(0).integers(0, amplitude, (20, 32, 64, 3), np.uint8):
        means = cv2.resize(pixels, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
        expected = np.ptp(means, (0, 1)).max()
        assert measure_contrast(pixels, 255) == expected
        assert measure_contrast(pixels, 8) == min(expected, 8)
