from dataclasses import fields, replace

import numpy as np
import pytest
from PIL import Image

from boxscout import InvalidInputError, Proposals
from boxscout.pipeline.results import COLUMNS
from boxscout.v1 import proposals_pb2 as pb
from tests.helpers import encode_image, make_noise

BOXES = np.float32([[10, 20, 50, 40], [0, 0, 5.5, 8.5], [60, 10, 80, 60]])
SCORES = np.float32([0.75, 0.5, 0.25])
BARE = Proposals(80, 60, BOXES, SCORES)
FULL = Proposals(
    80,
    60,
    BOXES,
    SCORES,
    ious=SCORES / 2,
    features=BOXES * 2,
    indexes=np.arange(3),
    labels=["tasse à café", 7, "7"],
    confidences=SCORES / 4,
    options={"top_k": 3},
)


def test_the_columns_are_those_of_the_class_and_of_the_message():
    others = {"width", "height", "options", "timings", "class_names"}
    assert {field.name for field in fields(Proposals)} - others == set(COLUMNS)
    assert set(pb.Proposals.DESCRIPTOR.fields_by_name) - others == {*COLUMNS, "feature_size"}


def test_result_serializes_to_json():
    assert BARE.to_dict()["proposals"][0] == {"box": [10, 20, 50, 40], "score": 0.75, "iou": None}
    assert FULL.to_dict()["proposals"][2] == {
        "box": [60, 10, 80, 60],
        "score": 0.25,
        "iou": 0.125,
        "label": "7",
        "confidence": 0.0625,
        "index": 2,
        "features": [120, 20, 160, 120],
    }


@pytest.mark.parametrize("result", [BARE, FULL, FULL[:0]])
def test_binary_serialization_preserves_every_column(result):
    read = Proposals.from_bytes(result.to_bytes(), result.options)
    assert read.to_dict() == result.to_dict()
    assert {name: np.shape(values) for name, values in read.get_columns().items()} == {
        name: np.shape(values) for name, values in result.get_columns().items()
    }


@pytest.mark.parametrize(
    ("key", "indexes"),
    [
        (SCORES > 0.3, [0, 1]),
        (slice(1, None), [1, 2]),
        ([2, 0], [2, 0]),
        (-1, [2]),
        ([], []),
        (np.where(SCORES < 0.3), [2]),
    ],
)
def test_indexing_applies_to_every_column(key, indexes):
    whole = FULL.to_dict()
    assert FULL[key].to_dict() == whole | {"proposals": [whole["proposals"][x] for x in indexes]}


def test_iterating_gives_one_box_at_a_time():
    assert [row.labels for row in FULL] == [["tasse à café"], [7], ["7"]]


@pytest.fixture
def image():
    return make_noise(80, 60)


def test_crops_contain_each_entire_box(image):
    expected = [image[20:40, 10:50], image[:9, :6], image[10:, 60:]]
    for crops in (BARE.crops(image), BARE.crops(image[..., ::-1], channels="bgr")):
        assert [crop.tolist() for crop in crops] == [crop.tolist() for crop in expected]


def test_crops_follow_the_orientation_that_was_used(image):
    tags = Image.Exif()
    tags[0x0112] = 3
    encoded, as_stored = encode_image(image, exif=tags), replace(BARE, options={"exif": False})
    assert np.array_equal(BARE.crops(encoded)[0], image[::-1, ::-1][20:40, 10:50])
    assert np.array_equal(as_stored.crops(encoded)[0], image[20:40, 10:50])


def test_drawing_marks_the_boxes_on_a_copy_of_any_size():
    for zoom in (1, 4):
        black = Image.new("RGB", (80 * zoom, 60 * zoom))
        drawn = np.asarray(BARE[0].draw(black)).any(2)
        assert drawn[40 * zoom - 1, 10 * zoom : 50 * zoom].all()
        assert not drawn[40 * zoom :].any()
        assert black.getbbox() is None


def test_captions_show_the_class(image):
    cat, dog = (replace(BARE[0], labels=[name]).draw(image) for name in ("cat", "dog"))
    assert cat != dog != BARE[0].draw(image)


def test_image_of_a_different_size_is_refused(image):
    with pytest.raises(InvalidInputError, match="80 x 60, not 60 x 80"):
        BARE.crops(np.rot90(image))


@pytest.mark.parametrize(
    "key",
    [FULL.labels == "7", True, None, "boxes", [True], SCORES, (0, 1), BOXES > 9, [[0]]],
    ids=repr,
)
def test_invalid_index_is_refused(key):
    with pytest.raises(InvalidInputError, match=r"a mask of shape \(3,\)"):
        FULL[key]


def test_class_with_low_confidence_is_not_drawn(image):
    result = replace(BARE[:2], labels=["cat", "dog"], confidences=np.float32([0.8, 0.2]))
    assert result.confident_labels == ["cat", None]
    assert result[1].draw(image) == BARE[1].draw(image)
    assert result[0].draw(image) != BARE[0].draw(image)
