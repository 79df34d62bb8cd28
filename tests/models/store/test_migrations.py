"""Models as earlier releases stored them give the boxes that those releases gave."""

import json

import pytest

from boxscout import InvalidInputError, Proposer
from boxscout_models.store import StoredModel
from tests.releases import extract_released_model, run_release

# Quantised arithmetic differs between CPUs, so the release computes the expected results here.
PROPOSE_SCRIPT = """
import json, sys
from boxscout import Proposer

directory, image, options = sys.argv[1:]
proposer, refiner = Proposer("cpu", 1, models=[directory]), {"refiner": "mine"}
results = [
    proposer.propose(image, **refiner),
    proposer.propose(image, top_k=500, refine_steps=2, **refiner, **json.loads(options)),
    proposer.refine(image, [[15, 0, 265, 200], [55, 20, 230, 170]], **refiner),
    *(proposer.propose(image, **refiner, **options) for options in %r),
]
proposals = [result.to_dict()["proposals"] for result in results]
print(json.dumps([proposer.info()["models"]["mine"], proposals]))
"""
FORMAT_2_OPTIONS = {"labels": True, "cascade": True}
FORMAT_3_REQUESTS = [{"method": "dense"}, {"method": "combined"}]


@pytest.mark.parametrize(
    ("version", "name", "options", "extra_requests"),
    [
        ("0.1.0", "fast", {}, []),
        ("0.2.0", "fast", FORMAT_2_OPTIONS, []),
        ("0.2.0", "accurate", FORMAT_2_OPTIONS, []),
        ("0.3.0", "fast", FORMAT_2_OPTIONS, FORMAT_3_REQUESTS),
        ("0.3.0", "accurate", FORMAT_2_OPTIONS, FORMAT_3_REQUESTS),
    ],
)
def test_released_model_gives_the_same_results(
    tmp_path, photo_jpeg, version, name, options, extra_requests
):
    directory = extract_released_model(version, name, tmp_path / "mine")
    manifest = (directory / "model.json").read_bytes()
    (image := tmp_path / "photo.jpg").write_bytes(photo_jpeg)
    arguments = ["-c", PROPOSE_SCRIPT % extra_requests, directory, image, json.dumps(options)]
    expected, actual = (json.loads(run_release(release, *arguments)) for release in (version, None))
    assert len(actual[1][1]) > 100
    assert actual == expected
    assert (directory / "model.json").read_bytes() == manifest


@pytest.mark.parametrize("option", ["labels", "cascade"])
def test_format_1_rejects_options_that_need_a_missing_graph(tmp_path, photo, option):
    proposer = Proposer(
        "cpu", 1, models=[extract_released_model("0.1.0", "fast", tmp_path / "mine")]
    )
    with pytest.raises(InvalidInputError, match=f"{option}: .* trained without"):
        proposer.propose(photo, refiner="mine", **{option: True})


def test_release_0_3_0_rejects_a_newly_written_model(tmp_path):
    fast = StoredModel.open(extract_released_model("0.3.0", "fast", tmp_path / "old"))
    assert fast.copy(tmp_path / "new", fast.tuning).digest == fast.digest
    script = "import sys, boxscout\ntry: boxscout.Proposer(models=sys.argv[1:])\n"
    script += "except Exception as error: print(error)"
    output = run_release("0.3.0", "-c", script, tmp_path / "new")
    assert "model format 4; this release reads 1 to 3" in output
