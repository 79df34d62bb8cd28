import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from boxscout import Options, Proposer, TooLargeError
from boxscout.pipeline import backbone_cache
from boxscout.pipeline.merging import merge_views
from boxscout.pipeline.options import MAX_VIEW_PIXELS
from boxscout.pipeline.views import View, find_finest_views, plan_views
from boxscout_core import box_iou
from boxscout_models.refiner.ranked import RankedBoxes
from boxscout_models.refiner.refiner import Refiner
from tests.helpers import assert_valid_boxes, make_noise, make_png_with_header_size

# At this size the whole-image pass sees next to nothing of the small cups.
SMALL = {"max_side": 64, "tile": 256}
CUPS = np.float32([[37, 8, 240, 195]]) * 0.3 + np.float32([[20, 20] * 2, [205, 150] * 2])


@pytest.fixture(scope="module")
def table(photo):
    """Two small cups on 460 x 256 pixels. The second lies across a tile's border."""
    canvas = Image.new("RGB", (460, 256), (150, 90, 50))
    for corner in ((20, 20), (205, 150)):
        canvas.paste(Image.fromarray(photo).resize((90, 60)), corner)
    return np.asarray(canvas)


@given(
    st.tuples(st.integers(1, 5000), st.integers(1, 5000)),
    st.sampled_from([200, 512, 1000]),
    st.sampled_from([0, 0.2, 0.5]),
)
def test_the_finest_tiles_cover_the_image_at_full_resolution(size, tile, overlap):
    views = plan_views(size, Options(tile=tile, tile_overlap=overlap))
    assert (len(views) > 1) == (max(size) > min(tile, 512))
    if len(views) == 1:
        return
    assert views[0].box == (0, 0, *size)
    finest = [view for view in views if view.level == views[-1].level]
    for axis, length in enumerate(size):
        spans = np.array(sorted({view.box[axis::2] for view in finest}))
        assert (spans[0, 0], spans[-1, 1]) == (0, length)
        assert set(np.diff(spans).flat) == {x.size[axis] for x in finest} == {min(tile, length)}
        assert (spans[:-1, 1] - spans[1:, 0] >= overlap * tile - 1).all()


def test_a_large_image_gets_intermediate_scales_and_a_linear_tile_count():
    small, large = (plan_views((4000 * x, 3000 * x), Options(tile=512)) for x in (1, 2))
    scales = sorted({view.size[0] / (view.box[2] - view.box[0]) for view in large})
    assert scales[-1] == 1
    assert (np.divide(scales[1:], scales[:-1]) <= 3).all()
    assert len(large) < 4 * len(small)


@pytest.mark.parametrize("tile", [None, 1024])
def test_refiner_view_size_is_bounded(tile):
    views = plan_views((3840, 3240), Options(max_side=None, tile=tile))
    assert max(math.prod(view.size) for view in views) <= MAX_VIEW_PIXELS
    assert views[-1].box[0] == 3840 - (tile or 512)
    assert len(plan_views((1920, 1080), Options(max_side=None))) == 1


def test_only_an_interior_tile_border_drops_a_box():
    tile = View((0, 0, 100, 100), (100, 100), (180, 100))
    boxes = np.float32([[0, 0, 20, 100], [70, 40, 99, 60]])
    assert tile.compute_score_weights(boxes).tolist() == [1, 0]


def test_an_object_in_two_tiles_is_returned_once():
    views = [View((x, 0, x + 100, 100), (100, 100), (150, 100)) for x in (0, 50)]
    parts = [
        RankedBoxes(np.float32([[60, 10, 90, 40], [5, 5, 20, 20]]), np.float32([0.7, 0.5])),
        RankedBoxes(np.float32([[11, 10, 40, 40], [70, 5, 90, 20]]), np.float32([0.8, 0.6])),
    ]
    assert merge_views(views, parts, 0.8)[1].rows.tolist() == [2, 3, 1]


def test_merging_raises_supported_scores_and_lowers_those_of_tiny_boxes():
    views = [View((x, 0, x + 100, 100), (100, 100), (150, 100)) for x in (0, 50)]
    parts = [
        RankedBoxes(np.float32([[5, 5, 37, 37], [60, 10, 92, 42]]), np.float32([0.6, 0.55])),
        RankedBoxes(np.float32([[10, 10, 42, 43]]), np.float32([0.5])),
    ]
    result, _ = merge_views(views, parts, 0.8)
    assert result.boxes.tolist() == [[60, 10, 92, 42], [5, 5, 37, 37]]
    assert result.scores[1] == np.float32(0.6)
    speck, small = views[0].compute_score_weights(np.float32([[9, 9, 15, 15], [9, 9, 49, 49]]))
    assert speck < small == 1


def test_a_higher_min_score_gives_a_prefix_of_a_tiled_result(proposer, table):
    unfiltered = proposer.propose(table, **SMALL)
    prefix = proposer.propose(table, min_score=float(unfiltered.scores[4]), **SMALL)
    assert np.array_equal(prefix.boxes, unfiltered.boxes[:5])


def test_an_input_box_is_assigned_to_the_finest_containing_view():
    views = plan_views((4000, 3000), Options(tile=512))
    boxes = np.float32([[500, 500, 530, 530], [0, 0, 700, 700], [500, 500, 3000, 2500]])
    widths = [
        views[index].box[2] - views[index].box[0] for index in find_finest_views(views, boxes)
    ]
    assert widths[0] == 512 < widths[1] < widths[2] == 4000


def test_tiles_detect_small_objects_for_any_top_k_and_thread_count(proposer, table):
    unfiltered = proposer.propose(table, top_k=None, labels=True, features=True, **SMALL)
    assert_valid_boxes(unfiltered.boxes, unfiltered.scores, 460, 256)
    assert box_iou(CUPS, unfiltered.boxes[:30]).max(1).min() > 0.6
    assert len(unfiltered.labels) == len(unfiltered.features) == len(unfiltered)
    assert np.triu(box_iou(*[unfiltered.boxes] * 2), 1).max() < unfiltered.options["nms_iou"] + 0.01
    prefix = Proposer("cpu", 2).propose(table, top_k=7, labels=True, **SMALL)
    assert np.array_equal(prefix.boxes, unfiltered.boxes[:7])
    assert prefix.labels == unfiltered.labels[:7]


@pytest.mark.parametrize("method", ["edge-boxes", "selective-search"])
def test_tiles_work_without_a_refiner(proposer, table, method):
    result = proposer.propose(table, method=method, refiner="none", top_k=300, **SMALL)
    assert_valid_boxes(result.boxes, result.scores, 460, 256)
    assert box_iou(CUPS, result.boxes).max(1).min() > 0.5


@pytest.mark.parametrize("options", [{"distinct": True, "labels": True}, {"refiner": "none"}])
@pytest.mark.parametrize(("width", "height"), [(1, 1), (900, 1), (8, 900), (129, 2)])
def test_unusual_image_sizes_give_valid_tiled_boxes(proposer, options, width, height):
    for image in (make_noise(width, height), make_noise(width, height) * 0):
        result = proposer.propose(image, tile=128, tile_overlap=0, max_side=96, **options)
        assert_valid_boxes(result.boxes, result.scores, width, height)


def test_an_image_that_fits_one_view_is_not_tiled(proposer, photo):
    assert np.array_equal(proposer.propose(photo, tile=512).boxes, proposer.propose(photo).boxes)


def test_tiled_refine_preserves_input_order(proposer, table):
    rough = np.vstack([CUPS[::-1] + np.float32([-5, -5, 5, 5]), [0, 0, 400, 250]])
    result = proposer.refine(table, rough, labels=["b", "a", "all"], features=True, **SMALL)
    assert (result.labels, result.indexes.tolist()) == (["b", "a", "all"], [0, 1, 2])
    assert box_iou(result.boxes, rough).diagonal().min() > 0.5
    assert len(proposer.refine(table, [], **SMALL)) == 0


def test_too_many_tiles_are_refused_from_the_header(make_retuned_model):
    limited = Proposer("cpu", 1, models=[make_retuned_model(tile=512)], max_tiles=100)
    with pytest.raises(
        TooLargeError, match=r"makes \d+ tiles of 512 pixels, over the limit of 100"
    ):
        limited.propose(make_png_with_header_size(9000), refiner="mine")


def test_tile_objectness_weight_changes_only_a_tiled_search(proposer, make_retuned_model, table):
    custom_proposer = Proposer("cpu", 1, models=[make_retuned_model(tile_any_object_share=None)])
    for options in (SMALL, {}):
        both = [
            custom_proposer.propose(table, refiner=x, **options).scores for x in ("mine", "fast")
        ]
        assert np.array_equal(*both) == (not options)


def test_a_crowded_image_returns_more_than_100_objects(make_retuned_model):
    ys, xs = np.indices((512, 512))
    discs = np.where(np.hypot(xs % 32 - 16, ys % 32 - 16) < 12, 40, 220).astype(np.uint8)
    custom_proposer = Proposer(
        "cpu", 1, models=[make_retuned_model(max_side=192, tile=160, distinct_score=0)]
    )
    assert len(custom_proposer.propose(discs, refiner="mine", distinct=True, max_size=40)) > 100


def test_columns_are_computed_only_for_returned_boxes(proposer, table, monkeypatch):
    expected = proposer.propose(table, top_k=12, features=True, labels=True, **SMALL)
    box_counts, extract = [], Refiner.extract_box_features
    monkeypatch.setattr(
        Refiner, "extract_box_features", lambda *x: box_counts.append(len(x[2])) or extract(*x)
    )
    monkeypatch.setattr(backbone_cache, "_MAX_CACHED_VIEWS", 1)
    result = proposer.propose(table, top_k=12, features=True, labels=True, **SMALL)
    assert (sum(box_counts), len(box_counts) > 1) == (12, True)
    assert result.to_dict() == expected.to_dict()
