"""The examples, and the code in the manual, as a user would run them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from boxscout import Options
from boxscout.datasets import read_dataset, stack_boxes
from boxscout.settings import ServerSettings
from boxscout_core import box_iou
from tests.drawings import draw_cells
from tests.helpers import write_file, write_voc

ROOT = Path(__file__).parents[1]
CUP = (37, 8, 240, 195)  # with its saucer
PAGES = ["README.md", "docs/first-steps.md", "docs/from-opencv.md", "docs/api.md"]
PAGES += sorted(f"docs/how-to/{page.name}" for page in (ROOT / "docs/how-to").iterdir())
# Installing and serving have checks of their own, and OpenCV's contrib build is not installed.
NOT_RUN = re.compile(r"^(make|pip|docker|git|boxscout serve|boxscout train)\b|cv2\.ximgproc", re.M)


@pytest.fixture
def run(tmp_path, photo_jpeg):
    (tmp_path / "photo.jpg").write_bytes(photo_jpeg)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(*command):
        process = subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run


def test_detection_pipeline_example_runs(run, server):
    script = ROOT / "examples/detection_pipeline.py"
    skipped, *detection_lines = run(
        "python", script, server.address, "none.jpg", "photo.jpg"
    ).splitlines()
    assert skipped.startswith("none.jpg: skipped")
    assert [line.startswith("photo.jpg: red object") for line in detection_lines] == [True] * 3


def test_tighten_detections_example_runs(run, tmp_path):
    input_boxes = [[15, 0, 265, 200], [55, 20, 230, 170]]
    detections = [{"box": box, "score": 0.5, "label": "cup"} for box in input_boxes]
    (tmp_path / "found.json").write_text(json.dumps(detections))
    (kept,) = json.loads(
        run("python", ROOT / "examples/tighten_detections.py", "photo.jpg", "found.json")
    )
    assert kept["label"] == "cup"
    assert box_iou([kept["box"]], [CUP]) > box_iou(input_boxes, [CUP]).max()


def test_video_frames_example_runs(run, tmp_path, photo):
    writer = cv2.VideoWriter(tmp_path / "in.avi", cv2.VideoWriter.fourcc(*"MJPG"), 5, (300, 200))
    for frame in (photo, photo[:, ::-1]):
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    writer.release()
    printed = run("python", ROOT / "examples/video_frames.py", "in.avi", "out.mp4")
    assert re.fullmatch(r"frame 0: [1-9]\d* objects\nframe 1: [1-9]\d* objects\n", printed)
    written = cv2.VideoCapture(tmp_path / "out.mp4")
    assert written.get(cv2.CAP_PROP_FRAME_COUNT) == 2
    blue, _, red = written.read()[1].mean((0, 1))
    assert red > blue


def test_crop_and_embed_example_runs(run, tmp_path, photo):
    Image.fromarray(photo).crop(CUP).save(tmp_path / "query.png")
    Image.fromarray(255 - photo).save(tmp_path / "other.jpg")
    printed = run(
        "python", ROOT / "examples/crop_and_embed.py", "query.png", "other.jpg", "photo.jpg"
    )
    best = re.match(r"photo.jpg: (\[.*\])", printed)
    assert box_iou([json.loads(best[1])], [CUP]) > 0.6


@pytest.mark.parametrize("page", PAGES)
def test_code_blocks_in_the_manual_run(run, server, tmp_path, photo, page):
    write_voc(tmp_path / "VOC2007", {"000001": (photo, [("cup", CUP)])})
    write_file(tmp_path / "photos/1.jpg", photo)
    text = (ROOT / page).read_text().replace("localhost:50051", server.address)
    text = text.replace("http://localhost:8000", server.url)
    scripts = {"python": "", "sh": ""}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.S):
        scripts[language] += "" if NOT_RUN.search(code) else code
    printed = run("python", "-c", scripts["python"]) + run("sh", "-ec", scripts["sh"])
    assert re.search(r"\d", printed)
    assert '"detail"' not in printed


def write_true_labels(directory, seeds):
    """In place of the labelling tool: the boxes from which the cells were drawn."""
    for seed in seeds:
        near, far = np.split(draw_cells(6, 42, seed)[1] / (6 * 42), 2, 1)
        rows = np.hstack([near[:, :1] * 0, (near + far) / 2, far - near])
        np.savetxt(directory / f"labels/{seed}.txt", rows, "%g")


def assert_cells_are_labelled(directory):
    labelled = read_dataset(directory)
    assert labelled.model_labelled_by
    for sample in labelled.samples:
        assert {labelled_box.label for labelled_box in sample.objects} == {"cell"}
        overlaps = box_iou(draw_cells(6, 42, int(sample.path.stem))[1], stack_boxes(sample.objects))
        assert (overlaps.max(1) > 0.7).sum() >= 34
        assert len(sample.objects) <= 38


def test_tutorial_commands_run(run, tmp_path):
    pytest.importorskip("torch")
    seeds = {"first": range(5), "next": range(5, 8)}
    for directory, directory_seeds in seeds.items():
        for seed in directory_seeds:
            write_file(tmp_path / f"{directory}/{seed}.png", draw_cells(6, 42, seed)[0])
    pixels, boxes = draw_cells(6, 42, 8)
    objects = [("cell", box) for box in boxes[:3].astype(int).tolist()]
    write_voc(tmp_path / "examples", {"8": (pixels, objects)}, "train")
    text = (ROOT / "docs/tutorial.md").read_text().replace("--steps 200", "--steps 3")
    install, pre_label, train, label, evaluate, retrain = re.findall(r"```sh\n(.*?)```", text, re.S)
    assert install.startswith("pip install")

    for directory, script in (("first", pre_label), ("next", train + label)):
        run("sh", "-ec", script)
        assert_cells_are_labelled(tmp_path / f"{directory}-labels")
        write_true_labels(tmp_path / f"{directory}-labels", seeds[directory])
    assert "AP50" in run("sh", "-ec", evaluate + retrain)
    assert "model-labelled" in (tmp_path / "cells-2/MODEL_CARD.md").read_text()


@pytest.mark.parametrize(("model", "page"), [(Options, "api"), (ServerSettings, "deployment")])
def test_the_docs_name_every_option(model, page):
    text = (ROOT / f"docs/{page}.md").read_text().replace("`--", "`").replace("-", "_")
    assert [name for name in model.model_fields if f"`{name}`" not in text] == []
