import json

import numpy as np
import pytest

from boxscout.datasets import TRAINING_SPLITS, LabelledBox, read_dataset
from boxscout.errors import DatasetError
from tests.helpers import make_noise, write_coco, write_voc

OBJECTS = [("café", (10, 5, 30, 20))]


@pytest.fixture
def voc(tmp_path):
    return write_voc(tmp_path, {"b": (make_noise(40, 30), OBJECTS), "a": (make_noise(40, 30), [])})


@pytest.fixture
def coco(tmp_path):
    return write_coco(tmp_path, {4: (make_noise(40, 30), OBJECTS), 2: (make_noise(40, 30), [])})


def edit_file(path, change):
    path.write_bytes(change(path.read_text()))


def read_boxes(path):
    return [[obj.box for obj in sample.objects] for sample in read_dataset(path).samples]


@pytest.mark.parametrize(
    "change",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("<xmin>11<", "<xmin> 11.0 <").encode(),
        lambda text: text.replace("<difficult>0</difficult>", "").encode(),
        lambda text: text.replace("<annotation>", '<annotation xmlns="urn:tool">').encode(),
        lambda text: text.replace("<bndbox>", "<part><name>x</name></part><bndbox>").encode(),
    ],
)
def test_voc_variants_are_read(voc, change):
    edit_file(voc / "Annotations/b.xml", change)
    edit_file(voc / "ImageSets/Main/test.txt", lambda text: b"\xef\xbb\xbfb \r\n\r\na\r\n")
    (voc / "Annotations/a.xml").unlink()
    assert read_boxes(voc) == [[(10, 5, 30, 20)], []]
    assert read_dataset(voc).samples[0].scored_objects[0].label == "café"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("</annotation>", "", "no element found"),
        ("<xmin>11", "<xmin>11,5", "11,5"),
        ("<xmin>11", "<xmin>nan", "finite"),
        ("<xmin>11", "<xmin>50", "ends before it starts"),
        ("<xmin>11</xmin>", "", "xmin"),
    ],
)
def test_broken_voc_names_the_file_and_the_cause(voc, old, new, cause):
    edit_file(voc / "Annotations/b.xml", lambda text: text.replace(old, new).encode())
    with pytest.raises(DatasetError, match=f"b.xml.*{cause}"):
        read_dataset(voc)


def test_training_and_evaluation_read_their_own_lists(voc):
    (voc / "ImageSets/Main/trainval.txt").write_text("a")
    assert [sample.id for sample in read_dataset(voc, TRAINING_SPLITS).samples] == ["a"]
    assert [sample.id for sample in read_dataset(voc).samples] == ["b", "a"]
    assert [sample.id for sample in read_dataset(voc / "ImageSets/Main/trainval.txt").samples] == [
        "a"
    ]


def test_training_never_falls_back_on_the_test_list(voc):
    with pytest.raises(DatasetError, match="trainval"):
        read_dataset(voc, TRAINING_SPLITS)


@pytest.mark.parametrize(
    "change",
    [
        str.encode,
        lambda text: text.replace(", ", ",\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace('"image_id": 4', '"image_id": "4"').encode(),
        lambda text: text.replace('": 0', '": 0.0').replace('"area": 300', '"area": NaN').encode(),
        lambda text: text.replace(', "iscrowd": 0', "").replace("[10,", '["10.0",').encode(),
    ],
)
def test_coco_variants_are_read(coco, change):
    edit_file(coco, change)
    assert read_boxes(coco) == [[(10, 5, 30, 20)], []]
    assert all(sample.path.is_file() for sample in read_dataset(coco).samples)


def test_the_official_coco_layout_is_read(coco, tmp_path):
    (tmp_path / "images").rename(tmp_path / "val2017")
    (tmp_path / "annotations").mkdir()
    moved = coco.rename(tmp_path / "annotations/instances_val2017.json")
    assert read_dataset(moved).samples[0].path == tmp_path / "val2017/p4.jpg"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:-9], "not valid JSON"),
        (lambda text: "[]", "not a COCO instances file"),
        (
            lambda text: text.replace("[10, 5, 20, 15]", "[10, 5, -1, 15]"),
            r"annotations\[0\].bbox\[2\]",
        ),
        (lambda text: text.replace('"image_id": 4', '"image_id": 9'), "unknown image 9"),
        (lambda text: text.replace('"bbox"', '"box"'), "bbox is missing"),
        (lambda text: text.replace('{"id": 7', '{"id": 7, "name": "x"}, {"id": 7'), "one id, 7"),
        (lambda text: text.replace('"id": 2', '"id": 4'), "same id"),
        (lambda text: text.replace(".jpg", ".png"), "no directory that contains"),
    ],
)
def test_broken_coco_names_the_file_and_the_cause(coco, change, cause):
    edit_file(coco, lambda text: change(text).encode())
    with pytest.raises(DatasetError, match=f"instances.json.*{cause}"):
        read_dataset(coco)


def test_crowd_annotations_are_not_scored(coco):
    content = json.loads(coco.read_text())
    content["annotations"][0]["iscrowd"] = 1
    coco.write_text(json.dumps(content))
    sample = read_dataset(coco).samples[0]
    assert np.array_equal([len(sample.objects), len(sample.scored_objects)], [1, 0])


def test_coco_scores_outlines_and_terms_are_read(coco):
    content = json.loads(coco.read_text())
    content["annotations"][0] |= {"score": 0.5, "segmentation": [[10, 5, 30, 5, 30, 20]]}
    content |= {"info": {"description": "Cups"}, "licenses": [{"id": 1, "name": "CC BY 4.0"}]}
    coco.write_text(json.dumps(content))
    assert read_dataset(coco).terms == ["Cups", "CC BY 4.0"]
    assert read_dataset(coco).samples[0].objects[0][-2:] == (0.5, None)
    coco.write_text(json.dumps(content | {"model_labelled_by": ["a teacher"]}))
    assert read_dataset(coco).model_labelled_by == ["a teacher"]
    assert read_dataset(coco).samples[0].objects[0].outline == [[10, 5, 30, 5, 30, 20]]


def update_json(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def test_coco_class_names_are_in_id_order(coco):
    names = {10: "apple", 2: "zebra", 7: "mouse"}
    update_json(coco, categories=[{"id": key, "name": name} for key, name in names.items()])
    assert read_dataset(coco).class_names == ["zebra", "mouse", "apple"]


def test_voc_class_names_follow_the_label_map(voc):
    assert read_dataset(voc).class_names == ["café"]
    rows = "# label:color_rgb:parts:actions\nbackground:0,0,0::\nzebra:1,2,3::\na:b:4,5,6::\n"
    (voc / "labelmap.txt").write_text(rows)
    assert read_dataset(voc).class_names == ["zebra", "a:b", "café"]


def test_voc_samples_record_a_missing_label_file(voc):
    assert [sample.has_label_file for sample in read_dataset(voc).samples] == [True, True]
    (voc / "Annotations/a.xml").unlink()
    assert [sample.has_label_file for sample in read_dataset(voc).samples] == [True, False]


@pytest.mark.parametrize(
    ("info", "expected"),
    [(None, True), ({}, True), ({"exhaustive": False}, False), ({"exhaustive": "false"}, False)],
)
def test_coco_exhaustive_flag_defaults_to_true(coco, info, expected):
    update_json(coco, info=info)
    assert read_dataset(coco).is_exhaustive is expected


def test_invisible_differences_in_a_class_name_are_removed(coco, tmp_path):
    name = "cafe\N{COMBINING ACUTE ACCENT}\N{NO-BREAK SPACE}noir "
    update_json(coco, categories=[{"id": 7, "name": name}])
    voc = write_voc(tmp_path / "voc", {"a": (make_noise(40, 30), [(name, (1, 1, 9, 9))])})
    assert read_dataset(coco).class_names == read_dataset(voc).class_names == ["café noir"]


def test_the_repr_that_training_digests_hash_is_stable():
    assert repr(LabelledBox((1, 2, 3, 4), "a")) == (
        "LabelledBox(box=(1, 2, 3, 4), label='a', difficult=False, crowd=False, score=None, "
        "outline=None)"
    )
