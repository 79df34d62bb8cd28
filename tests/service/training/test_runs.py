import json
import logging
import time
from itertools import count

import pytest

from boxscout.training.runs import Output, Run
from boxscout_models.errors import ModelError

torch = pytest.importorskip("torch")

from boxscout.training.loop import Schedule, fit_model

RECORD = {"images": {"set": 1}, "content": "abc", "start_from": "new", "seed": 0}


def train_model(directory, stop_at=None, model=None):
    torch.manual_seed(0)
    model = model or torch.nn.Sequential(torch.nn.Linear(3, 1))

    def compute_losses(step, rng):
        if step == stop_at:
            raise KeyboardInterrupt
        return {"square": model(torch.tensor(rng.random(3)).float()).square().sum()}

    with Output(directory) as output:
        run = Run.start(output, RECORD)
        fit_model(model, compute_losses, Schedule(8, 0.1, 0), run, optional_weights=("1.",))
    return model[0].weight


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    """A run that was interrupted at its sixth step. The mocked clock checkpoints every step."""
    monkeypatch.setattr(time, "monotonic", count(step=100).__next__)
    with pytest.raises(KeyboardInterrupt):
        train_model(tmp_path / "stopped", stop_at=5)
    return tmp_path / "stopped"


def test_a_resumed_run_equals_an_uninterrupted_one(interrupted, tmp_path):
    assert torch.equal(train_model(interrupted, stop_at=2), train_model(tmp_path / "uninterrupted"))


def test_the_first_step_logs_the_remaining_time(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "boxscout"):
        train_model(tmp_path)
    assert caplog.messages[0].startswith("training: 1 of 8, 0:00:0")


@pytest.mark.parametrize(
    ("change", "cause"), [({"seed": 1}, "seed was 0"), ({"content": "x"}, "other images or labels")]
)
def test_a_different_run_needs_overwrite(interrupted, change, cause):
    with pytest.raises(ModelError, match=cause), Output(interrupted) as output:
        Run.start(output, RECORD | change)
    assert (interrupted / "training/checkpoint.pt").exists()
    with Output(interrupted, overwrite=True) as output:
        Run.start(output, RECORD | change)
    assert not (interrupted / "training/checkpoint.pt").exists()


def test_a_format_2_run_resumes_with_missing_layers(interrupted):
    settings = {"images": {"set": 2}, "start_from": "old", "seed": 0}
    (interrupted / ".boxscout-files.jsonl").unlink()
    (interrupted / "training/settings.json").write_text(json.dumps(settings))
    saved = torch.load(interrupted / "training/checkpoint.pt")["model"]["0.weight"]
    larger_model = torch.nn.Sequential(torch.nn.Linear(3, 1), torch.nn.Linear(1, 1))
    with pytest.raises(KeyboardInterrupt):
        train_model(interrupted, stop_at=5, model=larger_model)
    assert torch.equal(larger_model[0].weight, saved)
    assert not torch.equal(train_model(interrupted, stop_at=2, model=larger_model), saved)
