import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boxscout_core import box_iou, iou_guided_nms, nms
from boxscout_core.boxes import CrossGroupIndex


def make_random_boxes(count, seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 40, (count, 2))
    return np.hstack([corners, corners + rng.uniform(5, 40, (count, 2))]), rng.random(count)


def test_box_iou_matches_known_values():
    others = [[0, 0, 10, 10], [5, 0, 15, 10], [10, 0, 20, 10], [3, 3, 3, 3]]
    assert box_iou([[0, 0, 10, 10]], others)[0] == pytest.approx([1, 1 / 3, 0, 0])
    assert box_iou([], others).shape == (0, 4)


@given(st.integers(0, 150), st.integers(0, 99), st.sampled_from([0, 0.3, 0.7, 1]))
def test_nms_matches_greedy_selection(count, seed, threshold):
    boxes, scores = make_random_boxes(count, seed)
    overlap, expected = box_iou(boxes, boxes), []
    for index in np.argsort(-scores):
        if (overlap[index, expected] <= threshold).all():
            expected.append(index)
    assert nms(boxes, scores, threshold).tolist() == expected
    assert nms(boxes, scores, threshold, limit=3).tolist() == expected[:3]


def test_iou_guided_nms_gives_the_best_localised_box_its_clusters_score():
    boxes = [[0, 0, 10, 10], [0, 0, 10, 11], [30, 0, 40, 10]]
    kept, scores = iou_guided_nms(boxes, [0.9, 0.2, 0.5], [0.6, 0.8, 0.7], 0.5)
    assert kept.tolist() == [1, 2]
    assert scores == pytest.approx([0.9, 0.5])


def test_soft_nms_ranks_a_disjoint_box_above_an_overlapping_one():
    boxes = [[0, 0, 10, 10], [0, 0, 10, 15], [30, 0, 40, 10]]
    kept, _ = iou_guided_nms(boxes, [0.9, 0.8, 0.5], [0.5] * 3, 0.8, softness=4)
    assert kept.tolist() == [0, 2, 1]


@given(st.integers(0, 80), st.integers(0, 99))
def test_iou_guided_results_are_ranked_and_distinct(count, seed):
    boxes, scores = make_random_boxes(count, seed)
    kept, ranked = iou_guided_nms(boxes, scores, scores[::-1], 0.6, softness=2)
    assert (np.diff(ranked) <= 0).all()
    assert np.triu(box_iou(boxes[kept], boxes[kept]), 1).max(initial=0) <= 0.6 + 1e-6
    assert bool(len(kept)) == bool(count)


@given(st.lists(st.integers(0, 90), min_size=1, max_size=6), st.integers(0, 99), st.booleans())
def test_cross_group_index_matches_exhaustive_search(group_sizes, seed, has_ties):
    boxes, scores = make_random_boxes(sum(group_sizes), seed)
    if has_ties:
        boxes, scores = boxes // 5, scores.round(1)
    scores, groups = np.float32(scores), np.repeat(range(len(group_sizes)), group_sizes)
    ious = box_iou(boxes, boxes) * (groups != groups[:, None])
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    index = CrossGroupIndex(boxes, group_sizes)
    expected_support = (ious * ious * ious * scores).max(1, initial=0)
    assert np.array_equal(index.compute_support(scores), expected_support)
    expected_ious = (ious * (ranks < ranks[:, None])).max(1, initial=0)
    assert np.array_equal(index.compute_iou_with_better(scores), expected_ious)
