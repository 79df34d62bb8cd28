import hashlib
import json
import resource
import shutil
import subprocess
import sys

import numpy as np
import pytest

from boxscout import Proposer
from boxscout_models.errors import ModelError
from boxscout_models.store import SHIPPED, StoredModel
from boxscout_models.store.tuning import Tuning


@pytest.fixture
def added(tmp_path):
    return shutil.copytree(SHIPPED / "fast", tmp_path / "mine")


def test_an_added_refiner_is_named_after_its_directory(added, proposer, photo):
    own = Proposer("cpu", 1, models=[added]).propose(photo, refiner="mine")
    assert np.array_equal(own.boxes, proposer.propose(photo).boxes)


def test_the_stored_tuning_determines_the_boxes_and_the_hash(tmp_path, proposer, photo):
    fast = StoredModel.open(SHIPPED / "fast")
    assert fast.copy(tmp_path / "same", fast.tuning).digest == fast.digest
    other = fast.copy(tmp_path / "other", fast.tuning.model_copy(update={"softness": 0.1}))
    assert StoredModel.open(other.directory).digest == other.digest != fast.digest
    boxes = Proposer("cpu", 1, models=[other.directory]).propose(photo, refiner="other").boxes
    assert not np.array_equal(boxes, proposer.propose(photo).boxes)


def test_a_tuning_without_the_optional_values_hashes_as_it_is_stored(tmp_path):
    stored = json.loads((SHIPPED / "fast/model.json").read_text())
    fields = Tuning.model_fields
    stored["tuning"] = {x: y for x, y in stored["tuning"].items() if fields[x].is_required()}
    (tmp_path / "model.json").write_text(json.dumps(stored))
    hashed_fields = json.dumps(
        {x: stored[x] for x in ("files", "classes", "tuning")}, sort_keys=True
    )
    assert StoredModel.open(tmp_path).digest == hashlib.sha256(hashed_fields.encode()).hexdigest()


@pytest.mark.parametrize("name", ["heads.onnx", "gradient.onnx", "labels.onnx"])
def test_a_damaged_file_is_reported_at_start_up(added, name):
    with (added / name).open("r+b") as file:
        file.truncate(1000)
    with pytest.raises(ModelError, match=f"{name} is damaged"):
        Proposer("cpu", 1, models=[added]).warm_up(["mine"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda manifest: json.dumps({"format_version": 5}), "model format 5"),
        (lambda manifest: "{", "model.json is damaged"),
        (lambda manifest: manifest.replace('"softness": ', '"softness": -'), "tuning.softness"),
    ],
)
def test_an_invalid_manifest_is_reported(added, change, cause):
    (added / "model.json").write_text(change((added / "model.json").read_text()))
    with pytest.raises(ModelError, match=cause):
        Proposer("cpu", 1, models=[added])


def test_a_failed_write_keeps_the_previous_model(tmp_path):
    previous = StoredModel.write(tmp_path, "edge-forest", {"a": b"old", "b": b"old"}, [])
    write = (
        "import sys, pathlib; from boxscout_models.store import StoredModel;"
        "StoredModel.write(pathlib.Path(sys.argv[1]), 'edge-forest',"
        " {'a': b'new', 'b': bytes(5000)}, [])"
    )
    process = subprocess.run(
        [sys.executable, "-c", write, tmp_path],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
    )
    assert b"File too large" in process.stderr
    assert StoredModel.open(tmp_path).digest == previous.digest
    assert {path.name: path.read_bytes() for path in tmp_path.glob("*[abl]")} == {
        "a": b"old",
        "b": b"old",
    }
