import pytest

from boxscout.errors import BoxscoutError, InvalidInputError
from boxscout.training.cards import write_card
from boxscout.training.output import CARD, Output
from boxscout.training.runs import Run
from boxscout_models.store import StoredModel
from tests.helpers import write_file


def run_job(directory, seed=0, weights_name="a.npz", overwrite=True):
    with Output(directory, overwrite) as output:
        run = Run.start(output, {"images": {}, "content": "abc", "seed": seed})
        if not (checkpoint := run.directory / "tree0.npz").exists():
            with run.open(checkpoint) as file:
                file.write(bytes([seed]))
        with output.stage_model() as staging:
            files = {weights_name: checkpoint.read_bytes()}
            write_card(StoredModel.write(staging, "edge-forest", files, [run.record]), [])


def read_files(directory):
    paths = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


@pytest.mark.parametrize("has_record", [True, False])
def test_overwrite_replaces_only_the_previous_jobs_files(tmp_path, has_record):
    user_names = {"notes.md", "training/a.jpg", "training/backup/checkpoint.pt"}
    for name in user_names:
        write_file(tmp_path / name, "mine")
    run_job(tmp_path, overwrite=False)
    previous_card = (tmp_path / CARD).read_bytes()
    if not has_record:
        (tmp_path / ".boxscout-files.jsonl").unlink()
    run_job(tmp_path, seed=1, weights_name="b.npz")
    files = read_files(tmp_path)
    assert files.pop("MODEL_CARD.1.md", None) == (None if has_record else previous_card)
    expected = {CARD, "model.json", "b.npz", "training/settings.json", "training/tree0.npz"}
    assert files.keys() == expected | user_names
    assert StoredModel.open(tmp_path).read("b.npz") == b"\1"


@pytest.mark.parametrize("has_previous_job", [True, False])
@pytest.mark.parametrize(
    "name", [CARD, "model.json", "a.npz", "training/settings.json", "training/tree0.npz"]
)
def test_a_modified_or_foreign_file_is_never_replaced(tmp_path, name, has_previous_job):
    if has_previous_job:
        run_job(tmp_path)
    write_file(tmp_path / name, "{}")
    expected = read_files(tmp_path)
    with pytest.raises(InvalidInputError, match=name):
        run_job(tmp_path, seed=1)
    assert expected.items() <= read_files(tmp_path).items()


def test_a_second_job_on_one_output_fails(tmp_path):
    with Output(tmp_path), pytest.raises(BoxscoutError, match="another job"):
        run_job(tmp_path)
    run_job(tmp_path)


def test_an_interrupted_write_keeps_the_previous_model_and_leaves_no_files(tmp_path):
    run_job(tmp_path)
    expected = sorted(tmp_path.rglob("*")), read_files(tmp_path)
    with pytest.raises(KeyboardInterrupt), Output(tmp_path) as output, output.stage_model() as path:  # noqa: PT012
        StoredModel.write(path, "edge-forest", {"b.npz": b""}, [])
        raise KeyboardInterrupt
    assert (sorted(tmp_path.rglob("*")), read_files(tmp_path)) == expected


def test_the_directory_name_is_a_code_span_in_the_card(tmp_path):
    run_job(directory := tmp_path / "<img src=x>\n[a](b)")
    assert (directory / CARD).read_text().startswith("# `<img src=x> [a](b)`\n")
