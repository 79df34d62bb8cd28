import logging
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from boxscout import Proposer
from boxscout_models.store import SHIPPED, StoredModel
from tests.drawings import draw_disc
from tests.service.training.commands import run_train


def write_bsds(root, seeds):
    for kind in ("images", "groundTruth"):
        (root / kind / "train").mkdir(parents=True)
    for seed in seeds:
        pixels, regions, _ = draw_disc(seed)
        Image.fromarray(pixels).save(root / f"images/train/{seed}.jpg")
        annotators = np.array([[{"Segmentation": regions.astype(np.uint16) + 1}] * 2])
        savemat(root / f"groundTruth/train/{seed}.mat", {"groundTruth": annotators})
    return root


@pytest.fixture
def same_name_datasets(tmp_path):
    return write_bsds(tmp_path / "a/set", range(4)), write_bsds(tmp_path / "b/set", range(4, 6))


def assert_learnt_from_both(directory, kind):
    model, (pixels, regions, _) = StoredModel.open(directory), draw_disc(99)
    assert model.manifest.training[0]["images"] == {"set": 4, "set (2)": 2}
    assert len(model.seen_images) == 6
    magnitude, _ = Proposer("cpu", 1, models=[directory]).edges(pixels, edges=kind)
    ring = cv2.morphologyEx(regions, cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8)) > 0
    assert magnitude[ring].mean() > 3 * magnitude[~ring].mean()


def test_the_edge_network_learns(same_name_datasets, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from boxscout.training.edges import job
    from boxscout_models.networks.refiner.export import load_weights
    from boxscout_models.networks.refiner.network import RefinerNetwork

    network = RefinerNetwork(pretrained=False)
    load_weights(network, StoredModel.open(SHIPPED / "fast"))
    monkeypatch.setattr(job, "load_backbone", lambda pretrained: [network.trunk])
    run_train(
        "edges", *same_name_datasets, "-o", tmp_path / "net", "--steps=50", "--learning-rate=0.02"
    )
    assert_learnt_from_both(tmp_path / "net", "network")


def test_the_forest_learns_and_resumes(same_name_datasets, discs, tmp_path, caplog):
    directory = tmp_path / "trees"
    arguments = ("forest", *same_name_datasets, "-o", directory, "--patches=3000")
    run_train(*arguments)
    assert_learnt_from_both(directory, "forest")
    digest = StoredModel.open(directory).digest
    (directory / "training/tree3.npz").unlink()
    shutil.copy(same_name_datasets[0] / "images/train/0.jpg", discs / "JPEGImages/000.jpg")
    caplog.clear()
    with caplog.at_level(logging.INFO, "boxscout"):
        run_train(*arguments, "--score-on", discs)
    assert caplog.text.count("leaves") == 1
    assert StoredModel.open(directory).digest == digest
    # The two data sets share six drawings, which the card must not score.
    assert "| `discs` | 6 | 4 | 4 |" in " ".join((directory / "MODEL_CARD.md").read_text().split())
