import os

import pytest

from boxscout import BoxscoutError
from boxscout.jobs.ownership import FileState, lock_directory, lock_file


def write_files(directory, *names):
    with lock_directory(directory) as owned_files:
        for name in names:
            with owned_files.open(directory / name) as file:
                file.write(b"generated")


def test_only_unmodified_own_files_are_replaced_or_removed(tmp_path):
    write_files(tmp_path, "deep/own", "edited")
    for name in ("edited", "foreign"):
        (tmp_path / name).write_text("user data")
        with pytest.raises(BoxscoutError, match=name):
            write_files(tmp_path, name)
    write_files(tmp_path, "deep/own")
    with lock_directory(tmp_path) as owned_files:
        paths = [tmp_path / name for name in ("deep/own", "edited", "foreign")]
        assert [owned_files.remove(path) for path in paths] == [True, False, False]
    assert sorted(os.listdir(tmp_path)) == [".boxscout-files.jsonl", "edited", "foreign"]
    assert (tmp_path / "edited").read_text() == "user data"


def test_a_second_job_is_refused_and_the_lock_file_is_removed(tmp_path):
    with lock_directory(tmp_path / "output"), pytest.raises(BoxscoutError, match="another job"):
        write_files(tmp_path / "output")
    assert not os.listdir(tmp_path)


def test_commit_moves_all_staged_files_or_none(tmp_path):
    with lock_directory(tmp_path) as owned_files:
        for name in ("first", "second"):
            owned_files.stage(tmp_path / name).write_text("generated")
        (tmp_path / "second").write_text("user data")
        with pytest.raises(BoxscoutError, match="second"):
            owned_files.commit()
    assert os.listdir(tmp_path) == ["second"]


def test_the_next_run_cleans_up_after_a_killed_run(tmp_path):
    write_files(tmp_path, "own")
    with (tmp_path / ".boxscout-files.jsonl").open("a") as record:
        record.write('\n["trunca')
    (tmp_path / ".boxscout-files.lock").touch()
    (tmp_path / ".boxscout-files.partial").mkdir()
    (tmp_path / ".boxscout-files.partial/0").touch()
    with lock_directory(tmp_path) as owned_files:
        assert owned_files.get_state(tmp_path / "own") is FileState.UNMODIFIED
    assert sorted(os.listdir(tmp_path)) == [".boxscout-files.jsonl", "own"]


def test_overwrite_replaces_a_named_file_unless_it_is_an_edited_output(tmp_path):
    def write_output(overwrite):
        with lock_file(path, overwrite, keeps_record=True) as files, files.open(path) as file:
            file.write(b"generated")

    (path := tmp_path / ("x" * 255)).touch()
    with pytest.raises(BoxscoutError, match="no record"):
        write_output(overwrite=False)
    write_output(overwrite=True)
    path.write_text("corrected")
    with pytest.raises(BoxscoutError, match="was modified"):
        write_output(overwrite=True)
    assert path.read_text() == "corrected"
