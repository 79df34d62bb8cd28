"""``train tune --examples-only``."""

import pytest

from boxscout_models.store import SHIPPED, StoredModel
from tests.drawings import draw_cells
from tests.helpers import run_cli, write_voc


def test_only_the_values_for_examples_change(tmp_path):
    pytest.importorskip("torch")
    for split, seeds in (("train", [0]), ("val", range(1, 6))):
        scenes = {str(seed): draw_cells(3, 48, seed) for seed in seeds}
        images = {
            name: (pixels, [("cell", box) for box in boxes.astype(int).tolist()])
            for name, (pixels, boxes) in scenes.items()
        }
        write_voc(tmp_path / split, images, split)
    arguments = "fast", tmp_path / "train", "--val", tmp_path / "val", "-o", tmp_path / "tuned"
    run_cli("train", "tune", *arguments, "--examples-only", "--set", "similarity_weight=0.45")
    shipped, tuned = map(StoredModel.open, (SHIPPED / "fast", tmp_path / "tuned"))
    before, after = shipped.tuning.model_dump(), tuned.tuning.model_dump()
    changed = {name for name in before if before[name] != after[name]}
    assert after["similarity_weight"] == 0.45
    assert {"example_score", "example_embedding_score"} <= changed
    assert all(name.startswith(("example_", "similarity_")) for name in changed)
    assert tuned.manifest.files == shipped.manifest.files
