import io

import numpy as np
import pytest
from PIL import Image

from boxscout import InvalidInputError, Options, Proposer
from boxscout.pipeline.auto_tiles import search_coarse_to_fine
from boxscout.pipeline.decoding import DecodedImage
from boxscout.pipeline.images import Limits, crop_and_resize
from boxscout.pipeline.options import RefineOptions
from boxscout.pipeline.plan import make_view_plan
from boxscout.pipeline.views import plan_auto_tiles, plan_views
from boxscout_models.refiner.ranked import RankedBoxes

SIZE = 4000, 3000
VIEW_PLAN = make_view_plan(Options(tile="auto", max_side=640))
VIEWS = plan_views(SIZE, VIEW_PLAN._replace(tile=512))


def test_automatic_tiles_are_those_of_512_pixels_or_fewer_than_the_limit():
    assert plan_views(SIZE, VIEW_PLAN) == VIEWS[:1]
    assert plan_auto_tiles(VIEWS[0], VIEW_PLAN) == VIEWS[1:]
    assert 30 < len(plan_auto_tiles(VIEWS[0], VIEW_PLAN, max_tiles=50)) <= 50
    assert plan_auto_tiles(VIEWS[0], VIEW_PLAN._replace(max_auto_tiles=0), max_tiles=50) == []
    assert plan_auto_tiles(plan_views((600, 400), VIEW_PLAN)[0], VIEW_PLAN) == []


@pytest.mark.parametrize(
    ("side", "score", "whole_score", "searches_finer_tiles"),
    [(50, 0.9, 0.1, True), (50, 0.9, 0.9, False), (50, 0.3, 0.1, False), (100, 0.9, 0.1, False)],
)
def test_finer_tiles_are_searched_only_around_added_small_objects(
    side, score, whole_score, searches_finer_tiles
):
    box, searched = np.float32([[200, 200, 200 + side, 200 + side]]), []

    def search_view(index):
        searched.append(index)
        scores = np.float32([{0: whole_score, 1: score}.get(index, 0)])
        return RankedBoxes(
            VIEWS[index].map_from_image(box).clip(0, 512) + np.float32([0, 0, 1, 1]), scores, scores
        )

    results = search_coarse_to_fine(VIEWS, lambda indexes: list(map(search_view, indexes)), 0.5)
    expected = [
        index
        for index, view in enumerate(VIEWS)
        if view.level < 2 or (searches_finer_tiles and max(view.box[:2]) < VIEWS[1].box[2])
    ]
    assert searched == expected
    assert [index for index, ranked in enumerate(results) if len(ranked.boxes)] == expected


def test_a_sharp_image_gets_the_result_of_tiles(proposer, photo):
    file = io.BytesIO()
    Image.fromarray(photo).save(file, "PNG")
    result = proposer.propose(file, tile="auto", max_side=128, labels=True)
    expected = proposer.propose(photo, tile=512, max_side=128, labels=True)
    assert "merge" in result.timings
    assert np.array_equal(result.boxes, expected.boxes)
    assert result.labels == expected.labels
    refined = [
        proposer.refine(photo, result.boxes[:3], tile=x, max_side=128) for x in ("auto", 512)
    ]
    assert np.array_equal(refined[0].boxes, refined[1].boxes)


def test_tiles_of_a_lowered_resolution_show_the_same_regions(photo):
    pixels, plan = np.tile(photo, (4, 16, 1)), VIEW_PLAN._replace(max_auto_tiles=4)
    image = DecodedImage(pixels, "rgb", Limits(), plan)
    assert 2 <= len(image.views) <= 5
    for view in image.views:
        expected = crop_and_resize(Image.fromarray(pixels), view.box, view.size)
        assert np.abs(image.extract_pixels(view) - np.float32(expected)).mean() < 6


def test_an_enlarged_or_blank_image_gets_the_untiled_result(proposer, photo):
    for image in (Image.fromarray(photo).resize((3600, 2400)), Image.new("RGB", (2000, 3))):
        result, expected = (proposer.propose(image, tile=tile) for tile in ("auto", 0))
        assert "merge" not in result.timings
        assert np.array_equal(result.boxes, expected.boxes)


@pytest.mark.parametrize("value", ["automatic", -1, 2049, 1.5])
def test_an_invalid_tile_gets_one_message(value):
    with pytest.raises(
        InvalidInputError, match=r"^tile: must be auto, auto-large, or an integer from 0 to 2048$"
    ):
        Options.parse({"tile": value})


def test_the_default_is_auto_only_over_twice_max_side(proposer, photo):
    side = max(photo.shape) // 2
    tiled, untiled = (proposer.propose(photo, max_side=x) for x in (side - 1, side))
    assert (tiled.options["tile"], "merge" in tiled.timings) == ("auto-large", True)
    assert (untiled.options["tile"], "merge" in untiled.timings) == ("auto-large", False)


def test_an_added_refiner_and_refine_keep_their_default(make_retuned_model):
    proposer = Proposer("cpu", 1, models=[make_retuned_model()])
    assert proposer.resolve_options(Options()).tile is None
    assert proposer.resolve_options(Options(refiner="fast")).tile == "auto-large"
    assert proposer.resolve_options(RefineOptions(refiner="fast")).tile is None
