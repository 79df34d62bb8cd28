import numpy as np
import pytest

from boxscout import InvalidInputError
from tests.drawings import draw_disc
from tests.helpers import write_voc

torch = pytest.importorskip("torch")

from boxscout.training.refiner.batches import BatchSampler, compute_image_probabilities
from boxscout.training.refiner.data import TrainingData
from boxscout.training.refiner.recipe import Recipe
from boxscout.training.refiner.scale import Scale


@pytest.fixture
def data(tmp_path, discs):
    """Sets of 8 and 2 training images. The second has 6 objects in one image and 0 in the other."""
    pixels, _, box = draw_disc(50)
    images = {"full": (pixels, [("ring", box)] * 6), "empty": (draw_disc(51)[0], [])}
    return TrainingData.read([discs, write_voc(tmp_path / "rings", images, "trainval")], [])


@pytest.mark.parametrize(("fractions", "expected"), [({}, 1 / 3), ({"rings": 0.1}, 0.1)])
def test_a_set_gets_its_fraction_or_the_square_root_of_its_size(data, fractions, expected):
    probabilities = compute_image_probabilities(data, fractions)
    np.testing.assert_allclose(probabilities[:8], (1 - expected) / 8)
    np.testing.assert_allclose(sorted(probabilities[8:]), [expected / 6, expected * 5 / 6])


@pytest.mark.parametrize("fractions", [{"ring": 0.1}, {"rings": 1}, {"rings": 0}])
def test_invalid_fractions_are_rejected(data, fractions):
    with pytest.raises(InvalidInputError, match="--fraction"):
        compute_image_probabilities(data, fractions)


def test_a_worker_process_samples_the_same_batches(data):
    sampler = BatchSampler(data, Scale(128, None), Recipe(composed=0.5, batch_size=2), seed=3)
    expected = [sampler[step] for step in (5, 6)]  # This also fills the unpicklable caches.
    actual = list(sampler.load_batches(range(5, 7), torch.device("cpu"), worker_count=1))
    torch.testing.assert_close([x[:3] for x in actual], [x[:3] for x in expected], atol=0, rtol=0)
    assert not torch.equal(expected[0].pixels, expected[1].pixels)
