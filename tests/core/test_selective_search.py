import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.segmentation import felzenszwalb

from boxscout_core import Strategies, box_iou, selective_search
from boxscout_core.selectivesearch import PRESETS, _regions
from boxscout_core.selectivesearch._graph import PixelGraph
from boxscout_core.selectivesearch._grouping import Adjacency, merge_regions
from boxscout_core.selectivesearch._segmentation import segment_graph
from boxscout_core.selectivesearch.colour_spaces import COLOUR_SPACES, compute_smoothed_planes
from tests.core import grouping_oracle as oracle
from tests.helpers import ODD_SIZES, assert_valid_boxes, make_noise


def compute_rand_error(first, other):
    """1 minus the F-score of the pairs of pixels that share a region."""
    labellings = (first * (other.max() + 1) + other, first, other)
    both, *separate = (np.square(np.unique(x, return_counts=True)[1]).sum() for x in labellings)
    return 1 - 2 * both / sum(separate)


def build_hierarchy(planes, k, terms):
    labels, borders = segment_graph(PixelGraph(planes, False), k, k)
    count = labels.max() + 1
    sizes, boxes = _regions.measure_regions(labels, count)
    both = _regions.compute_histograms(labels, count, _regions.compute_sample_bins(planes))
    selected = [histogram for term, histogram in zip("CT", both, strict=True) if term in terms]
    return labels, *merge_regions(
        sizes, boxes, selected, Adjacency(borders, count), "S" in terms, "F" in terms
    )


@pytest.mark.parametrize("terms", ["CTSF", "TSF", "C", "F", "S"])
@pytest.mark.parametrize("space", ["lab", "intensity"])
def test_each_merge_is_the_oracles_most_similar_pair(photo, terms, space):
    planes = compute_smoothed_planes(np.ascontiguousarray(photo[::5, ::5]), space, 0.8)
    labels, boxes, parents = build_hierarchy(planes, 30, terms)
    masks = [labels == label for label in range(labels.max() + 1)]
    regions = {
        i: oracle.Region(m, *oracle.compute_histograms(planes, m)) for i, m in enumerate(masks)
    }
    assert len(regions) > 8
    assert boxes[: len(masks)].tolist() == [region.box for region in regions.values()]
    for merged in range(len(masks), len(boxes)):
        first, other = np.flatnonzero(parents == merged)
        pairs = oracle.score_adjacent_pairs(regions, terms)
        # Ties, and the kernel's 16-bit histograms, leave a choice among the very best.
        assert pairs[first, other] > max(pairs.values()) - 2e-3
        regions[merged] = regions.pop(first).merge_with(regions.pop(other))
        assert boxes[merged].tolist() == regions[merged].box
    assert len(regions) == 1


@pytest.mark.parametrize("k", [50, 300])
def test_segmentation_agrees_with_scikit_image(photo, k):
    actual, _ = segment_graph(PixelGraph(compute_smoothed_planes(photo, "rgb", 0.8), True), k, k)
    expected = felzenszwalb(photo, scale=k, sigma=0.8, min_size=k)
    assert actual.max() == pytest.approx(expected.max(), rel=0.12)
    # Rounding the weights reorders near ties, and so moves some borders.
    assert compute_rand_error(expected, actual) < 0.2


def test_segmentation_of_flat_tiles_is_exactly_scikit_images():
    tiles = make_noise(6, 5).repeat(12, 0).repeat(12, 1)
    actual, _ = segment_graph(PixelGraph(compute_smoothed_planes(tiles, "rgb", 0), True), 100, 100)
    expected = felzenszwalb(tiles, scale=100, sigma=0, min_size=100)
    assert actual.max() == expected.max() == 29
    assert compute_rand_error(expected, actual) == 0


@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 60), st.integers(0, 99))
def test_n_regions_give_a_tree_of_2n_minus_1_nodes(width, height, k, seed):
    labels, boxes, parents = build_hierarchy(
        compute_smoothed_planes(make_noise(width, height, seed), "hsv", 0.8), k, "CTSF"
    )
    count = labels.max() + 1
    assert np.bincount(labels.ravel()).min() >= min(k, width * height)
    assert len(boxes) == 2 * count - 1
    assert boxes[-1].tolist() == [0, 0, width, height]
    assert np.bincount(parents[:-1])[count:].tolist() == [2] * (count - 1)


def test_a_region_with_many_neighbours_gives_a_valid_hierarchy():
    spots = (np.indices((300, 300)) % 12 < 6).all(0)
    labels, boxes, parents = build_hierarchy(spots[None].astype(np.float32) * 255, 20, "CTSF")
    assert labels.max() == 25 * 25
    assert (parents[:-1] > np.arange(len(boxes) - 1)).all()
    assert boxes[-1].tolist() == [0, 0, 300, 300]


@given(
    size=st.tuples(st.integers(1, 80), st.integers(1, 80)),
    space=st.sampled_from(list(COLOUR_SPACES)),
    terms=st.sampled_from(["CTSF", "T", "F"]),
    k=st.sampled_from([1, 50, 1000]),
    sigma=st.sampled_from([0, 0.8, 10]),
    diagonals=st.booleans(),
)
def test_boxes_are_inside_and_distinct(size, space, terms, k, sigma, diagonals):
    image = make_noise(*size)[::-1]
    image.flags.writeable = False
    boxes, scores = selective_search(image, Strategies((space,), (terms,), (k,), sigma, diagonals))
    assert_valid_boxes(boxes, scores, *size)
    assert len(np.unique(boxes, axis=0)) == len(boxes) > 0


@pytest.mark.parametrize(("width", "height"), ODD_SIZES)
@pytest.mark.parametrize("preset", PRESETS)
def test_extreme_image_sizes_give_valid_boxes(width, height, preset):
    assert_valid_boxes(*selective_search(make_noise(width, height), preset), width, height)
    flat = np.full((height, width, 3), 255, np.uint8)
    assert selective_search(flat, preset)[0].tolist() == [[0, 0, width, height]]


def test_an_object_of_two_colours_gets_a_box():
    image = np.full((120, 160, 3), (20, 120, 30), np.uint8)
    image[30:60, 90:140], image[60:100, 90:140] = (250, 20, 20), (200, 20, 90)
    assert box_iou(selective_search(image)[0], [[90, 30, 140, 100]]).max() > 0.9


@pytest.mark.parametrize("scale", [0.25, 0.6, 1])
def test_downscaled_search_returns_image_coordinates(scale):
    image = np.full((701, 1103, 3), (20, 120, 30), np.uint8)
    image[130:420, 777:1000] = (250, 20, 20)
    boxes, scores = selective_search(image, Strategies(scale=scale))
    assert_valid_boxes(boxes, scores, 1103, 701)
    assert np.array_equal(boxes, boxes.round())
    assert [0, 0, 1103, 701] in boxes.tolist()
    assert box_iou(boxes, [[777, 130, 1000, 420]]).max() > 0.95


def test_a_small_image_is_not_downscaled(photo):
    full_size, downscaled = (
        selective_search(photo[:, :256], Strategies(scale=x))[0] for x in (1, 0.25)
    )
    assert np.array_equal(full_size, downscaled)


def test_ranking_depends_only_on_the_seed(photo):
    boxes, scores = selective_search(photo, "quality")
    threaded = selective_search(photo, "quality", threads=3)
    assert np.array_equal(boxes, threaded[0])
    assert np.array_equal(scores, threaded[1])
    reseeded, _ = selective_search(photo, "quality", seed=1)
    assert not np.array_equal(boxes, reseeded)
    assert np.array_equal(np.unique(boxes, axis=0), np.unique(reseeded, axis=0))


@pytest.mark.parametrize(
    "arguments",
    [{"colour_spaces": ("cmyk",)}, {"similarities": "CT"}, {"ks": ()}, {"ks": (0,)}, {"scale": 2}],
)
def test_bad_strategies_name_the_cause(arguments):
    with pytest.raises(ValueError, match=f"^{next(iter(arguments))}? must"):
        Strategies(**arguments)
