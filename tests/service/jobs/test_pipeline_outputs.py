"""Crops, Parquet tables and video inputs."""

import csv
import json
import os

import cv2
import numpy as np
import pytest
from PIL import Image

from boxscout.datasets import read_dataset
from boxscout.jobs import video
from tests.helpers import run_cli, write_file


@pytest.fixture
def video_path(tmp_path, photo):
    """Seven frames at 10 frames per second, in which the scene moves by 8 pixels each."""
    path = tmp_path / "clip.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (300, 200))
    for index in range(7):
        writer.write(np.roll(photo, 8 * index, 1)[..., ::-1].copy())
    writer.release()
    return path


def test_parquet_rows_contain_vectors_and_crop_paths(proposer, photo, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    image_path, output = write_file(tmp_path / "in/a.png", photo), tmp_path / "out.parquet"
    write_file(tmp_path / "in/0.png", "")
    flags = "--top-k=3", "--features", "--labels", "--crops", tmp_path / "in/crops"
    run_cli("propose", tmp_path / "in", "-o", output, *flags, status=1)
    table = parquet.read_table(output)
    expected = proposer.propose(image_path, top_k=3, features=True, labels=True)
    np.testing.assert_allclose(table["features"].to_pylist(), expected.features, atol=1e-3)
    np.testing.assert_allclose(table["x2"], expected.boxes[:, 2], atol=1e-2)
    assert table["label"].to_pylist() == expected.labels
    assert json.loads(table.schema.metadata[b"boxscout"])["options"]["top_k"] == 3
    for path, crop in zip(table["crop"].to_pylist(), expected.crops(photo), strict=True):
        np.testing.assert_array_equal(Image.open(path), crop)
    run_cli("propose", image_path, "-o", tmp_path / "empty.parquet", "--min-size=999", "--features")
    assert parquet.read_table(tmp_path / "empty.parquet").num_rows == 0


def test_a_rerun_removes_its_surplus_crops_unless_they_were_edited(photo, tmp_path):
    arguments = "propose", write_file(tmp_path / "in/a.png", photo), "--crops", tmp_path / "crops"
    run_cli(*arguments, "--top-k=3")
    assert "--overwrite" in run_cli(*arguments, status=2).stderr
    write_file(tmp_path / "crops/a.png.0002.png", "edited")
    run_cli(*arguments, "--top-k=1", "--overwrite")
    names = sorted(path.name for path in tmp_path.glob("crops/*.png"))
    assert names == ["a.png.0001.png", "a.png.0002.png"]


def test_a_video_job_resumes_at_its_first_unfinished_frame(video_path, tmp_path, monkeypatch):
    def read_frame(reader, path, index, original=video.FrameReader.read_frame):
        indexes.append(index)
        if indexes == [0, 3]:
            raise OSError("interrupted")
        return original(reader, path, index)

    indexes = []
    monkeypatch.setattr(video.FrameReader, "read_frame", read_frame)
    arguments = "propose", video_path, "--frame-step=3", "--top-k=1", "--threads=1", "-o"
    run_cli(*arguments, tmp_path / "resumed.csv", status=2)
    run_cli(*arguments, tmp_path / "resumed.csv")
    assert indexes == [0, 3, 3, 6]
    run_cli(*arguments, tmp_path / "uninterrupted.csv")
    lines = (tmp_path / "uninterrupted.csv").read_text().splitlines()
    assert (tmp_path / "resumed.csv").read_text().splitlines() == lines
    frames = [(int(row["frame"]), float(row["time"])) for row in csv.DictReader(lines)]
    assert frames == [(0, 0), (3, 0.3), (6, 0.6)]


def test_a_video_exports_as_a_data_set_of_its_frames(video_path, photo, tmp_path):
    flags = "--frame-step=4", "--top-k=1", "--format=yolo", "-o", tmp_path / "out"
    assert (
        "bad.mp4: the file"
        in run_cli(
            "propose", video_path, write_file(tmp_path / "bad.mp4", ""), *flags, status=1
        ).stderr
    )
    _, sample = read_dataset(tmp_path / "out").samples
    assert (os.path.basename(sample.path), len(sample.objects)) == ("clip.avi.000004.jpg", 1)
    assert np.abs(np.asarray(Image.open(sample.path), int) - np.roll(photo, 32, 1)).mean() < 6
