"""An off-centre box in a non-square image, read back as each trainer reads it."""

import csv
import io
import json
import pickle
import pickletools
from dataclasses import replace

import numpy as np
import pytest
from scipy.io import loadmat

from boxscout import InvalidInputError, Proposals
from boxscout.jobs.export import ClassNaming, Export
from boxscout.jobs.formats import FORMATS
from boxscout.jobs.sources import Item, Source, collect_source
from tests.helpers import write_file

BOX, CORNER = [10, 20, 110, 50], [199.7, 99.7, 200, 100]
RESULT = Proposals(200, 100, np.float32([BOX, CORNER]), np.float32([0.5, 0.5]))
SOURCE = Source([Item("000007", "set/=a.jpg"), Item("000009", "set/b.jpg")], {"cat": 3, "Sofa": 8})
METADATA = {"version": "1", "options": {"labels": False}, "models": {"fast": "abc"}}


def encode_export(format, source=SOURCE):
    file = io.BytesIO()
    FORMATS[format].write(Export(source, [RESULT, "cut off"], METADATA), file)
    return file.getvalue()


def test_jsonl_export():
    first, second = map(json.loads, encode_export("jsonl").splitlines())
    assert (first["id"], first["proposals"][0]["box"]) == ("000007", BOX)
    assert first["models"] == METADATA["models"]
    assert (second["proposals"], second["error"]) == ([], "cut off")


@pytest.mark.parametrize("name", ["=1+1.jpg", "-2.jpg", "@a.jpg", '+x,"y".jpg', "\tz", "007"])
def test_csv_names_stay_text_and_stay_paths(name):
    source = Source([Item(1, name), Item(2, "b.jpg")])
    row = next(csv.DictReader(io.StringIO(encode_export("csv", source).decode())))
    assert row["image"] == f"./{name}"
    assert [float(row[side]) for side in ("x1", "y1", "x2", "y2")] == BOX


def test_csv_labels_stay_text():
    result = replace(RESULT, labels=["cup", "=1+1"], confidences=np.float32([0.25, 0.5]))
    file = io.BytesIO()
    FORMATS["csv"].write(Export(SOURCE, [result, "cut off"], {"options": {"labels": True}}), file)
    rows = csv.DictReader(io.StringIO(file.getvalue().decode()))
    assert [(row["label"], row["confidence"]) for row in rows] == [
        ("cup", "0.25"),
        ("'=1+1", "0.5"),
    ]


def test_coco_export():
    entry = json.loads(encode_export("coco"))[0]
    assert entry == {"image_id": 7, "category_id": 3, "bbox": [10, 20, 100, 30], "score": 0.5}
    coco_source = Source(SOURCE.items, from_coco=True)
    assert json.loads(encode_export("coco", coco_source))[0]["image_id"] == "000007"


def test_detectron2_export():
    content = pickle.loads(encode_export("detectron2"))
    assert content["ids"] == ["000007", "000009"]
    order = content["objectness_logits"][0].argsort()[::-1]
    assert content["boxes"][0][order][0].tolist() == BOX
    assert content["boxes"][1].shape == (0, 4)


def test_mmdetection_export():
    content = pickle.loads(encode_export("mmdetection"))
    assert list(content) == ["set/=a.jpg", "set/b.jpg"]
    assert content["set/=a.jpg"]["bboxes"][0].tolist() == BOX
    assert content["set/=a.jpg"]["bboxes"].dtype == np.float32
    duplicate_source = Source([Item(1, "a/x/1.jpg"), Item(2, "b/x/1.jpg")])
    with pytest.raises(InvalidInputError, match="same name"):
        FORMATS["mmdetection"].check(Export(duplicate_source, [], METADATA))


def test_wsod_boxes_are_valid_after_a_flip():
    content = pickle.loads(encode_export("wsod"))
    assert content["indexes"] == [7, 9]
    assert content["boxes"][0].tolist() == [[10, 20, 109, 49], [199, 99, 199, 99]]
    flipped = 200 - content["boxes"][0][:, [2, 0]] - 1
    assert (flipped >= 0).all()
    assert (flipped[:, 1] >= flipped[:, 0]).all()


def test_mat_export():
    cells = loadmat(io.BytesIO(encode_export("mat")))["boxes"].ravel()
    assert cells[0].tolist() == [[21, 11, 50, 110], [100, 200, 100, 200]]
    assert cells[1].shape == (0, 4)


def test_pickles_are_compatible_with_numpy_1():
    texts = {
        text for _, text, _ in pickletools.genops(encode_export("wsod")) if isinstance(text, str)
    }
    assert {text for text in texts if "numpy" in text} == {"numpy"}


def test_coco_labels_get_the_ids_of_their_classes():
    source, classes = replace(SOURCE, from_coco=True), ["bus", "couch"]
    export = Export(
        source, [replace(RESULT, labels=["couch", "bus"]), "cut off"], METADATA, classes
    )
    FORMATS["coco"].write(export, file := io.BytesIO())
    assert [entry["category_id"] for entry in json.loads(file.getvalue())] == [8, 9]
    assert FORMATS["coco"].get_id_mappings(export)["categories"] == {"cat": 3, "Sofa": 8, "bus": 9}
    with pytest.raises(InvalidInputError, match="none of the classes"):
        FORMATS["coco"].check(replace(export, classes=["bus"]))


def test_detectron2_finds_the_images_of_a_directory(tmp_path):
    for name in ("000005.jpg", "000000000139.jpg"):
        write_file(tmp_path / name, "")
    ids = pickle.loads(encode_export("detectron2", collect_source([tmp_path])))["ids"]
    assert list(map(str, ids)) == ["139", "000005"]


@pytest.mark.parametrize(
    ("split", "second", "indexes"),
    [
        ("test", "2009_000003", [1, 3]),
        ("trainval", "2009_000003", [2008000001, 2009000003]),
        ("test", "2009_000001", [2008000001, 2009000001]),
    ],
)
def test_wsod_indexes_of_voc2012(tmp_path, split, second, indexes):
    listing = write_file(
        tmp_path / f"VOC2012/ImageSets/Main/{split}.txt", f"2008_000001\n{second}\n"
    )
    assert pickle.loads(encode_export("wsod", collect_source([listing])))["indexes"] == indexes


def test_a_coco_score_includes_the_class_confidence():
    result = replace(RESULT, labels=["cat", "cat"], confidences=np.float32([0.25, 1]))
    FORMATS["coco"].write(
        Export(SOURCE, [result, "cut off"], METADATA, ["cat"]), file := io.BytesIO()
    )
    assert [entry["score"] for entry in json.loads(file.getvalue())] == [0.125, 0.5]


@pytest.mark.parametrize(
    ("naming", "expected"),
    [
        (ClassNaming(), ["object", "cat"]),
        (ClassNaming("sofa"), ["Sofa", "cat"]),
        (ClassNaming(min_confidence=0.1), ["sheep", "cat"]),
    ],
)
def test_a_data_set_names_only_confident_classes(naming, expected):
    result = replace(RESULT, labels=["sheep", "cat"], confidences=np.float32([0.25, 0.99]))
    export = Export(SOURCE, [result, "cut off"], METADATA, ["cat", "sheep"], naming=naming)
    (sample,) = export.iterate_samples([1, 2], ["a", "b"])
    assert [labelled_box.label for labelled_box in sample.objects] == expected


def test_class_name_labels_the_boxes_of_proposal_files():
    export = Export(SOURCE, [RESULT, "cut off"], METADATA, naming=ClassNaming("sofa"))
    FORMATS["coco"].write(export, file := io.BytesIO())
    assert [entry["category_id"] for entry in json.loads(file.getvalue())] == [8, 8]
    FORMATS["csv"].write(export, file := io.BytesIO())
    rows = csv.DictReader(io.StringIO(file.getvalue().decode()))
    assert [row["label"] for row in rows] == ["sofa", "sofa"]
