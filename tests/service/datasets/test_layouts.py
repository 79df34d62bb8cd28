"""One labelled image and one without objects, laid out as each tool saves them."""

import json
import unicodedata

import pytest

from boxscout.datasets import TRAINING_SPLITS, list_images, read_dataset
from boxscout.errors import DatasetError
from tests.helpers import make_noise, write_file

IMAGE, BOX = make_noise(40, 30), (10, 6, 30, 24)
XML = (
    "<annotation><filename>a.jpg</filename><size><width>40</width><height>30</height></size>"
    "<object><name>cup</name><bndbox><xmin>11</xmin><ymin>7</ymin><xmax>30</xmax><ymax>24</ymax>"
    "</bndbox></object></annotation>"
)
ROW, NAMES = "1 0.5 0.5 0.5 0.6\n", "names: [mug, cup]\n"
DECOMPOSED = unicodedata.normalize("NFD", "café")


def make_coco(*names):
    return {
        "images": [{"id": index, "file_name": name} for index, name in enumerate(names)],
        "annotations": [{"image_id": 0, "category_id": 0, "bbox": [10, 6, 20, 18]}],
        "categories": [{"id": 0, "name": "cup"}],
    }


@pytest.fixture
def write_layout(tmp_path):
    """From the images' names and other files to the path of ``set.json``, or else the directory."""

    def write_files(images, files):
        for name, content in (dict.fromkeys(images.split(","), IMAGE) | files).items():
            write_file(tmp_path / "set" / name, content)
        return next((tmp_path / "set").rglob("set.json"), tmp_path / "set")

    return write_files


LAYOUTS = {
    "LabelImg VOC": ("a.jpg,b.jpg", {"a.xml": XML, "b.jpg.aux.xml": "<PAMDataset/>"}),
    "XML among the JPEGs": ("JPEGImages/a.jpg,JPEGImages/b.jpg", {"JPEGImages/a.xml": XML}),
    "other files": (
        "JPEGImages/a.jpg,JPEGImages/b.jpg",
        {"Annotations/a.xml": XML, "JPEGImages/a.txt": "a caption", "Annotations/._a.xml": "\0"},
    ),
    "CVAT VOC": (
        "JPEGImages/x/a.JPG,JPEGImages/y/a.JPG",
        {"Annotations/x/a.xml": XML, "ImageSets/Main/default.txt": "x/a\ny/a\n"},
    ),
    "letter case": (
        "jpegimages/A.jpg,jpegimages/b b.jpg,jpegimages/c.jpg",
        {"annotations/a.XML": XML, "ImageSets/Main/Validation.txt": "a.jpg\nb b\n"},
    ),
    "class list": (
        "JPEGImages/a.jpg,JPEGImages/b.jpg",
        {"Annotations/a.xml": XML, "ImageSets/Main/test.txt": "a  1\nb -1\n"},
    ),
    "Label Studio VOC": ("images/a.jpg,images/b.jpg", {"Annotations/task-1.xml": XML}),
    "one stem twice": ("JPEGImages/a.jpg,JPEGImages/a.png", {"Annotations/a.xml": XML}),
    "Roboflow VOC": ("train/a.jpg,valid/a.jpg,valid/b.jpg", {"valid/a.xml": XML}),
    "Unicode forms": (f"{DECOMPOSED}.jpg,d.jpg", {"café.xml": XML}),
    "Ultralytics": (
        "images/train/a.jpg,images/val/a.jpg,images/val/b.jpg",
        {
            "data.yaml": "path: ../datasets/x\ntrain: images/train\nval: images/val\ntest:\n"
            "names:\n  1: cup\n  0: mug\n",
            "labels/val/a.txt": ROW,
            "labels/val/b.txt": "",
        },
    ),
    "Roboflow YOLO": (
        "valid/images/a.rf.1.jpg,valid/images/b.jpg",
        {
            "data.yaml": f"val: ../valid/images\ntest: ../test/images\n{NAMES}",
            "valid/labels/a.rf.1.txt": "1 0.25 0.2 0.75 0.5 0.5 0.8",
        },
    ),
    "YOLO lists": (
        "images/a.jpg,images/c.jpg,more/b.jpg",
        {
            "data.yaml": f"val: [val.txt, 'lists\\b.txt']\n{NAMES}",
            "val.txt": "./images/a.jpg\r\n",
            "lists/b.txt": "/content/set/more/b.jpg".encode("utf-16"),
            "labels/A.txt": "\ufeff1.0\t.5  .5 .5 .6 0.93\r\n\r\n",
        },
    ),
    "keypoints": (
        "a.jpg,b.jpg",
        {"data.yaml": f"kpt_shape: [1, 2]\n{NAMES}", "a.txt": ROW[:-1] + " 0 0"},
    ),
    "LabelImg YOLO": ("a.jpg,b.jpg", {"a.txt": ROW, "classes.txt": "mug\ncup\n"}),
    "Label Studio YOLO": (
        "images/a.jpg,images/b.jpg",
        {"labels/a.txt": ROW, "classes.txt": "x\ncup"},
    ),
    "Label Studio COCO": (
        "images/a a.jpg,images/b.jpg",
        {"set.json": make_coco("/data/upload/4/a%20a.jpg", "..\\..\\media\\upload\\4\\b.jpg")},
    ),
    "CVAT COCO": (
        f"images/default/{DECOMPOSED}.JPG,images/default/x/b.jpg",
        {"annotations/set.json": make_coco("café.jpg", "x/b.jpg")},
    ),
}


@pytest.mark.parametrize("tool", LAYOUTS)
def test_each_layout_gives_the_same_data_set(write_layout, tool):
    labelled, empty = read_dataset(write_layout(*LAYOUTS[tool])).samples
    assert labelled.path.is_file()
    assert empty.path.is_file()
    assert [(item.label, item.box) for item in labelled.objects] == [("cup", pytest.approx(BOX))]
    assert empty.objects == []
    assert labelled.id != empty.id


@pytest.mark.parametrize(
    ("images", "files", "cause"),
    [
        ("b.jpg", {"b.xml": XML, "lost.xml": XML}, "lost.xml: its image is not"),
        ("b.jpg,b.png", {"b.xml": XML}, "may belong to"),
        ("b.jpg,b.png", {"b.txt": ROW}, "may belong to"),
        ("a.jpg,b.jpg", {"a.xml": XML, "b.txt": ROW}, "save all in one"),
        ("a.jpg", {}, "not a data set"),
        (
            "JPEGImages/a.jpg",
            {"Annotations/a.xml": XML, "JPEGImages/a.xml": XML.replace("cup", "mug")},
            "different objects",
        ),
        ("a.jpg", {"a.xml": XML.replace("cup", "苹果").encode("gbk")}, "a.xml.*encoding"),
        ("images/a.jpg", {"set.json": make_coco("/x/1/a.jpg", "/x/2/a.jpg")}, "both resolve to"),
        ("images/1/a.jpg,images/2/a.jpg", {"set.json": make_coco("a.jpg")}, "may be"),
        ("val/a.jpg", {"set.json": make_coco("train/a.jpg")}, "no directory that contains"),
        ("a.jpg", {"a.txt": "\n0 20 15 20 18"}, "a.txt, line 2: .*fractions"),
        ("a.jpg", {"a.txt": "0 0,5 0,5 0,5 0,5"}, "line 1: .*0,5"),
        ("a.jpg", {"a.txt": "0 0.5 0.5 0.5"}, "line 1: 4 values"),
        ("a.jpg", {"a.txt": ROW, "classes.txt": "cup"}, "the class 1 is not"),
        ("a.jpg", {"data.yaml": "val: images/val"}, "found no image in images/val"),
        ("a.jpg", {"data.yaml": "names: [a"}, "not valid YAML"),
    ],
)
def test_ambiguous_or_invalid_input_is_reported(write_layout, images, files, cause):
    with pytest.raises(DatasetError, match=cause):
        read_dataset(write_layout(images, files))


@pytest.mark.parametrize(
    ("content", "label"),
    [
        *(
            (
                f'<?xml version="1.0" encoding="{encoding}"?>{XML}'.replace("cup", "犬").encode(
                    encoding
                ),
                "犬",
            )
            for encoding in ("gb2312", "Shift_JIS", "UTF-16")
        ),
        (XML.replace("<size>", "<path>D:\\图片</path><size>").encode("gbk"), "cup"),
    ],
)
def test_xml_in_other_encodings_is_decoded(write_layout, content, label):
    assert (
        read_dataset(write_layout("a.jpg", {"a.xml": content})).samples[0].objects[0].label == label
    )


def test_class_names_stay_text(write_layout):
    dataset = read_dataset(write_layout("a.jpg", {"data.yaml": "names: [no, 010, null, 1.10]"}))
    assert list(dataset.categories) == ["no", "010", "null", "1.10"]


def test_yolo_splits_are_selected(write_layout):
    root = write_layout(*LAYOUTS["Ultralytics"])
    assert len(list_images(root).samples) == 3
    assert [sample.path.parent.name for sample in read_dataset(root, TRAINING_SPLITS).samples] == [
        "train"
    ]
    assert read_dataset(root / "images/val").samples[0].objects[0].label == "cup"
    (root / "images/train/a.jpg").unlink()
    with pytest.raises(DatasetError, match="no trainval or train"):
        read_dataset(root, TRAINING_SPLITS)


@pytest.mark.parametrize(
    ("images", "files"),
    [
        ("JPEGImages/a.jpg", {"Annotations/a.xml": "<annotation"}),
        ("a.jpg", {"data.yaml": "val: .", "a.txt": "nonsense"}),
        *(
            ("a.jpg", {"set.json": json.dumps(make_coco("a.jpg")).replace("[10, 6, 20, 18]", bbox)})
            for bbox in ("[]", "null", "[NaN, 1, 1, 1]", "[5, 5, -1, 1]")
        ),
    ],
)
def test_an_invalid_annotation_does_not_prevent_listing_images(write_layout, images, files):
    path = write_layout(images, files)
    assert [sample.path.name for sample in list_images(path).samples] == ["a.jpg"]
    with pytest.raises(DatasetError):
        read_dataset(path)
