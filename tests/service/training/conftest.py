import pytest

from tests.drawings import draw_disc
from tests.helpers import write_voc


@pytest.fixture
def discs(tmp_path):
    drawings = {f"{seed:03}": draw_disc(seed) for seed in range(10)}
    images = {name: (pixels, [("disc", box)]) for name, (pixels, _, box) in drawings.items()}
    return write_voc(tmp_path / "discs", images, "trainval")
