from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from boxscout import Proposals
from boxscout.datasets import LabelledBox, Sample
from boxscout.evaluation.detection import score_detections

CLASSES = ["cat", "dog", "fox"]


def make_result(boxes, scores, labels=None):
    return Proposals(999, 999, np.float32(boxes).reshape(-1, 4), np.float32(scores), labels=labels)


def make_random_image(rng, image_id):
    corners = rng.integers(0, 60, (rng.integers(0, 9), 2))
    truth = np.hstack([corners, corners + rng.integers(10, 50, corners.shape)])
    objects = [
        LabelledBox(tuple(box), str(rng.choice(CLASSES)), crowd=rng.random() < 0.15)
        for box in truth.tolist()
    ]
    count = rng.choice([0, 5, 30, 130])
    boxes = rng.choice(np.vstack([truth, [[5, 5, 40, 40]]]), count) + rng.integers(
        -4, 5, (count, 4)
    )
    scores = np.sort(rng.integers(1, 20, count) / 20)[::-1]  # with many ties
    return Sample(image_id, Path(), objects), make_result(
        boxes, scores, list(rng.choice(CLASSES, count))
    )


def run_pycocotools(results, by_class):
    def make_entry(sample, box, label):
        x1, y1, x2, y2 = map(float, box)
        return {
            "image_id": sample.id,
            "category_id": CLASSES.index(label) if by_class else 0,
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": (x2 - x1) * (y2 - y1),
        }

    objects = [(sample, obj) for sample, _ in results for obj in sample.objects]
    truth = COCO()
    truth.dataset = {
        "images": [{"id": sample.id} for sample, _ in results],
        "categories": [{"id": index} for index in range(len(CLASSES))],
        "annotations": [
            make_entry(sample, obj.box, obj.label) | {"id": index, "iscrowd": obj.crowd}
            for index, (sample, obj) in enumerate(objects, 1)
        ],
    }
    truth.createIndex()
    detections = [
        make_entry(sample, box, label) | {"score": float(score)}
        for sample, result in results
        for box, score, label in zip(result.boxes, result.scores, result.labels, strict=True)
    ]
    evaluation = COCOeval(truth, truth.loadRes(detections), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return {"AP": 100 * evaluation.stats[0], "AP50": 100 * evaluation.stats[1]}


@pytest.mark.parametrize("seed", range(4))
def test_ap_equals_pycocotools(seed):
    rng = np.random.default_rng(seed)
    results = [make_random_image(rng, int(image_id)) for image_id in rng.permutation(12)]
    scores = score_detections(results)
    assert 1 < scores.ap < 99
    assert {"AP": scores.ap, "AP50": scores.ap50} == pytest.approx(run_pycocotools(results, False))
    assert scores.mean_over_classes == pytest.approx(run_pycocotools(results, True))


def test_the_best_threshold_on_a_worked_example():
    boxes = [(20 * index, 0, 20 * index + 10, 10) for index in range(6)]
    objects = [LabelledBox(box, "cat") for box in boxes[:3]]
    objects.append(LabelledBox(boxes[3], "cat", difficult=True))
    # True positive, ignored, duplicate, true positive, and two false positives.
    result = make_result(
        [boxes[index] for index in (0, 3, 0, 1, 4, 5)], [0.9, 0.8, 0.7, 0.6, 0.2, 0.1]
    )
    scores = score_detections([(Sample(1, Path(), objects), result)])
    assert [scores.precision, scores.recall, scores.f1] == pytest.approx([200 / 3] * 3)
    assert scores.threshold == pytest.approx(0.4)
    assert scores.by_class == {}


def test_f1_counts_every_box_of_a_crowded_image():
    boxes = [(20 * index, 0, 20 * index + 10, 10) for index in range(300)]
    sample = Sample(1, Path(), [LabelledBox(box, "cell") for box in boxes])
    assert score_detections([(sample, make_result(boxes, [0.5] * 300))]).f1 == 100


def test_class_name_synonyms_match():
    sample = Sample(1, Path(), [LabelledBox((0, 0, 9, 9), "Sofa"), LabelledBox((0, 9, 9, 19), "x")])
    scores = score_detections([(sample, make_result([0, 0, 9, 9], [1], ["couch"]))])
    assert {name: metrics.f1 for name, metrics in scores.by_class.items()} == {"Sofa": 100, "x": 0}
