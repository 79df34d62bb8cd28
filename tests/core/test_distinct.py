import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boxscout_core import box_iou
from boxscout_core.boxes import select_distinct

CELL, NEIGHBOUR, BOTH = [10, 10, 50, 50], [40, 10, 80, 50], [10, 10, 80, 50]
FAR_CELL, FRAME = [150, 10, 190, 50], [1, 0, 200, 198]
TRAY, SCREW, OTHER_SCREW = [0, 0, 150, 150], [100, 100, 110, 110], [20, 20, 30, 30]


@pytest.mark.parametrize(
    ("ranked", "expected"),
    [
        pytest.param([(CELL, 0.9), ([14, 12, 56, 52], 0.8)], [0], id="duplicate"),
        pytest.param([(CELL, 0.9), (NEIGHBOUR, 0.5)], [0, 1], id="touching"),
        pytest.param([(CELL, 0.9), ([20, 20, 40, 40], 0.8)], [0], id="part"),
        pytest.param([(CELL, 0.9), ([5, 5, 70, 70], 0.8)], [0], id="loose"),
        pytest.param([(BOTH, 0.9), (CELL, 0.89), (NEIGHBOUR, 0.88)], [1, 2], id="group first"),
        pytest.param([(CELL, 0.9), (NEIGHBOUR, 0.8), (BOTH, 0.7)], [0, 1], id="group last"),
        pytest.param([(CELL, 0.9), (FAR_CELL, 0.9), ([8, 3, 193, 58], 0.5)], [0, 1], id="pair"),
        pytest.param([(BOTH, 0.9), (CELL, 0.5), (NEIGHBOUR, 0.5)], [0], id="two halves"),
        pytest.param([(CELL, 0.9), (FRAME, 0.8)], [0], id="frame around an object"),
        pytest.param([(FRAME, 0.9), (CELL, 0.3)], [0], id="close-up with a part"),
        pytest.param([(TRAY, 0.9), (SCREW, 0.7)], [0, 1], id="small object on a large one"),
        pytest.param([(SCREW, 0.9), (OTHER_SCREW, 0.9), (TRAY, 0.6)], [0, 1, 2], id="container"),
        pytest.param([], [], id="empty"),
    ],
)
def test_select_distinct_keeps_one_box_per_object(ranked, expected):
    boxes, scores = [box for box, _ in ranked], [score for _, score in ranked]
    assert select_distinct(boxes, scores, 200, 200).tolist() == expected


@given(st.integers(0, 2**16), st.floats(0.5, 1))
def test_min_score_only_shortens_the_list(seed, min_score):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 60, (80, 2))
    boxes = np.float32(np.hstack([corners, corners + rng.uniform(2, 40, (80, 2))]))
    scores = np.float32(np.sort(rng.uniform(0.5, 1, 80))[::-1])
    unfiltered = select_distinct(boxes, scores, 100, 100)
    assert np.triu(box_iou(*[boxes[unfiltered]] * 2), 1).max() < 0.5
    expected = unfiltered[scores[unfiltered] >= min_score]
    assert np.array_equal(select_distinct(boxes, scores, 100, 100, min_score), expected)


def test_each_of_90000_objects_keeps_its_better_box():
    corners = 20 * np.indices((300, 300)).reshape(2, -1).T
    objects = np.hstack([corners, corners + 12])
    scores = np.linspace(1, 0.5, 2 * len(objects))
    kept = select_distinct(np.vstack([objects, objects + 1]), scores, 6000, 6000)
    assert np.array_equal(kept, np.arange(len(objects)))
