"""YOLO data sets as Ultralytics, Darknet, CVAT and Label Studio save them."""

import pytest

from boxscout.datasets import TRAINING_SPLITS, read_dataset
from boxscout.errors import DatasetError
from tests.helpers import make_noise, write_file

ROW = "1 0.5 0.5 0.5 0.6"


def write_split(root, split, row=ROW):
    write_file(root / f"images/{split}/{split}.jpg", make_noise(40, 30))
    write_file(root / f"labels/{split}/{split}.txt", row)


def get_labels(path):
    return [box.label for sample in read_dataset(path).samples for box in sample.objects]


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": "names:\n- 0: mug\n- 1: cup"},
        {"data.yaml": "names: {'1': cup, '0': mug}\nnc: 2"},
        {"data.yaml": "names: data/set.names", "set.names": "mug\ncup"},
        {"data.yaml": "nc: 2", "classes.txt": "mug\ncup"},
        {"custom.yaml": "names: [mug, cup]", "args.yaml": "epochs: 3"},
        {"data.yaml": "names: [mug, cup]", "labels/val/val.txt": f"{ROW} 17"},
        {
            "classes.txt": "cup\nmug",
            "notes.json": {"categories": [{"id": 1, "name": "cup"}, {"id": 0, "name": "mug"}]},
        },
        {
            "obj.data": "classes = 2\nvalid = data/valid.txt\nnames = data/a.names\nbackup = x/",
            "a.names": "mug\ncup",
            "valid.txt": "data/images/val/val.jpg",
            "images/other.jpg": "",
            "labels/other.txt": ROW,
        },
    ],
)
def test_class_lists_and_configurations_are_read(tmp_path, files):
    write_split(tmp_path, "val")
    for name, content in files.items():
        write_file(tmp_path / name, content)
    assert get_labels(tmp_path) == ["cup"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("names: mug, cup", "expected a list"),
        ("names: lost.names", "no existing file"),
        ("names: [[mug, cup]]", "must be a list of names"),
        ("names: {mug: 0, cup: 1}", "must be a list of names"),
        ("nc: 3\nnames: [mug, cup]", "nc is 3, but there are 2"),
        ("train: images/train\nval: images/valid", "val: cannot find 'images/valid'"),
    ],
)
def test_an_invalid_configuration_is_named(tmp_path, text, cause):
    write_split(tmp_path, "train")
    with pytest.raises(DatasetError, match=cause):
        read_dataset(write_file(tmp_path / "data.yaml", text))


def test_a_missing_split_that_is_not_read_is_only_reported(tmp_path, caplog):
    write_split(tmp_path, "train")
    file = write_file(tmp_path / "data.yaml", "train: images/train\nval: images/valid")
    assert read_dataset(file, TRAINING_SPLITS).split == "train"
    assert "images/valid" in caplog.text


def test_duplicate_names_keep_the_ids_of_later_classes(tmp_path):
    write_split(tmp_path, "val")
    dataset = read_dataset(write_file(tmp_path / "data.yaml", "names: [crane, crane, cup]"))
    assert dataset.class_names == ["crane", "crane (1)", "cup"]


def test_class_names_are_normalised(tmp_path):
    write_split(tmp_path, "val")
    write_file(tmp_path / "classes.txt", "mug\ncafe\u0301\xa0cup")
    assert get_labels(tmp_path) == ["caf\xe9 cup"]


def test_a_relative_root_starts_from_the_working_directory_or_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_split(tmp_path / "parts", "val")
    file = write_file(
        tmp_path / "configs/a.yaml", "path: parts\nval: images/val\nnames: [mug, cup]"
    )
    assert get_labels(file) == ["cup"]
    write_split(tmp_path / "configs/parts", "val", "0 0.5 0.5 0.1 0.1")
    with pytest.raises(DatasetError, match="give an absolute path"):
        read_dataset(file)
    monkeypatch.chdir(tmp_path / "parts")
    assert get_labels(file) == ["mug"]


def test_missing_label_files_and_missing_images_are_reported(tmp_path, caplog):
    write_split(tmp_path, "val", "")
    write_file(tmp_path / "images/val/without.jpg", make_noise(40, 30))
    write_file(tmp_path / "labels/val/orphan.txt", ROW)
    assert [sample.has_label_file for sample in read_dataset(tmp_path).samples] == [True, False]
    assert "orphan.txt" in caplog.text
