"""Data sets that a job writes, loaded by the tools that users take them to."""

import json
from pathlib import Path

import numpy as np
import pytest
import supervision
from pycocotools.coco import COCO

from boxscout.datasets import TRAINING_SPLITS, read_dataset, stack_boxes
from tests.helpers import run_cli, write_file


@pytest.fixture
def input_directory(tmp_path, photo):
    write_file(tmp_path / "in/a.v2.png", photo)
    write_file(tmp_path / "in/deep/b.png", photo[:150, ::-1])
    return tmp_path / "in"


def load_with_supervision(format, output, images):
    if format == "yolo":
        return supervision.DetectionDataset.from_yolo(
            f"{output}/images", f"{output}/labels", f"{output}/data.yaml"
        )
    if format == "voc":
        return supervision.DetectionDataset.from_pascal_voc(output, output)
    return supervision.DetectionDataset.from_coco(str(images), output)


@pytest.mark.parametrize("format", ["yolo", "voc", "coco-dataset"])
@pytest.mark.parametrize("labels", [False, True])
def test_supervision_and_training_read_the_boxes(
    proposer, input_directory, tmp_path, format, labels
):
    output = tmp_path / "made/labels.json"
    run_cli(
        "propose",
        input_directory,
        f"--format={format}",
        "-o",
        output,
        "--top-k=3",
        *["--labels"] * labels,
    )
    supervision_dataset, dataset = (
        load_with_supervision(format, str(output), input_directory),
        read_dataset(output, TRAINING_SPLITS),
    )
    assert dataset.model_labelled_by == ["boxscout fast"]
    by_name = {Path(path).name: detections for path, _, detections in supervision_dataset}
    for sample, image in zip(dataset.samples, sorted(input_directory.rglob("*.png")), strict=True):
        expected, detections = proposer.propose(image, top_k=3, labels=labels), by_name[image.name]
        names = (
            [name or "object" for name in expected.confident_labels] if labels else ["object"] * 3
        )
        assert [entry.label for entry in sample.objects] == names
        assert [supervision_dataset.classes[entry] for entry in detections.class_id] == names
        # VOC has whole pixels, and supervision keeps its far corner inclusive.
        error = 0.5 if format == "voc" else 0.01
        np.testing.assert_allclose(stack_boxes(sample.objects), expected.boxes, atol=error)
        np.testing.assert_allclose(detections.xyxy, expected.boxes, atol=3 * error)


def test_pycocotools_reads_the_data_set_without_its_unreadable_image(input_directory, tmp_path):
    write_file(input_directory / "bad.png", "")
    output = tmp_path / "out.json"
    run_cli(
        "propose", input_directory, "--format=coco-dataset", "-o", output, "--top-k=2", status=1
    )
    coco = COCO(output)
    sizes = {x["file_name"]: (x["width"], x["height"]) for x in coco.imgs.values()}
    assert sizes == {"a.v2.png": (300, 200), "deep/b.png": (300, 150)}
    assert [len(coco.getAnnIds(entry)) for entry in coco.imgs] == [2, 2]
    assert [entry["name"] for entry in coco.cats.values()] == ["object"]
    assert "Model-labelled" in coco.dataset["info"]["description"]


def test_new_labels_keep_the_class_numbers_of_their_data_set(input_directory, tmp_path):
    write_file(input_directory / "data.yaml", "val: .\nnames: [widget, Cup]")
    run_cli(
        "propose", input_directory, "--format=yolo", "--labels", "--top-k=1", "-o", tmp_path / "out"
    )
    classes = list(read_dataset(tmp_path / "out").categories)
    assert classes[:2] == ["widget", "Cup"]
    assert "cup" not in classes


def test_duplicate_stems_keep_their_directories_or_are_refused(input_directory, tmp_path, photo):
    write_file(input_directory / "b.png", photo)
    run_cli("propose", input_directory, "--format=yolo", "--top-k=1", "-o", tmp_path / "out")
    assert [
        (tmp_path / "out" / entry).is_file() for entry in ("labels/b.txt", "labels/deep_b.txt")
    ] == [True] * 2
    run_cli("propose", input_directory, "--format=voc", "--top-k=1", "-o", tmp_path / "voc")
    assert (tmp_path / "voc/deep/b.xml").is_file()
    write_file(input_directory / "B.jpg", photo)
    assert (
        "rename"
        in run_cli(
            "propose", input_directory, "--format=yolo", "-o", tmp_path / "2", status=2
        ).stderr
    )


def test_existing_label_files_are_not_replaced(input_directory, tmp_path):
    corrected = write_file(input_directory / "deep/b.txt", "user data")
    command = ("propose", input_directory, "--format=yolo", "--top-k=1", "-o", input_directory)
    assert "no record" in run_cli(*command, "--overwrite", status=2).stderr
    assert corrected.read_text() == "user data"
    corrected.unlink()
    run_cli(*command)
    assert "--overwrite" in run_cli(*command, status=2).stderr
    assert [len(entry.objects) for entry in read_dataset(input_directory).samples] == [1, 1]
    process = run_cli(
        "propose", input_directory / "a.v2.png", *command[2:], "--overwrite", status=2
    )
    assert "b.png is not among the inputs" in process.stderr


def test_a_failed_write_keeps_the_previous_data_set(input_directory, tmp_path, monkeypatch):
    def write_bytes(path, content, original=Path.write_bytes):
        if b"names:" in content:
            raise OSError(28, "No space left on device")
        return original(path, content)

    command = ("propose", input_directory, "--format=yolo", "-o", tmp_path / "out", "--overwrite")
    run_cli(*command, "--top-k=1")
    before = {entry: entry.read_bytes() for entry in (tmp_path / "out").rglob("*.*")}
    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    assert "No space" in run_cli(*command, "--top-k=2", status=2).stderr
    assert {entry: entry.read_bytes() for entry in (tmp_path / "out").rglob("*.*")} == before


def test_a_data_set_is_not_replaced_by_its_own_export(input_directory):
    labels = write_file(
        input_directory / "in.json", {"images": [{"id": 1, "file_name": "a.v2.png"}]}
    )
    run_cli("propose", labels, "--format=coco-dataset", "-o", labels, "--overwrite", status=2)
    assert list(json.loads(labels.read_text())) == ["images"]
