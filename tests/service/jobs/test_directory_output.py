"""YOLO and VOC exports: their layout, and reruns over files that the user has corrected."""

import json
import os

import numpy as np
import pytest
import yaml
from PIL import Image

from boxscout import BoxscoutError, Proposals
from boxscout.datasets import read_dataset
from boxscout.jobs.directory_layout import DIRECTORY_FORMATS
from boxscout.jobs.export import ClassNaming
from boxscout.jobs.job import Job
from boxscout.jobs.ownership import lock_directory
from boxscout.jobs.sources import collect_source
from tests.helpers import encode_image, make_noise, run_cli, write_file

ABOUT = {
    "version": "1",
    "options": {"refiner": "fast", "labels": False, "exif": True},
    "models": {},
}
IMAGE = make_noise(40, 30)


def run_export(input_path, output, format="yolo", overwrite=False, class_name=None):
    """Run a job that gives each non-empty file one box."""

    def run_stub(items):
        result = Proposals(40, 30, np.float32([[10, 6, 30, 24]]), np.float32([1]))
        for item in items:
            yield item, result if os.path.getsize(item) else "empty"

    source, naming = collect_source([input_path], None, [output]), ClassNaming(class_name)
    job = Job(source, DIRECTORY_FORMATS[format], ABOUT, run_stub, naming=naming)
    job.write_file(output, overwrite, lambda *_: None)
    return output


def get_labels(dataset_path):
    samples = read_dataset(dataset_path).samples
    return {sample.path.stem: [box.label for box in sample.objects] for sample in samples}


@pytest.fixture
def inputs(tmp_path):
    write_file(tmp_path / "in/a.png", IMAGE)
    write_file(tmp_path / "in/b.png", IMAGE)
    write_file(tmp_path / "in/failed.png", "")
    return tmp_path / "in"


@pytest.mark.parametrize("format", DIRECTORY_FORMATS)
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_retry_keeps_corrections(inputs, tmp_path, format, overwrite):
    output = run_export(inputs, tmp_path / "out", format, overwrite)
    suffix = "xml" if format == "voc" else "txt"
    label_path = write_file(next(output.rglob(f"a.{suffix}")), "corrected")
    image_path = write_file(next(output.rglob("b.png")), "cropped")
    assert (inputs / "b.png").read_bytes() == encode_image(IMAGE)
    write_file(inputs / "failed.png", IMAGE)
    run_export(inputs, output, format, overwrite)
    assert (label_path.read_text(), image_path.read_text()) == ("corrected", "cropped")
    assert len(list(output.rglob("failed.*"))) == 2


def test_a_retry_in_the_input_directory_labels_the_failed_image(inputs):
    run_export(inputs, inputs)
    write_file(inputs / "a.txt", "")
    write_file(inputs / "failed.png", IMAGE)
    assert get_labels(run_export(inputs, inputs)) == {
        "a": [],
        "b": ["object"],
        "failed": ["object"],
    }


def test_a_retry_does_not_restore_a_deleted_image(inputs, tmp_path):
    output = run_export(inputs, tmp_path / "out")
    for name in ("images/a.png", "labels/a.txt"):
        (output / name).unlink()
    write_file(inputs / "failed.png", IMAGE)
    assert list(get_labels(run_export(inputs, output))) == ["b", "failed"]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("classes.txt", "cell\n", "cell"),
        ("data.yaml", "names: [cell]", "cell"),
        ("data.yaml", "names: [cell, object]", "object"),
    ],
)
def test_a_retry_follows_an_edited_class_list(inputs, tmp_path, name, content, expected):
    output = run_export(inputs, tmp_path / "out")
    write_file(output / name, content)
    write_file(inputs / "failed.png", IMAGE)
    assert get_labels(run_export(inputs, output))["failed"] == [expected]
    assert (output / name).read_text() == content
    with pytest.raises(BoxscoutError, match="lacks the class 'bolt'"):
        run_export(inputs, output, overwrite=True, class_name="bolt")


def test_corrected_labels_keep_their_class_when_the_classes_change(inputs, tmp_path):
    output = run_export(inputs, tmp_path / "out", class_name="nut")
    write_file(output / "labels/a.txt", "0 0.5 0.5 0.1 0.1")
    run_export(inputs, output, overwrite=True, class_name="bolt")
    assert get_labels(output) == {"a": ["nut"], "b": ["bolt"]}


def test_a_corrected_coco_data_set_is_not_replaced(inputs, tmp_path):
    arguments = "propose", inputs, "--format=coco-dataset", "-o", tmp_path / "out.json"
    run_cli(*arguments, status=1)
    write_file(tmp_path / "out.json", "corrected")
    assert "was modified" in run_cli(*arguments, "--overwrite", status=2).stderr
    assert (tmp_path / "out.json").read_text() == "corrected"


def test_a_locked_output_is_refused(inputs, tmp_path):
    with lock_directory(tmp_path / "out"), pytest.raises(BoxscoutError, match="another job"):
        run_export(inputs, tmp_path / "out")


@pytest.mark.parametrize("format", ["yolo", "yolo-cvat"])
def test_the_layout_has_disjoint_splits_and_no_unknown_key(tmp_path, format):
    for index in range(20):
        write_file(tmp_path / f"in/{index}.png", IMAGE)
    output = run_export(tmp_path / "in", tmp_path / "out", format, class_name="08")
    text = (output / "data.yaml").read_text()
    assert yaml.safe_load(text) == {"train": "train.txt", "val": "val.txt", "names": ["08"]}
    assert '"08"' in text
    assert (output / "classes.txt").read_text() == "08\n"
    splits = {split: (output / f"{split}.txt").read_text().split() for split in ("train", "val")}
    assert len({*splits["train"], *splits["val"]}) == 20 == sum(map(len, splits.values()))
    assert 1 <= len(splits["val"]) < 10
    for split, lines in splits.items():
        subdirectory = split if format == "yolo-cvat" else ""
        for path in (output / line for line in lines):
            assert path.parent == output / "images" / subdirectory
            assert (output / "labels" / subdirectory / f"{path.stem}.txt").is_file()
    assert len(read_dataset(output).samples) == 20
    assert len(read_dataset(output, ["val"]).samples) == len(splits["val"])
    write_file(output / "val.txt", splits["train"][0])
    assert len(read_dataset(output).samples) == 1


def test_the_split_and_class_ids_of_a_yolo_input_are_kept(tmp_path):
    for name in ("train/a", "train/b", "val/c", "val/d"):
        write_file(tmp_path / f"in/images/{name}.png", IMAGE)
    write_file(
        tmp_path / "in/data.yaml", "train: images/train\nval: images/val\nnames: {0: a, 2: bolt}"
    )
    output = run_export(tmp_path / "in", tmp_path / "out", class_name="bolt")
    assert get_labels(output) == {"c": ["bolt"], "d": ["bolt"]}
    assert (output / "labels/c.txt").read_text().startswith("2 ")


def test_images_are_exported_as_jpeg_or_png(tmp_path):
    for name, format in {
        "a.jfif": "JPEG",
        "b.JPG": "JPEG",
        "c.gif": "GIF",
        "d.tif": "TIFF",
    }.items():
        write_file(tmp_path / "in" / name, encode_image(IMAGE, format))
    output = run_export(tmp_path / "in", tmp_path / "out")
    assert sorted(os.listdir(output / "images")) == ["a.jpg", "b.jpg", "c.png", "d.png"]
    assert (output / "images/a.jpg").read_bytes() == (tmp_path / "in/a.jfif").read_bytes()
    np.testing.assert_array_equal(Image.open(output / "images/d.png"), IMAGE)


def test_a_data_set_has_one_box_for_each_object_by_default(proposer, photo, tmp_path):
    image_path = write_file(tmp_path / "a.png", photo)
    run_cli("propose", image_path, "--format=yolo", "-o", tmp_path / "out")
    assert len(get_labels(tmp_path / "out")["a"]) == len(proposer.propose(photo, distinct=True))
    assert json.loads((tmp_path / "out/boxscout.json").read_text())["boxscout"]["options"][
        "distinct"
    ]
