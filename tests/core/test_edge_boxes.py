import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from boxscout_core import box_iou, edge_boxes, thin_edges
from boxscout_core.edgeboxes import LIMITS, PRESETS
from boxscout_core.edgeboxes._groups import EdgeGroups
from tests.core.edge_box_oracle import Oracle
from tests.helpers import ODD_SIZES, assert_valid_boxes


def draw_outline(strength, x1, y1, x2, y2):
    strength[[y1, y2 - 1], x1:x2] = strength[y1:y2, [x1, x2 - 1]] = 1


def smooth_and_thin(strength):
    return thin_edges(ndimage.gaussian_filter(strength, 1) * 2)


def make_random_edges(width, height, seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).random((height, width)), 2.5)
    return thin_edges((field - field.min()) / max(np.ptp(field), 1e-9))


def assert_scores_match_oracle(magnitude, orientation, **parameters):
    boxes, scores = edge_boxes(magnitude, orientation, 60, min_area=200, **parameters)
    labels = EdgeGroups(magnitude, orientation, 0.1).get_label_map()
    oracle = Oracle(labels, magnitude, orientation, **parameters)
    assert len(boxes) > 10
    np.testing.assert_allclose(
        scores, [oracle.score_box(box) for box in boxes], rtol=1e-3, atol=1e-6
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("parameters", [{}, {"gamma": 5.0, "kappa": 1.3}])
def test_scores_equal_the_oracle(seed, parameters):
    assert_scores_match_oracle(*make_random_edges(90 + seed, 71 - seed, seed), **parameters)


def test_scores_equal_the_oracle_on_a_photograph(proposer, photo):
    assert_scores_match_oracle(*proposer.edges(photo))


def test_groups_are_connected_and_have_the_minimum_mass():
    magnitude, orientation = make_random_edges(120, 90, 0)
    labels = EdgeGroups(magnitude, orientation, 0.1).get_label_map()
    assert labels.max() > 20
    assert (magnitude[labels > 0] > 0.1).all()
    for group in range(1, labels.max() + 1):
        assert ndimage.label(labels == group, np.ones((3, 3)))[1] == 1
        assert magnitude[labels == group].sum() >= 0.5


@pytest.mark.parametrize("preset", PRESETS)
def test_the_best_box_is_the_closed_contour(preset):
    strength = np.zeros((150, 220))
    draw_outline(strength, 120, 30, 190, 90)
    strength[120] = 1  # stronger in sum, but no box holds it tightly
    alpha, beta = PRESETS[preset]
    boxes, _ = edge_boxes(*smooth_and_thin(strength), alpha=alpha, beta=beta)
    assert box_iou(boxes[:1], [[120, 30, 190, 90]]) > 0.85
    assert np.triu(box_iou(boxes, boxes), 1).max() <= beta + 1e-6


def test_adaptive_nms_lowers_the_overlap_of_later_boxes():
    boxes, _ = edge_boxes(*make_random_edges(200, 150, 1), 200, beta=0.9, eta=0.98, min_area=200)
    overlap = np.triu(box_iou(boxes, boxes), 1).max(0)
    assert overlap[:10].max() > 0.6
    assert overlap[40:].max() <= 0.5 + 1e-6


@pytest.mark.parametrize("degrees", [0, 30, 90, 135])
def test_thinning_leaves_one_ridge_with_its_normal(degrees):
    angle = np.radians(degrees)
    ys, xs = np.mgrid[-20:21, -20:21]
    distance = xs * np.cos(angle) + ys * np.sin(angle)
    magnitude, orientation = thin_edges(np.exp(-(distance**2) / 8))
    ridge = (magnitude > 0) & (np.hypot(xs, ys) < 12)
    assert ridge.sum() >= 17
    assert np.abs(distance[ridge]).max() < 0.8
    assert np.abs(np.sin(orientation[ridge] - angle)).max() < 0.05
    assert ((orientation >= 0) & (orientation < np.pi)).all()


@pytest.mark.parametrize(("width", "height"), ODD_SIZES)
@pytest.mark.parametrize("fill", ["empty", "full", "noise"])
def test_extreme_image_sizes_give_valid_boxes(width, height, fill):
    noise = np.random.default_rng(0).random((height, width))
    magnitude = {"empty": 0 * noise, "full": 1 + 0 * noise, "noise": noise}[fill]
    boxes, scores = edge_boxes(magnitude, noise * np.pi)
    assert_valid_boxes(boxes, scores, width, height)
    assert fill != "empty" or not len(boxes)


@given(
    width=st.integers(1, 90),
    height=st.integers(1, 90),
    seed=st.integers(0, 99),
    scale=st.sampled_from([1, -1, 1e30, 1e-30]),
    parameters=st.fixed_dictionaries(
        {}, optional={name: st.sampled_from(limits) for name, limits in LIMITS.items()}
    ),
)
def test_finite_maps_and_valid_parameters_give_valid_boxes(width, height, seed, scale, parameters):
    values = np.random.default_rng(seed).random((2, width, 2 * height)) * scale
    values.flags.writeable = False
    magnitude, orientation = values[:, :, ::2].transpose(0, 2, 1)
    assert_valid_boxes(*edge_boxes(magnitude, orientation, **parameters), width, height)
    assert_valid_boxes(*edge_boxes(*thin_edges(magnitude), **parameters), width, height)


@pytest.mark.parametrize(
    ("magnitude", "parameters", "cause"),
    [
        (np.full((4, 4), np.nan), {}, "NaN"),
        (np.full((4, 4), np.inf), {}, "infinity"),
        (np.zeros((4, 5)), {}, "differ in shape"),
        (np.zeros(4), {}, "shape"),
        (np.zeros((0, 4)), {}, "pixels a side"),
        (np.zeros((4, 4)), {"alpha": 1}, "alpha"),
        (np.zeros((4, 4)), {"max_boxes": 0}, "max_boxes"),
    ],
)
def test_bad_input_names_the_cause(magnitude, parameters, cause):
    with pytest.raises(ValueError, match=cause):
        edge_boxes(magnitude, np.zeros((4, 4)), **parameters)
