from types import SimpleNamespace

import numpy as np
import pytest
import supervision
from skimage import data

BOXES, SCORES = np.float32([[15, 0, 265, 200], [5, 5, 40, 40]]), np.float32([0.9, 0.4])


def test_to_supervision_has_the_refiners_class_ids(proposer):
    result = proposer.propose(data.chelsea(), labels=True)
    detections = result.to_supervision()
    assert np.array_equal(detections.xyxy, result.boxes)
    assert np.array_equal(detections.confidence, result.scores)
    names = [*proposer.catalog.stored["fast"].manifest.classes, "object"]
    assert [names[index] for index in detections.class_id] == detections["class_name"].tolist()
    assert {"cat", "object"} <= set(detections["class_name"])
    assert len(result[:0].to_supervision()) == 0


def test_unlabelled_detections_can_be_annotated(proposer, photo):
    detections = proposer.propose(photo, top_k=3).to_supervision()
    assert detections.class_id.tolist() == [0, 0, 0]
    assert (supervision.BoxAnnotator().annotate(photo.copy(), detections) != photo).any()


@pytest.mark.parametrize("names", [{}, {"class_name": np.array(["cup", "ant"])}])
def test_refine_takes_supervision_detections(proposer, photo, names):
    detections = supervision.Detections(BOXES, None, SCORES, np.array([2, 0]), data=names)
    result = proposer.refine(photo, detections)
    labels = ["cup", "ant"] if names else [2, 0]
    assert result.to_dict() == proposer.refine(photo, BOXES, SCORES, labels).to_dict()
    assert result.to_supervision(["ant", "bee", "cup"]).class_id.tolist() == [2, 0]


def test_refine_takes_an_ultralytics_result(proposer, photo):
    torch = pytest.importorskip("torch")
    boxes = SimpleNamespace(
        xyxy=torch.tensor(BOXES), conf=torch.tensor(SCORES), cls=torch.tensor([1.0, 0])
    )
    result = proposer.refine(photo, SimpleNamespace(boxes=boxes, names={0: "ant", 1: "cup"}))
    assert result.to_dict() == proposer.refine(photo, BOXES, SCORES, ["cup", "ant"]).to_dict()


def test_refine_takes_lists_of_tensors_that_need_gradients(proposer, photo):
    torch = pytest.importorskip("torch")
    boxes, scores = (list(torch.tensor(x, requires_grad=True)) for x in (BOXES, SCORES))
    expected = proposer.refine(photo, BOXES, SCORES).to_dict()
    for rows in (boxes, [list(box) for box in boxes]):
        assert proposer.refine(photo, rows, scores).to_dict() == expected
