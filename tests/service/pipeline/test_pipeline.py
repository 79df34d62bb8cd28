from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data

from boxscout import BoxscoutError, InvalidInputError, Options, Proposer
from boxscout.pipeline.backbone import run_backbone
from boxscout.pipeline.candidates import ProposalMethods
from boxscout_core import Strategies, box_iou, edge_boxes
from boxscout_core.edgeboxes import LIMITS
from boxscout_models.refiner.refiner import Refiner
from tests.helpers import ODD_SIZES, assert_valid_boxes, encode_image, make_noise
from tests.service.pipeline.tensors import Tensor

CUP = [37, 8, 240, 195]  # with its saucer
ASTRONAUT = [20, 15, 365, 512]
VARIANTS = [
    {},
    {"refiner": "accurate"},
    {"cascade": True, "labels": True},
    {"method": "dense"},
    {"max_size": 260},
    {"refiner": "none"},
    {"refiner": "none", "edges": "forest"},
    {"method": "selective-search"},
    {"method": "selective-search", "refiner": "none"},
    {"method": "combined", "refine_steps": 2},
    {"method": "combined", "refiner": "none"},
]


def assert_valid_result(result):
    assert_valid_boxes(result.boxes, result.scores, result.width, result.height)
    assert (result.ious is None) == (result.options["refiner"] == "none")


def test_the_first_boxes_are_the_objects(proposer, photo):
    assert box_iou(proposer.propose(photo, top_k=5).boxes, [CUP]).max() > 0.7
    helmet = [278, 343, 505, 512]
    actual = proposer.propose(data.astronaut(), top_k=10).boxes
    assert box_iou(actual, [ASTRONAUT, helmet]).max(0).min() > 0.6


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_each_method_finds_the_cup_and_a_smaller_top_k_is_a_prefix(proposer, photo, options):
    unfiltered = proposer.propose(photo, top_k=None, **options)
    assert_valid_result(unfiltered)
    assert box_iou(unfiltered.boxes[:1000], [CUP]).max() > 0.7
    for top_k in (1, 10, 100, 300, 1000, 1500):
        result = proposer.propose(photo, top_k=top_k, **options)
        # Up to 100 there is no second search, and the cascade may leave fewer.
        count = len(result) if top_k == 100 and options.get("cascade") else top_k
        assert np.array_equal(result.boxes, unfiltered.boxes[:count])
        assert np.array_equal(result.scores, unfiltered.scores[:count])


def test_a_large_top_k_runs_a_second_search(proposer):
    assert len(proposer.propose(data.coffee(), top_k=500)) == 500
    assert len(proposer.propose(data.coffee(), refiner="none", top_k=2000)) == 2000


@pytest.mark.parametrize("options", VARIANTS, ids=str)
@pytest.mark.parametrize(("width", "height"), ODD_SIZES)
def test_unusual_sizes_and_uniform_or_noise_images_give_valid_boxes(
    proposer, options, width, height
):
    for image in (
        make_noise(width, height),
        make_noise(width, height) // 100 + 120,
        make_noise(width, height) * 0,
    ):
        result = proposer.propose(image, **options)
        assert (result.width, result.height) == (width, height)
        assert_valid_result(result)


def test_boxes_are_in_input_image_coordinates(proposer, photo):
    large = np.asarray(Image.fromarray(photo).resize((3000, 2000)))
    assert box_iou(proposer.propose(large, top_k=5).boxes / 10, [CUP]).max() > 0.7


def test_a_path_bytes_and_an_array_agree(proposer, tmp_path):
    image = data.coffee()
    (path := tmp_path / "a.png").write_bytes(encode_image(image))
    expected = proposer.propose(image).boxes
    for source in (path, np.str_(path), path.read_bytes(), np.asfortranarray(image)):
        assert np.array_equal(proposer.propose(source).boxes, expected)


def test_result_is_independent_of_thread_count(proposer, photo):
    expected = proposer.propose(photo, method="combined").boxes
    assert np.array_equal(Proposer("cpu", 2).propose(photo, method="combined").boxes, expected)
    fresh = Proposer("cpu", 1)
    with ThreadPoolExecutor(8) as pool:
        for result in pool.map(lambda _: fresh.propose(photo, method="combined"), range(16)):
            assert np.array_equal(result.boxes, expected)


def test_score_size_and_nms_filters_apply(proposer, photo):
    unfiltered = proposer.propose(photo, top_k=None)
    threshold = float(unfiltered.scores[20])
    assert np.array_equal(proposer.propose(photo, min_score=threshold).boxes, unfiltered.boxes[:21])
    large = proposer.propose(photo, min_size=80).boxes
    assert (large[:, 2:] - large[:, :2]).min() >= 80
    small = proposer.propose(photo, max_size=50, top_k=5)
    assert (len(small), small.xywh[:, 2:].max() <= 50) == (5, True)
    for refiner in ("fast", "none"):
        boxes = proposer.propose(photo, nms_iou=0.3, refiner=refiner).boxes
        assert np.triu(box_iou(boxes, boxes), 1).max() <= 0.3 + 1e-5


def test_features_describe_the_same_boxes(proposer, photo):
    result = proposer.propose(photo, top_k=7, features=True)
    assert np.array_equal(result.boxes, proposer.propose(photo, top_k=7).boxes)
    assert result.features.shape == (7, 256)
    assert len(np.unique(result.features, axis=0)) == 7


@pytest.mark.parametrize("refiner", ["fast", "accurate"])
def test_labels_classify_the_object_and_do_not_change_boxes(proposer, refiner):
    for rgb_image, label in ((data.chelsea(), "cat"), (data.astronaut(), "person")):
        plain = proposer.propose(rgb_image, refiner=refiner)
        result = proposer.propose(rgb_image, refiner=refiner, labels=True)
        assert np.array_equal(result.boxes, plain.boxes)
        assert np.array_equal(result.scores, plain.scores)
        assert (plain.labels, plain.confidences) == (None, None)
        best_index = np.argmax(result.scores * result.confidences)
        assert (result.labels[best_index], len(result.labels)) == (label, len(result))
        assert 0 <= result.confidences.min() < 0.3 < result.confidences[best_index] <= 1


def test_an_empty_result_has_empty_labels(proposer, photo):
    result = proposer.propose(photo, labels=True, min_score=1)
    assert (result.labels, result.confidences.shape) == ([], (0,))


def test_custom_strategies_replace_the_preset(proposer, photo):
    options = {"method": "selective-search", "refiner": "none", "top_k": None}
    own = proposer.propose(photo, strategies=Strategies(("hsv",), ("CTSF",), (100,)), **options)
    single = proposer.propose(photo, preset="single", segment_scale=1, **options)
    assert np.array_equal(own.boxes, single.boxes)
    assert own.options["segment_scale"] == 1
    assert (own.options["preset"], own.options["strategies"]["ks"]) == (None, (100,))


def test_the_forest_needs_no_onnx_session(photo):
    proposer = Proposer("cpu", 1)
    assert len(proposer.propose(photo, edges="forest", refiner="none")) == 100
    assert not proposer.runtime.graphs


def test_the_dense_method_needs_no_edges(proposer, photo):
    result = proposer.propose(photo, method="dense")
    assert not {"edges", "edge_boxes", "selective_search"} & set(result.timings)
    assert list(proposer.describe_options(Options(method="dense"))["models"]) == ["fast"]


def test_model_error_is_a_boxscout_error(tmp_path):
    with pytest.raises(BoxscoutError, match=r"model\.json"):
        Proposer("cpu", models=[tmp_path])


@pytest.mark.parametrize("edges", ["network", "forest"])
def test_edge_maps_have_the_images_size_and_feed_edge_boxes(proposer, edges):
    magnitude, orientation = proposer.edges(data.coffee(), edges=edges)
    assert magnitude.shape == orientation.shape == (400, 600)
    assert magnitude.dtype == orientation.dtype == np.float32
    assert 0.01 < (magnitude > 0.1).mean() < 0.2
    assert box_iou(edge_boxes(magnitude, orientation, 200)[0] / 2, [CUP]).max() > 0.7


def test_a_large_edge_map_has_no_seams(proposer, photo):
    wide = np.tile(photo[64:128, :224], (1, 6, 1))  # The second piece starts at four repeats.
    magnitude, _ = proposer.edges(wide)
    first, at_seam = (magnitude[:, at - 16 : at + 16] > 0.1 for at in (448, 896))
    assert (first & at_seam).sum() > 0.8 * (first | at_seam).sum() > 0


@given(
    st.fixed_dictionaries(
        {
            "refiner": st.sampled_from(["fast", "accurate", "none"]),
            "max_side": st.sampled_from([32, 96]),
        },
        optional={
            **{name: st.sampled_from(LIMITS[name]) for name in LIMITS if name != "max_boxes"},
            "method": st.sampled_from(["selective-search", "combined"]),
            "edges": st.just("forest"),
            "multiscale": st.booleans(),
            "sharpen": st.integers(0, 2),
            "nms_iou": st.sampled_from([0, 1]),
            "refine_steps": st.just(10),
            "max_candidates": st.sampled_from([1, 10_000]),
            "min_size": st.sampled_from([0.5, 1e9]),
            "seed": st.just(2**32 - 1),
        },
    )
)
def test_extreme_options_give_valid_boxes(proposer, photo, options):
    assert_valid_result(proposer.propose(photo, **options))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"topk": 3}, "topk"),
        ({"top_k": 0}, "top_k"),
        ({"preset": "fast"}, "presets 70, 50, 90"),
        ({"refiner": "../fast"}, r"refiners \(fast, accurate\)"),
        ({"min_score": float("nan")}, "min_score"),
        ({"refiner": "none", "features": True}, "features"),
        ({"refiner": "none", "labels": True}, "labels"),
        ({"refiner": "none", "method": "dense"}, "dense needs a refiner"),
        ({"refiner": "none", "distinct": True}, "distinct"),
        ({"tile": 8}, "tile: must be at least 64"),
        ({"channels": "gbr"}, "channels"),
        ({"preset": 70, "method": "dense"}, "no presets"),
    ],
)
def test_bad_options_name_the_cause(proposer, photo, options, cause):
    with pytest.raises(InvalidInputError, match=cause):
        proposer.propose(photo, **options)


class TestRefine:
    ROUGH = ((15, 0, 265, 200), (5, 5, 40, 40), (55, 20, 230, 170))

    def test_refine_tightens_boxes_and_preserves_input_order(self, proposer, photo):
        result = proposer.refine(photo, self.ROUGH, [0.2, 0.9, 0.5], ["cup", 3, np.int64(4)])
        assert (box_iou(result.boxes, [CUP]) > box_iou(self.ROUGH, [CUP]))[[0, 2]].all()
        assert result.scores == pytest.approx([0.2, 0.9, 0.5])
        assert (result.labels, result.indexes.tolist()) == (["cup", 3, 4], [0, 1, 2])
        assert result.ious[1] < result.ious[[0, 2]].min()

    @pytest.mark.parametrize("kind", [np.int64, np.float32])
    def test_refine_accepts_tensors(self, proposer, photo, kind):
        labels = Tensor(np.array([1, 7, 1], kind))
        for form in (labels, [Tensor(label) for label in labels.values]):
            result = proposer.refine(photo, Tensor(self.ROUGH), Tensor([0.2, 0.9, 0.5]), form)
            assert repr(result.labels) == "[1, 7, 1]"

    def test_more_steps_never_lower_the_predicted_iou(self, proposer, photo):
        ious = [proposer.refine(photo, self.ROUGH, refine_steps=n).ious for n in (0, 1, 10)]
        assert (np.diff(ious, axis=0) >= 0).all()
        assert ious[-1].sum() > ious[0].sum()

    @pytest.mark.parametrize(("labels", "count"), [(None, 2), ([*"aaa"], 2), ([*"aab"], 3)])
    def test_refine_runs_nms_per_label(self, proposer, photo, labels, count):
        result = proposer.refine(photo, self.ROUGH, [0.2, 0.9, 0.5], labels, nms_iou=0.5)
        assert len(result) == count
        assert sorted(result.scores)[-2:] == pytest.approx([0.5, 0.9])

    def test_refine_accepts_an_empty_list(self, proposer, photo):
        result = proposer.refine(photo, [], nms_iou=0.5, refine_steps=2, features=True)
        assert (result.boxes.shape, result.features.shape) == ((0, 4), (0, 256))

    @pytest.mark.parametrize(
        ("arguments", "cause"),
        [
            ([[[0, 0, 5, 5], [9, 0, 3, 5]]], "box 1 is reversed"),
            ([[[3, 3, 3, 9]]], "empty"),
            ([[[0, 0, float("nan"), 5]]], "NaN"),
            ([[[400, 0, 500, 5]]], "outside the image of 300 x 200"),
            ([[[0, 0, 5]]], "shape"),
            ([[[0, 0, 5, 5]] * 2001], "limit of 2,000"),
            ([[[0, 0, 5, 5]], [1, 2]], "scores"),
            ([[[0, 0, 5, 5]], None, ["a", "b"]], "2 labels for 1 boxes"),
            ([[[0, 0, 5, 5]] * 3, None, "cat"], "not the string 'cat'"),
            ([[[0.1, 0.2, 0.5, 1.02]]], "normalised.*multiply x by 300 and y by 200"),
        ],
    )
    def test_bad_boxes_name_the_cause(self, proposer, photo, arguments, cause):
        with pytest.raises(InvalidInputError, match=cause):
            proposer.refine(photo, *arguments)


@pytest.mark.parametrize("edges", ["network", "forest"])
def test_edge_boxes_on_a_coarser_map_are_at_the_working_size(proposer, edges):
    pixels = np.full((201, 303, 3), 220, np.uint8)
    pixels[110:180, 190:280] = (40, 60, 90)
    plan = proposer.make_plan(Options(edges=edges))
    tuning = proposer.catalog.get_tuning("fast").model_copy(update={"edge_step": 2})
    _, strength = run_backbone(pixels, proposer.catalog, None, plan.edges)
    actual = ProposalMethods(pixels, strength, plan.methods, tuning).generate_proposals(3)
    assert box_iou(actual.boxes, [[190, 110, 280, 180]]).max() > 0.75


def test_a_small_image_gets_fewer_candidates_but_a_full_list(proposer, photo):
    tuning = proposer.catalog.get_tuning("fast")
    small, tiny = (tuning.adapt_to_view(pixels, is_tile=False) for pixels in (256 * 192, 1))
    assert tuning.adapt_to_view(500 * 333, is_tile=False) == tuning
    assert small.proposed[0] < tuning.proposed[0]
    assert tiny.cells == (tuning.survivors[0], tuning.cells[1])
    assert len(proposer.propose(photo[::2, ::2])) == 100


def test_boxes_with_a_small_shift_skip_the_second_pass(make_retuned_model, photo, monkeypatch):
    proposer, counts = Proposer("cpu", 1, models=[make_retuned_model(settled_shift=0)]), []
    run_heads = Refiner.run_heads
    monkeypatch.setattr(Refiner, "run_heads", lambda *x: counts.append(len(x[2])) or run_heads(*x))
    every, some = (proposer.propose(photo, refiner=x, top_k=3) for x in ("mine", "fast"))
    assert proposer.catalog.get_tuning("fast").always_judged <= counts[3] < 0.7 * counts[1]
    assert box_iou(every.boxes[:1], some.boxes[:1]) > 0.9
