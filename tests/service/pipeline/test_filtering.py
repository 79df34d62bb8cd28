import cv2
import numpy as np
import pytest


def make_background(width, height):
    return np.random.default_rng(1).normal(200, 4, (height, width, 3)).astype(np.uint8)


def test_distinct_uses_the_refiners_threshold(proposer, photo):
    unfiltered = proposer.propose(photo, distinct=True, min_score=0)
    result = proposer.propose(photo, distinct=True)
    threshold = proposer.catalog.get_tuning("fast").distinct_score
    assert result.options["min_score"] == threshold
    assert 0 < len(result) < 10
    assert np.array_equal(result.boxes, unfiltered[unfiltered.scores >= threshold].boxes)
    assert np.array_equal(proposer.propose(photo, distinct=True, top_k=1).boxes, result.boxes[:1])


def test_distinct_returns_the_object_of_a_close_up(proposer):
    image = cv2.ellipse(
        make_background(240, 180), (120, 90), (119, 89), 0, 0, 360, (40, 90, 20), -1
    )
    (box,) = proposer.propose(image, distinct=True).xywh
    assert (box[2:] > (210, 155)).all()


@pytest.mark.parametrize(
    "options", [{"max_size": 30}, {"min_size": 110}, {"refiner": "none", "max_size": 45}], ids=str
)
def test_size_filter_returns_top_k_boxes_if_there_are_that_many(proposer, photo, options):
    unlimited = proposer.propose(photo, top_k=None, **options)
    top_k = min(100, len(unlimited))
    result = proposer.propose(photo, top_k=top_k, **options)
    assert top_k > 10
    assert np.array_equal(result.boxes, unlimited.boxes[:top_k])
