import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boxscout_core import thin_edges
from boxscout_core.edges._splits import find_best_split
from boxscout_core.edges.channels import CHANNELS, PATCH_SIDE, compute_channels
from boxscout_core.edges.forest import LEAF_THRESHOLD, NODE, Forest
from tests.helpers import make_noise


@pytest.fixture(scope="module")
def forest(proposer):
    return proposer.catalog.get_forest()


@pytest.mark.parametrize("sharpen", [0, 1, 2])
@pytest.mark.parametrize("multiscale", [False, True])
def test_step_gives_one_strong_edge_at_its_position(forest, sharpen, multiscale):
    image = np.full((80, 100, 3), (30, 60, 160), np.uint8)
    image[:, 60:] = (220, 180, 40)
    magnitude, _ = thin_edges(forest.detect_edges(image, sharpen, multiscale))
    assert (np.abs(magnitude[20:60].argmax(1) - 59.5) <= 1.5).all()
    assert magnitude[20:60].max(1).min() > 0.3
    assert magnitude[:, :45].max() < 0.05


@given(st.integers(1, 60), st.integers(1, 60), st.integers(0, 2), st.booleans())
def test_any_image_size_is_accepted(forest, width, height, sharpen, multiscale):
    strength = forest.detect_edges(make_noise(width, height)[:, ::-1], sharpen, multiscale)
    assert strength.shape == (height, width)
    assert (strength >= 0).all()


def test_channels_distinguish_orientations():
    stripes = np.zeros((64, 64, 3), np.uint8)
    stripes[:, np.arange(64) % 16 < 8] = 255
    vertical, horizontal = (
        compute_channels(np.ascontiguousarray(image))[4:8].mean((1, 2))
        for image in (stripes, stripes.transpose(1, 0, 2))
    )
    assert (vertical.argmax(), horizontal.argmax()) == (0, 2)
    assert compute_channels(stripes).shape == (2 * CHANNELS + 1, 32 + PATCH_SIDE, 32 + PATCH_SIDE)


def test_a_window_follows_the_threshold():
    # One split on lightness at the window's centre; only the bright side predicts an edge.
    centre = PATCH_SIDE // 2 * (PATCH_SIDE + 1)
    nodes = np.array([(centre, 128, 1), (0, LEAF_THRESHOLD, ~0), (0, LEAF_THRESHOLD, ~1)], NODE)
    patches = np.zeros((2, 16, 16), np.uint8)
    patches[1, 8:] = 1
    image = np.zeros((40, 80, 3), np.uint8)
    image[:, 40:] = 255
    strength = Forest(nodes, [0, 0], patches).detect_edges(image)
    assert strength[:, :25].max() == 0
    assert strength[10:30, 50:].min() > 0


@pytest.mark.parametrize("node", [(0, 0, 0), (0, 0, 5), (0, LEAF_THRESHOLD, ~3), (0, 0, ~0)])
def test_out_of_bounds_indexes_are_rejected(node):
    with pytest.raises(ValueError, match="do not describe a forest"):
        Forest(np.array([node], NODE), [0, 0], np.zeros((1, 16, 16), np.uint8))


def test_the_best_split_has_the_largest_gini_gain():
    rng = np.random.default_rng(0)
    values = rng.integers(0, 40, (200, 6), np.uint8)
    classes = (values[:, 4] + rng.integers(0, 15, 200) > 25).astype(np.uint8)

    def compute_impurity(feature, level):
        sides = [classes[values[:, feature] <= level], classes[values[:, feature] > level]]
        return sum(len(s) * s.var() if len(s) >= 8 else np.inf for s in sides)

    split = find_best_split(values, np.arange(200), classes, np.arange(6), 8)
    assert compute_impurity(*split) == pytest.approx(
        min(compute_impurity(*pair) for pair in np.ndindex(6, 40))
    )
