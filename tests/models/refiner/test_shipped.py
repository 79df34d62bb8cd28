"""Floors on the shipped refiners' quality, and what their files must be like."""

import numpy as np
import onnx
import pytest
from skimage import data, measure, morphology, segmentation
from skimage.filters import sobel

from boxscout_core import box_iou
from boxscout_models.store import SHIPPED
from boxscout_models.store.manifest import CONTEXT
from tests.drawings import draw_cells
from tests.helpers import make_noise

tiers = pytest.mark.parametrize("refiner", ["fast", "accurate"])


def best_ious(objects, result):
    return box_iou(objects, result.boxes).max(1)


def coins():
    """A photograph of 24 coins, and their boxes by a watershed."""
    grey = data.coins()
    markers = (grey < 30) + 2 * (grey > 150)
    regions = morphology.opening(segmentation.watershed(sobel(grey), markers) == 2)
    candidates = [
        region for region in measure.regionprops(measure.label(regions)) if region.area > 500
    ]
    return grey, np.array([region.bbox for region in candidates])[:, [1, 0, 3, 2]]


@tiers
@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_blank_image_gives_no_confident_box(proposer, refiner, level):
    frame = np.full((240, 320, 3), level, np.uint8)
    assert proposer.propose(frame, refiner=refiner).scores.max(initial=0) < 0.1
    grain = np.random.default_rng(0).normal(0, 5, frame.shape)
    grainy = (frame + grain).clip(0, 255).astype(np.uint8)
    assert not len(proposer.propose(grainy, refiner=refiner, distinct=True))


@tiers
@pytest.mark.parametrize("contrast", [10, -40, 130])
def test_a_drawn_rectangle_is_the_first_box(proposer, refiner, contrast):
    picture = np.full((200, 250, 3), 120, np.uint8)
    picture[40:130, 90:210] = 120 + contrast
    assert (
        best_ious([[90, 40, 210, 130]], proposer.propose(picture, refiner=refiner, top_k=1)) > 0.9
    )


@tiers
def test_objects_of_unlabelled_classes_are_detected_at_high_iou(proposer, refiner):
    picture, boxes = coins()
    ious = best_ious(boxes, proposer.propose(picture, refiner=refiner, top_k=30))
    assert len(ious) == 24
    assert ious.min() > 0.7
    assert ious.mean() > 0.88


@tiers
def test_an_object_of_a_training_class_ranks_first(proposer, refiner):
    result = proposer.propose(data.astronaut(), refiner=refiner, top_k=3, labels=True)
    ious = box_iou([[20, 15, 365, 512]], result.boxes)[0]
    assert ious.max() > 0.8
    assert result.labels[ious.argmax()] == "person"


@tiers
@pytest.mark.parametrize("cascade", [False, True])
def test_crowd_recall_is_not_capped(proposer, refiner, cascade):
    picture, boxes = draw_cells(21)
    result = proposer.propose(picture, refiner=refiner, top_k=441, cascade=cascade)
    min_recall, min_confident_fraction = {"fast": (0.97, 0.97), "accurate": (0.9, 0.6)}[refiner]
    assert (best_ious(boxes, result) > 0.5).mean() > min_recall
    assert (best_ious(boxes, result[result.scores > 0.5]) > 0.5).mean() > min_confident_fraction
    first = proposer.propose(picture, refiner=refiner, top_k=10, cascade=cascade)
    assert np.array_equal(first.boxes, result.boxes[:10])


@tiers
def test_refine_tightens_loose_boxes_and_preserves_exact_boxes(proposer, refiner):
    picture, exact = coins()
    loose = exact + np.random.default_rng(0).uniform(-9, 9, exact.shape)
    tight = proposer.refine(picture, np.vstack([exact, loose]), refiner=refiner).boxes
    preserved, tightened, before = (
        box_iou(boxes, exact).diagonal().mean() for boxes in (*np.split(tight, 2), loose)
    )
    assert preserved > 0.98
    assert tightened > before + 0.12


def test_the_tiers_fit_in_40_mb():
    files = [path for tier in ("fast", "accurate") for path in (SHIPPED / tier).iterdir()]
    assert sum(path.stat().st_size for path in files) <= 40e6


def test_context_map_size_is_bounded(proposer):
    graph = proposer.runtime.load_graph(proposer.catalog.stored["accurate"], CONTEXT)
    shapes = [
        proposer.runtime.extract_features([graph], make_noise(*size))["context"].shape[1:]
        for size in ((512, 64), (640, 64), (1280, 128), (32, 4096))
    ]
    assert shapes == [(3, 26), (3, 33), (3, 33), (33, 1)]


@tiers
@pytest.mark.parametrize("name", ["heads", "gradient", "labels", "cascade16", "cascade32"])
def test_a_graph_pools_from_several_images_at_once(proposer, photo, refiner, name):
    model, runtime = proposer.catalog.stored[refiner], proposer.runtime
    graph = onnx.load_from_string(model.read(f"{name}.onnx")).graph
    assert not {"NonZero", "Compress", "Unique", "If", "Loop"} & {x.op_type for x in graph.node}
    session, rng = runtime.load_graph(model, f"{name}.onnx").session, np.random.default_rng(0)
    free = {"batch": 2, "boxes": 3}
    inputs = {
        graph_input.name: rng.random(
            [x if isinstance(x, int) else free.get(x, 9) for x in graph_input.shape], "f"
        )
        for graph_input in session.get_inputs()
    }
    inputs["boxes"] = 30 * inputs["boxes"] + np.float32([0, 0, 32, 32])
    shared = {"extent": np.float32([64, 64])} if inputs.pop("extent", None) is not None else {}
    together = session.run(None, inputs | shared)[0]
    alone = session.run(None, {name: values[1:] for name, values in inputs.items()} | shared)[0]
    np.testing.assert_allclose(together[1:], alone, atol=1e-4)
    assert not np.allclose(together[0], together[1])
