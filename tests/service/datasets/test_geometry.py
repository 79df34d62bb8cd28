import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays
from pycocotools import mask as coco_mask

from boxscout.datasets import read_dataset
from boxscout.datasets.geometry import compute_coco_box
from tests.helpers import make_noise, write_coco, write_voc

IMAGES = {1: (make_noise(60, 50), [("thing", (10, 20, 40, 30))])}


def read_box(path):
    return read_dataset(path).samples[0].objects[0].box


def write_annotation(directory, **values):
    content = json.loads((path := write_coco(directory, IMAGES)).read_text())
    content["annotations"][0] |= values
    path.write_text(json.dumps(content))
    return path


@pytest.mark.parametrize(
    ("rotation", "expected"),
    [
        (0.0, (10, 20, 40, 30)),
        ("left", (10, 20, 40, 30)),
        (270.0, (20, 10, 30, 40)),
        (30, (9.51, 13.17, 40.49, 36.83)),
    ],
)
def test_cvat_rotation_gives_the_enclosing_box(tmp_path, rotation, expected):
    coco = write_annotation(tmp_path / "coco", attributes={"rotation": rotation})
    voc = write_voc(tmp_path / "voc", {"a": IMAGES[1]})
    attribute = f"<attribute><name>rotation</name><value>{rotation}</value></attribute>"
    xml = voc / "Annotations/a.xml"
    xml.write_text(
        xml.read_text().replace("<bndbox>", f"<attributes>{attribute}</attributes><bndbox>")
    )
    for path in (coco, voc):
        assert read_box(path) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("bbox", [None, [], [0, 0, 0, 0]])
@pytest.mark.parametrize(
    "segmentation",
    [[[2, 3, 4, 3, 4, 5], [3, 4, 3, 7, 4, 7]], {"size": [50, 60], "counts": [103, 4, 46, 4, 2843]}],
)
def test_an_annotation_without_bbox_gets_its_segmentations_box(tmp_path, bbox, segmentation):
    path = write_annotation(tmp_path, bbox=bbox, segmentation=segmentation)
    assert read_box(path) == (2, 3, 4, 7)


@given(arrays.arrays(bool, arrays.array_shapes(min_dims=2, max_dims=2, max_side=70)))
def test_the_box_of_a_compressed_mask_equals_pycocotools(mask):
    encoded = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    x, y, width, height = coco_mask.toBbox(encoded)
    segmentation = encoded | {"counts": encoded["counts"].decode()}
    assert compute_coco_box(None, segmentation, None) == (x, y, x + width, y + height)


@pytest.mark.parametrize(
    ("segmentation", "cause"),
    [
        ({"size": [2, 3], "counts": [1, 2]}, "do not cover"),
        ({"size": [2, 3], "counts": "o" * 99}, "not a compressed RLE"),
        ({"size": [3, 2], "counts": [6]}, "image's is"),
        ([[1, 2, 3]], "x, y pairs"),
    ],
)
def test_an_invalid_segmentation_is_rejected(segmentation, cause):
    with pytest.raises(ValueError, match=cause):
        compute_coco_box(None, segmentation, (3, 2))
