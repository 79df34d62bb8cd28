import json

import pytest

from boxscout_models.store import SHIPPED, StoredModel
from boxscout_models.store.manifest import FORMAT_VERSION


@pytest.fixture
def make_retuned_model(tmp_path):
    """Makes a model directory `mine` with the weights of `fast`, and other defaults."""

    def make_retuned_model(without="", **defaults):
        shipped = StoredModel.open(SHIPPED / "fast")
        manifest = shipped.manifest.model_dump(mode="json")
        manifest["format_version"] = FORMAT_VERSION
        manifest["tuning"] |= defaults
        if without:
            manifest["files"] = {x: y for x, y in manifest["files"].items() if without not in x}
        (directory := tmp_path / "mine").mkdir()
        for file in shipped.directory.iterdir():
            if file.name != "model.json":
                (directory / file.name).symlink_to(file)
        (directory / "model.json").write_text(json.dumps(manifest))
        return directory

    return make_retuned_model
