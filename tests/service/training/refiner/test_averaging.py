import pytest

from boxscout import InvalidInputError, Proposer
from boxscout_core import box_iou
from boxscout_models.store import SHIPPED, StoredModel
from tests.drawings import draw_disc
from tests.releases import extract_released_model
from tests.service.training.commands import run_train

torch = pytest.importorskip("torch")

from boxscout.training.refiner.fitting import create_network


def test_shared_layers_are_interpolated_and_other_layers_are_kept(tmp_path):
    old_directory = extract_released_model("0.3.0", "fast", tmp_path / "old")
    run_train("average", "fast", old_directory, "--weight=0.25", "-o", tmp_path / "mean")
    models = list(map(StoredModel.open, (SHIPPED / "fast", old_directory, tmp_path / "mean")))
    first, second, mean = (create_network(model, False).state_dict() for model in models)
    name = "heads.shared.weight"
    assert not torch.equal(first[name], second[name])
    expected = 0.25 * first[name] + 0.75 * second[name]
    torch.testing.assert_close(mean[name], expected, rtol=1e-3, atol=1e-4)
    assert torch.equal(mean["embedder.output.weight"], first["embedder.output.weight"])
    assert models[2].seen_images == models[0].seen_images | models[1].seen_images
    assert models[2].manifest.training[-1]["averaged_with"] == models[1].digest

    pixels = draw_disc(99)[0]
    proposer = Proposer("cpu", 1, models=tmp_path / "mean")
    boxes = [proposer.propose(pixels, refiner=x, top_k=3).boxes for x in ("fast", "mean")]
    assert box_iou(*boxes)[0].max() > 0.85


def test_incompatible_refiners_are_refused(tmp_path):
    old_directory = extract_released_model("0.2.0", "fast", tmp_path / "old")
    for second, message in (("accurate", "trunk or DINOv2"), (old_directory, "format 1 or 2")):
        with pytest.raises(InvalidInputError, match=message):
            run_train("average", "fast", second, "-o", tmp_path / "mean")
