"""A run that a release left unfinished resumes, although the shipped models have changed."""

import json

import numpy as np
import pytest

from boxscout import Proposer
from boxscout_models.errors import ModelError
from boxscout_models.store import StoredModel
from tests.drawings import draw_disc
from tests.releases import extract_released_model, run_release
from tests.service.training.commands import run_train

torch = pytest.importorskip("torch")

from boxscout.training.refiner import job, migrations
from boxscout_models.networks.refiner.export import export_refiner
from boxscout_models.networks.refiner.network import RefinerNetwork
from boxscout_models.networks.weights import read_weights

# Runs a release's command line, and exits after the checkpoint of the first step is in place.
INTERRUPTED_RUN_SCRIPT = """
import importlib, itertools, os, sys, types
package = "boxscout" if sys.argv.pop(1) == "0.3.0" else "boxscout_models"
loop = importlib.import_module(package + ".training.loop")
loop._CHECKPOINT_SECONDS = -1
step, calls = loop.torch.optim.AdamW.step, itertools.count()
loop.torch.optim.AdamW.step = lambda self: os._exit(7) if next(calls) else step(self)
from boxscout.cli import app
app()
"""


def replace_shipped_model(name, directory, monkeypatch):
    """Ship a model that has another trunk, another DINOv2 and both optional heads."""
    model = job.open_refiner(name)
    network = RefinerNetwork(False, name == "accurate").eval()
    network.add_edge_head()
    network.add_embedding_head()
    files = {x: model.read(x) for x in model.manifest.files if x.startswith("context")}
    if files:
        files["context.weights"] = bytes(len(files["context.weights"]))
    StoredModel.write(
        directory / name, "refiner", files | export_refiner(network), [], [], model.tuning
    )
    digests = {directory / path.name: x for path, x in migrations._FORMAT_3_DIGESTS.items()}
    monkeypatch.setattr(migrations, "_FORMAT_3_DIGESTS", digests)
    monkeypatch.setattr(job, "SHIPPED", directory)


@pytest.mark.parametrize(
    ("version", "name"),
    [("0.3.0", "accurate"), ("0.3.0", "fast"), ("0.2.0", "accurate"), ("0.1.0", "fast")],
)
def test_an_unfinished_run_resumes_with_its_own_network(
    tmp_path, discs, monkeypatch, caplog, version, name
):
    label_file = discs / "Annotations/000.xml"  # With two classes, 0.3.0 adds `class_guess`.
    label_file.write_text(label_file.read_text().replace("disc", "ring"))
    output, released = (
        tmp_path / "mine",
        extract_released_model(version, name, tmp_path / "released"),
    )
    command = ["refiner", discs, "-o", output, "--steps=3", "--side=128", "--no-candidates"]
    command += ["--learning-rate=0.0001", "--start-from"]
    released_start = name if version == "0.3.0" else released
    run_release(
        version, "-c", INTERRUPTED_RUN_SCRIPT, version, "train", *command, released_start, status=7
    )
    checkpoint = torch.load(output / "training/checkpoint.pt")["model"]
    start_digest = json.loads((output / "training/settings.json").read_text())["start_from"]
    replace_shipped_model(name, tmp_path / "shipped", monkeypatch)

    with pytest.raises(ModelError, match="seed was 0"):
        run_train(*command, name, "--seed=1")
    with monkeypatch.context() as patch:  # A second interruption, after the migration.
        patch.setattr(job, "fit_network", lambda *arguments: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run_train(*command, name)
    caplog.set_level("INFO", "boxscout")
    result = run_train(*command, name)
    assert "resuming at step 1" in caplog.text + result.stderr

    model, expected_files = StoredModel.open(output), StoredModel.open(released).manifest.files
    for weight_name, weight in read_weights(model.read("trunk.onnx")).items():
        if weight_name.startswith("stages") and not weight_name.endswith(".half"):
            expected = checkpoint[f"trunk.{weight_name}"]
            torch.testing.assert_close(weight.float(), expected, atol=1e-4, rtol=1e-3)
    assert model.manifest.files.get("context.weights") == expected_files.get("context.weights")
    assert "embedder.onnx" not in model.manifest.files
    assert b"edge_head" not in model.read("pyramid.onnx")
    assert model.manifest.training[-1]["start_from"] == start_digest
    boxes = Proposer("cpu", 1, models=[output]).propose(draw_disc(99)[0]).boxes
    np.testing.assert_allclose(boxes[0], draw_disc(99)[2], atol=8)
