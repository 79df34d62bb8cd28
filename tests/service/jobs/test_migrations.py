"""Checkpoints as earlier releases wrote them: a.png is finished, and b.JPG failed."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from boxscout import Options
from tests.helpers import run_cli, write_file
from tests.releases import extract_released_model, run_release

CHECKPOINT = "out.checkpoint"
FOREST = ("--top-k=2", "--refiner=none", "--edges=forest")
FAST = {"1-fast": ("--top-k=1", "--features"), "2-fast": ("--top-k=2", "--labels")}
FIRST_BOX = [40.18850326538086, 7.987640380859375, 232.31051635742188, 185.50567626953125]


@pytest.fixture
def restore_job(tmp_path, photo):
    """Restores a checkpoint, and returns the command that resumes it."""

    def restore_checkpoint(name, **models):
        # The pixels differ from the stored result's, so reprocessing an image is detected.
        images = [write_file(tmp_path / "in" / file, photo[::-1]) for file in ("a.png", "b.JPG")]
        with closing(sqlite3.connect(tmp_path / CHECKPOINT, isolation_level=None)) as database:
            database.executescript((Path(__file__).parent / f"checkpoints/{name}.sql").read_text())
            for image in images:
                stamp = f"{image.stat().st_size} {image.stat().st_mtime_ns}"
                query = "UPDATE images SET path = ?, stamp = ? WHERE path = ?"
                database.execute(query, (bytes(image), stamp, image.name.encode()))
            for model in models.items():
                query = "UPDATE job SET settings = json_patch(settings, ?)"
                database.execute(query, [json.dumps({"models": dict([model])})])
        return "propose", tmp_path / "in", "-o", tmp_path / "out"

    return restore_checkpoint


def read_records(tmp_path):
    return [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]


def dump_checkpoint(tmp_path):
    with closing(sqlite3.connect(tmp_path / CHECKPOINT)) as database:
        return [*database.execute("PRAGMA user_version"), *database.iterdump()]


@pytest.mark.parametrize("name", ["1-forest", "2-forest"])
def test_job_with_unchanged_models_resumes(restore_job, tmp_path, name):
    command = (*restore_job(name), *FOREST)
    assert "max_size was None" in run_cli(*command, "--max-size=50", status=2).stderr
    run_cli(*command)
    restored, computed = read_records(tmp_path)
    assert [row["box"] for row in restored["proposals"]] == [[36, 8, 242, 200], [86, 6, 196, 124]]
    assert len(computed["proposals"]) == 2
    assert computed["proposals"] != restored["proposals"]


def test_selective_search_resumes_with_its_original_scale(restore_job, proposer, tmp_path):
    options = {"method": "selective-search", "refiner": "none", "top_k": 9}
    command = (*restore_job("2-forest"), "--method=selective-search", "--refiner=none", "--top-k=9")
    with closing(sqlite3.connect(tmp_path / CHECKPOINT, isolation_level=None)) as database:
        settings = json.loads(database.execute("SELECT settings FROM job").fetchone()[0])
        settings["options"] = {
            name: getattr(proposer.resolve_options(Options(**options)), name)
            for name in settings["options"]
        }
        database.execute("UPDATE job SET settings = ?", [json.dumps(settings | {"models": {}})])
    assert "segment_scale was 1.0" in run_cli(*command, "--segment-scale=0.6", status=2).stderr
    run_cli(*command)
    computed = [row["box"] for row in read_records(tmp_path)[1]["proposals"]]
    path = tmp_path / "in/b.JPG"
    assert computed == proposer.propose(path, segment_scale=1, **options).boxes.tolist()
    assert computed != proposer.propose(path, **options).boxes.tolist()


@pytest.mark.parametrize("name", FAST)
def test_refined_job_resumes_with_all_columns(restore_job, proposer, tmp_path, name):
    # None removes the entry: the shipped refiner has its own edge head.
    models = {"fast": proposer.info()["models"]["fast"], "network": None}
    command = (*restore_job(name, **models), *FAST[name], "--nms-iou=0.8", "--max-side=512")
    assert "cascade was False" in run_cli(*command, "--cascade", status=2).stderr
    run_cli(*command, "--no-cascade")
    restored, computed = (record["proposals"][0] for record in read_records(tmp_path))
    assert (restored["box"], restored["iou"]) == (FIRST_BOX, 0.8875426054000854)
    assert restored.keys() == computed.keys()
    if name == "1-fast":
        assert restored["features"][:3] == [0, 0, 0.5533004403114319]
    else:
        assert (restored["label"], restored["confidence"]) == ("toilet", 0.30689072608947754)


@pytest.mark.parametrize("name", FAST)
def test_job_with_changed_model_is_exported_and_unmodified(restore_job, tmp_path, name):
    command = (*restore_job(name, fast="earlier"), *FAST[name], "--overwrite")
    before, release = dump_checkpoint(tmp_path), f"0.{name[0]}.0"
    message = run_cli(*command, status=2).stderr
    for hint in ("1 finished", "--finished-only", f"with boxscout {release}", "start again"):
        assert hint in message
    assert not (tmp_path / "out").exists()

    assert "1 finished of 2" in run_cli(*command, "--finished-only").stderr
    restored, other = read_records(tmp_path)
    assert restored["proposals"][0]["box"] == FIRST_BOX
    assert (restored["version"], restored["models"]["fast"]) == (release, "earlier")
    assert (other["proposals"], other["error"]) == ([], "not finished")
    run_cli(*command, "--finished-only", "--format=coco-dataset", "--min-confidence=0")
    categories = json.loads((tmp_path / "out").read_text())["categories"]
    names = [category["name"] for category in categories]
    assert names == ["object" if name == "1-fast" else "toilet"]
    assert dump_checkpoint(tmp_path) == before


def test_teacher_labels_of_an_earlier_release_are_exported(restore_job, tmp_path):
    command = restore_job("2-fast")
    settings = {
        "options": {"detr": True, "sam": False},
        "models": {"Detr": "facebook/detr-resnet-50"},
    }
    with closing(sqlite3.connect(tmp_path / CHECKPOINT, isolation_level=None)) as database:
        database.execute("UPDATE job SET settings = ?", [json.dumps(settings)])
    run_cli(*command, "--finished-only", "--format=coco-dataset")
    written = json.loads((tmp_path / "out").read_text())
    assert written["model_labelled_by"] == ["boxscout train label"]
    assert written["categories"][0]["name"] == "toilet"
    assert len(written["annotations"]) == 2


@pytest.mark.parametrize(
    "options",
    [
        ("--refiner=mine", "--labels", "--features"),
        ("--refiner=mine", "--method=dense", "--distinct", "--tile=128"),
        ("--refiner=none", "--method=combined", "--edges=forest"),
    ],
)
def test_format_3_job_resumes_with_the_same_results(tmp_path, photo, options):
    """The release writes the checkpoint, and computes the expected results."""
    model = extract_released_model("0.3.0", "fast", tmp_path / "mine")
    command = ("propose", tmp_path / "in", "--model", model, "--top-k=5", "--threads=1", *options)
    write_file(tmp_path / "in/a.png", photo)
    write_file(tmp_path / "in/b.JPG", b"")
    run_release("0.3.0", "-m", "boxscout", *command, "-o", tmp_path / "out", status=1)
    first_record = read_records(tmp_path)[0]
    assert first_record["proposals"]

    write_file(tmp_path / "in/b.JPG", photo)
    run_cli(*command, "-o", tmp_path / "out", "--overwrite")
    restored, computed = read_records(tmp_path)
    assert restored["proposals"] == computed["proposals"] == first_record["proposals"]


def test_format_3_job_with_changed_model_is_exported(tmp_path, photo):
    command = ("propose", tmp_path / "in", "-o", tmp_path / "out", "--top-k=3", "--labels")
    write_file(tmp_path / "in/a.png", photo)
    write_file(tmp_path / "in/b.JPG", b"")
    run_release("0.3.0", "-m", "boxscout", *command, status=1)
    expected = read_records(tmp_path)[0]["proposals"]
    (tmp_path / "out").unlink()
    with closing(sqlite3.connect(tmp_path / CHECKPOINT, isolation_level=None)) as database:
        database.execute("UPDATE job SET settings = json_set(settings, '$.models.fast', 'earlier')")

    assert "with boxscout 0.3.0" in run_cli(*command, "--overwrite", status=2).stderr
    run_cli(*command, "--overwrite", "--finished-only")
    restored = read_records(tmp_path)[0]
    assert (restored["version"], restored["proposals"]) == ("0.3.0", expected)
