import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from PIL import Image
from skimage import data

from benchmarks.server import run_server
from boxscout import Proposer
from tests.helpers import encode_image

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def proposer():
    return Proposer("cpu", threads=1)


@pytest.fixture(scope="session")
def photo():
    """A cup on a saucer, 300 x 200."""
    return np.asarray(Image.fromarray(data.coffee()).reduce(2))


@pytest.fixture(scope="session")
def photo_jpeg(photo):
    return encode_image(photo, "JPEG")


@pytest.fixture(scope="session")
def server():
    with run_server() as running:
        yield running
