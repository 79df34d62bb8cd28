import json
from unittest.mock import Mock

import numpy as np
import pytest

from boxscout.datasets import UNNAMED, LabelledBox, read_dataset
from boxscout.errors import InvalidInputError
from tests.helpers import encode_with_orientation, make_noise, write_file
from tests.service.training.commands import run_train

torch = pytest.importorskip("torch")

from boxscout.training import teachers

DETECTION = LabelledBox((28, 9, 52, 22), UNNAMED, score=0.5)


def make_logits(left=30):
    values = torch.full((40, 60), -9.0)
    values[10:20, left:50] = 9
    values[2, 2] = 9  # an isolated pixel
    return values


def test_a_high_quality_mask_refines_and_outlines_its_box():
    detection = DETECTION._replace(box=(29, 9, 51, 21))
    refined = teachers.refine_with_mask(detection, make_logits(), 0.95, (60, 40))
    assert (refined.box, refined.score, len(refined.outline)) == ((30, 10, 50, 20), 0.5, 1)
    assert np.reshape(refined.outline, (-1, 2)).min(0).tolist() == [30.5, 10.5]
    assert teachers.refine_with_mask(detection, make_logits(), 0.85, (60, 40)) == refined._replace(
        outline=None
    )


@pytest.mark.parametrize(
    ("mask", "quality"), [(make_logits(), 0.5), (make_logits(45), 1), (0 * make_logits(), 1)]
)
def test_a_low_quality_or_partial_mask_keeps_the_box(mask, quality):
    assert teachers.refine_with_mask(DETECTION, mask, quality, (60, 40)) == DETECTION


def test_an_interrupted_job_resumes_and_writes_a_model_labelled_data_set(
    tmp_path, discs, monkeypatch
):
    outlined, calls = DETECTION._replace(outline=[[30, 10, 50, 10, 50, 20]]), []

    def detect_objects(pixels):
        calls.append(pixels)
        if len(calls) == 5:
            raise InterruptedError
        return [DETECTION]

    def segment_objects(pixels, objects):
        return [outlined] * len(objects)

    detect_objects.name, segment_objects.name = "one", "two"
    monkeypatch.setattr(teachers, "OwlVit", lambda device: detect_objects)
    monkeypatch.setattr(teachers, "Sam", lambda device: segment_objects)
    (discs / "JPEGImages/000.jpg").write_bytes(b"")
    output = tmp_path / "labels/found.json"
    with pytest.raises(InterruptedError):
        run_train("label", discs / "JPEGImages", "-o", output)
    run_train("label", discs / "JPEGImages", "-o", output, status=1)
    dataset = read_dataset(output)
    assert (len(calls), dataset.model_labelled_by) == (10, ["one", "two"])
    assert [(sample.path.is_file(), len(sample.objects)) for sample in dataset.samples] == [
        (True, 1)
    ] * 9
    (detection,), scale = dataset.samples[0].objects, calls[0].shape[1] / 160
    assert (detection.label, detection.score) == (UNNAMED, 0.5)
    np.testing.assert_allclose(np.multiply(detection.box, scale), outlined.box, atol=0.05)
    np.testing.assert_allclose(np.multiply(detection.outline, scale), outlined.outline, atol=0.05)
    assert [path for path in output.parent.iterdir() if path.name[0] != "."] == [output]


@pytest.fixture
def stub_teacher(monkeypatch):
    detect = Mock(return_value=[DETECTION])
    detect.name = "stub"
    monkeypatch.setattr(teachers, "OwlVit", lambda device: detect)


def test_a_broken_link_is_skipped_and_rotated_copies_are_labelled_separately(
    tmp_path, stub_teacher, caplog
):
    for orientation in (1, 6):
        write_file(
            tmp_path / f"in/{orientation}.jpg",
            encode_with_orientation(make_noise(80, 40), orientation),
        )
    (tmp_path / "in/0.jpg").symlink_to("missing.jpg")
    run_train("label", tmp_path / "in", "--no-sam", "-o", tmp_path / "out.json", status=1)
    assert "0.jpg: no such file" in caplog.text
    images = json.loads((tmp_path / "out.json").read_text())["images"]
    assert [(image["width"], image["height"]) for image in images] == [(80, 40), (40, 80)]


def test_labelling_keeps_corrected_labels_and_foreign_files(tmp_path, stub_teacher):
    output, notes = tmp_path / "out.json", write_file(tmp_path / "out.json.parts/notes.txt", "mine")
    command = (
        "label",
        write_file(tmp_path / "a.png", make_noise(80, 40)),
        "--no-sam",
        "-o",
        output,
    )
    run_train(*command)
    run_train(*command, "--overwrite")
    assert list(notes.parent.iterdir()) == [notes]
    output.write_text("corrected")
    with pytest.raises(InvalidInputError, match="modified"):
        run_train(*command, "--overwrite")
    assert output.read_text() == "corrected"
