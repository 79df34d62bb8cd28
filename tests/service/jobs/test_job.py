import json
import logging
import os
import pickle
import resource
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.server import wait_until
from boxscout import BoxscoutError, Proposals
from boxscout.jobs.checkpoint import Checkpoint
from boxscout.jobs.formats import FORMATS
from boxscout.jobs.job import Job, get_checkpoint_path
from boxscout.jobs.sources import collect_source
from boxscout.terminal import EscapingFormatter
from tests.helpers import (
    copy_refiner,
    encode_image,
    make_command,
    run_cli,
    run_cli_process,
    write_file,
)

METADATA = {
    "version": "1",
    "device": "cpu",
    "options": {"top_k": 1, "refiner": "fast", "labels": False, "exif": True},
    "models": {"fast": "abc"},
}


@pytest.fixture
def input_directory(tmp_path, photo):
    (tmp_path / "in/deep").mkdir(parents=True)
    for name, image in {"b.JPG": photo, "a.png": photo[::-1], "deep/c.jpg": photo[:, ::-1]}.items():
        (tmp_path / "in" / name).write_bytes(encode_image(image))
    for name in ("notes.txt", "._b.JPG"):
        (tmp_path / "in" / name).write_text("not an image")
    return tmp_path / "in"


def run_job(input_directory, output, metadata=METADATA, stop_after=None, format="jsonl"):
    """Run a job with a stub runner, and return the names of the processed images."""
    processed_names = []

    def run_stub(paths):
        for path in paths:
            if len(processed_names) == stop_after:
                raise KeyboardInterrupt
            processed_names.append(Path(path).name)
            yield (
                path,
                Proposals(9, 9, np.float32([[0, 0, 1, len(processed_names[-1])]]), np.float32([1])),
            )

    Job(collect_source([input_directory]), FORMATS[format], metadata, run_stub).write_file(
        output, False, lambda *_: None
    )
    return processed_names


def test_a_directory_is_sorted_by_name(input_directory):
    (input_directory / "deep/loop").symlink_to(input_directory)
    assert [
        item.id for item in collect_source([input_directory, input_directory / "a.png"]).items
    ] == [
        "a",
        "b",
        "c",
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_a_job_resumes_without_redoing_finished_images(input_directory, tmp_path, format):
    with pytest.raises(KeyboardInterrupt):
        run_job(input_directory, tmp_path / "out", stop_after=2, format=format)
    assert not (tmp_path / "out").exists()
    assert run_job(input_directory, tmp_path / "out", format=format) == ["c.jpg"]
    run_job(input_directory, tmp_path / "uninterrupted", format=format)
    assert (tmp_path / "out").read_bytes() == (tmp_path / "uninterrupted").read_bytes()
    assert not get_checkpoint_path(tmp_path / "out").exists()
    assert (tmp_path / "out.about.json").exists() != FORMATS[format].holds_metadata


def test_a_changed_image_is_reprocessed_and_other_settings_are_refused(input_directory, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_job(input_directory, tmp_path / "out", stop_after=2)
    for change, cause in (
        ({"options": {"top_k": 2}}, "top_k was 1"),
        ({"models": {"fast": "d"}}, "another version of the model fast"),
        ({"device": "cuda"}, "device was cpu"),
    ):
        with pytest.raises(BoxscoutError, match=cause):
            run_job(input_directory, tmp_path / "out", METADATA | change)
    os.utime(input_directory / "a.png", (1, 1))
    assert run_job(input_directory, tmp_path / "out", METADATA | {"version": "2"}) == [
        "a.png",
        "c.jpg",
    ]


def test_checkpoint_preserves_labels(proposer, input_directory, tmp_path):
    run_cli("propose", input_directory, "--labels", "--top-k=3", "-o", tmp_path / "out")
    line = json.loads((tmp_path / "out").read_text().splitlines()[0])
    expected = proposer.propose(input_directory / "a.png", labels=True, top_k=3)
    assert line["proposals"] == expected.to_dict()["proposals"]


def test_two_jobs_cannot_share_a_checkpoint(tmp_path):
    first = Checkpoint(tmp_path / "checkpoint")
    with pytest.raises(BoxscoutError, match="another job"):
        Checkpoint(tmp_path / "checkpoint")
    first.close()


def test_a_killed_job_resumes_to_the_same_output(tmp_path, photo):
    (tmp_path / "in").mkdir()
    for index in range(40):
        (tmp_path / f"in/{index}.jpg").write_bytes(encode_image(np.roll(photo, index, 1), "JPEG"))
    arguments = ["propose", tmp_path / "in", "--max-side=256", "-o"]
    with subprocess.Popen(make_command(*arguments, tmp_path / "out")) as job:
        log = Path(f"{get_checkpoint_path(tmp_path / 'out')}-wal")
        wait_until(lambda: log.exists() and log.stat().st_size > 80_000)
        job.kill()
    assert job.returncode == -signal.SIGKILL
    assert not (tmp_path / "out").exists()
    run_cli(*arguments, tmp_path / "out")
    run_cli(*arguments, tmp_path / "uninterrupted", "--threads=1")
    assert (tmp_path / "out").read_bytes() == (tmp_path / "uninterrupted").read_bytes()


def test_an_unreadable_image_is_named_and_gets_an_empty_entry(input_directory, tmp_path):
    (input_directory / "a.png").write_bytes(b"")
    output = tmp_path / "out.pkl"
    process = run_cli(
        "propose", input_directory, "--format=detectron2", "--top-k=5", "-o", output, status=1
    )
    assert "a.png: the image is empty" in process.stderr
    content = pickle.loads(output.read_bytes())
    assert [len(entry) for entry in content["boxes"]] == [0, 5, 5]
    assert content["boxscout"]["options"]["top_k"] == 5
    assert set(content["boxscout"]["models"]) == {"fast"}


def test_an_existing_file_is_not_replaced_without_overwrite(input_directory, tmp_path):
    (output := tmp_path / "out.csv").write_text("user data")
    assert "--overwrite" in run_cli("propose", input_directory, "-o", output, status=2).stderr
    assert output.read_text() == "user data"
    run_cli_process(
        "propose",
        input_directory,
        "-o",
        output,
        "--overwrite",
        env=os.environ | {"BOXSCOUT_TOP_K": "2"},
    )
    assert len(output.read_text().splitlines()) == 1 + 3 * 2


def test_draw_writes_drawings(input_directory, tmp_path, photo):
    process = run_cli(
        "propose", input_directory / "b.JPG", "--top-k=1", "--draw", tmp_path / "one.png"
    )
    x1, y1, x2, y2 = map(round, json.loads(process.stdout)["proposals"][0]["box"])
    ys, xs = np.nonzero((np.asarray(Image.open(tmp_path / "one.png")) != photo).any(2))
    np.testing.assert_allclose([xs.min(), ys.min(), xs.max(), ys.max()], [x1, y1, x2, y2], atol=2)
    run_cli("propose", input_directory, "--draw", tmp_path / "all")
    assert (tmp_path / "all/deep/c.jpg.boxes.jpg").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--top-k=0"], "top_k"),
        (["--format=mat"], "-o FILE"),
        (["-o", "x.pkl"], "--format"),
        (["--refiner=slow"], "slow"),
        (["--format=yolo"], "-o DIRECTORY"),
        (["--finished-only", "-o", "x"], "no checkpoint"),
        (["--format=coco", "--min-size=9999"], "no image has a box"),
        (["-o", "x.png"], "--draw"),
        (["-o", "x.npz"], "selects no single format"),
        (["-o", "x/"], "is a directory"),
        (["--format=csv", "-o", "x.jsonl"], "does not write a .jsonl"),
        (["--format=csv", "--features"], "--features: csv has no"),
        (["--format=mat", "-o", "x", "--labels"], "--labels: mat has no"),
        (["--min-confidence=0.2"], "needs --labels"),
        (["--images=."], "no effect"),
        (["--draw", "x.webp"], ".png or .jpg"),
        (["--format=voc", "-o", "x", "--refiner=none"], "pass --top-k"),
        (["missing.jpg"], "no such file"),
    ],
)
def test_usage_errors_are_one_line(input_directory, flags, cause, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (line,) = run_cli("propose", input_directory, *flags, status=2).stderr.strip().splitlines()
    assert cause in line


def test_an_added_refiner_is_the_default(input_directory, tmp_path):
    def get_used_refiner(*flags):
        return json.loads(run_cli("propose", input_directory / "a.png", *flags).stdout)["options"][
            "refiner"
        ]

    model_flag, other = (f"--model={copy_refiner(tmp_path / name)}" for name in ("mine", "other"))
    assert [get_used_refiner(model_flag), get_used_refiner(model_flag, "--refiner=fast")] == [
        "mine",
        "fast",
    ]
    assert "--refiner" in run_cli("propose", input_directory, model_flag, other, status=2).stderr


def test_a_job_excludes_its_outputs_from_its_inputs(input_directory):
    arguments = (
        "propose",
        input_directory,
        "--draw",
        input_directory / "boxes",
        "--format=yolo",
        "--overwrite",
    )
    for _ in range(2):
        run_cli(*arguments, "--top-k=1", "-o", input_directory / "labels")
        assert sorted(entry.stem for entry in input_directory.rglob("labels/labels/*.txt")) == [
            "a",
            "b",
            "c",
        ]
    assert len(list(input_directory.rglob("*.boxes.jpg"))) == 3


def test_a_resumed_job_draws_finished_images_that_lack_a_drawing(input_directory, tmp_path):
    write_file(input_directory / "bad.jpg", "")
    run_cli("propose", input_directory, "-o", tmp_path / "out", status=1)
    run_cli("propose", input_directory, "-o", tmp_path / "out", "--draw", tmp_path, status=1)
    assert len(list(tmp_path.rglob("*.boxes.jpg"))) == 3


def test_an_input_is_never_replaced(input_directory):
    image = input_directory / "a.png"
    content = image.read_bytes()
    run_cli("edges", image, "-o", image, "--overwrite", status=2)
    run_cli("propose", image, "--draw", image, "--overwrite", status=2)
    run_cli("propose", input_directory, "-o", image, "--overwrite", status=2)
    assert image.read_bytes() == content


def test_pipes_and_unreadable_directories_are_skipped(input_directory, monkeypatch):
    def scandir(path, original=os.scandir):
        if Path(path).name == "deep":
            raise PermissionError(13, "Permission denied", path)
        return original(path)

    os.mkfifo(input_directory / "z.jpg")
    monkeypatch.setattr(os, "scandir", scandir)  # Permissions do not stop root.
    process = run_cli("propose", input_directory, "--top-k=1", status=1)
    assert [json.loads(line)["id"] for line in process.stdout.splitlines()] == ["a", "b"]
    assert "deep: Permission denied" in process.stderr


def test_nothing_is_written_if_every_image_fails(tmp_path):
    image, output = (
        write_file(tmp_path / "a.jpg", "x"),
        write_file(tmp_path / "out.mat", "user data"),
    )
    assert (
        "nothing was written"
        in run_cli("propose", image, "-o", output, "--overwrite", status=1).stderr
    )
    assert output.read_text() == "user data"
    assert sorted(tmp_path.iterdir()) == [image, output]


@pytest.mark.parametrize("action", ["propose", "edges"])
def test_a_full_disk_gives_a_one_line_error_and_keeps_the_previous_file(
    input_directory, tmp_path, action
):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    output = write_file(tmp_path / "out", "user data")
    process = run_cli_process(
        action,
        input_directory / "a.png",
        "-o",
        output,
        "--overwrite",
        status=2,
        preexec_fn=limit_file_size,
    )
    assert "Traceback" not in process.stderr
    assert output.read_text() == "user data"


def test_a_foreign_metadata_file_or_database_is_not_replaced(input_directory, tmp_path):
    metadata_path = write_file(tmp_path / "out.csv.about.json", "user data")
    for flags in ([], ["--overwrite"]):
        assert (
            "about.json"
            in run_cli(
                "propose", input_directory, "-o", tmp_path / "out.csv", *flags, status=2
            ).stderr
        )
    assert metadata_path.read_text() == "user data"
    with closing(sqlite3.connect(tmp_path / "out.checkpoint")) as database:
        database.execute("CREATE TABLE mine (value)")
    content = (tmp_path / "out.checkpoint").read_bytes()
    assert (
        "not a boxscout"
        in run_cli("propose", input_directory, "-o", tmp_path / "out", status=2).stderr
    )
    assert (tmp_path / "out.checkpoint").read_bytes() == content


def test_control_characters_do_not_reach_the_terminal(tmp_path):
    stderr = run_cli("propose", write_file(tmp_path / "a\x1b[2J\nb.jpg", ""), status=1).stderr
    assert r"a\x1b[2J\nb.jpg: the image is empty" in stderr
    assert r"\x9b" in run_cli("propose", "\x9b.jpg", status=2).stderr
    assert EscapingFormatter().format(logging.makeLogRecord({"msg": "\x1b"})) == r"\x1b"


def test_names_of_the_maximum_length_get_distinct_outputs(tmp_path, photo):
    for ending in "ab":
        write_file(tmp_path / f"in/{'図' * 83}_{ending}.png", photo)
    flags = "--format=yolo", "-o", tmp_path / "out", "--draw", tmp_path / "drawn"
    run_cli("propose", tmp_path / "in", *flags)
    assert len(list(tmp_path.glob("drawn/*.jpg"))) == len(list(tmp_path.glob("out/labels/*"))) == 2


def test_an_edited_drawing_is_kept(input_directory, tmp_path):
    arguments = "propose", input_directory / "a.png", "--draw", tmp_path / "drawn", "--overwrite"
    run_cli(*arguments)
    drawing_path = write_file(tmp_path / "drawn/a.png.boxes.jpg", "edited")
    run_cli(*arguments)
    assert drawing_path.read_text() == "edited"
