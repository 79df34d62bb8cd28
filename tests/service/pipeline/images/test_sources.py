import io

import numpy as np
import pytest
from PIL import Image

from boxscout import Client, ImageError, InvalidInputError, TooLargeError
from boxscout.pipeline.images import Limits, load_image
from tests.helpers import encode_image
from tests.service.pipeline.tensors import Tensor


def make_sources(photo):
    """The same image as every supported source type, each with its channel order."""
    written = io.BytesIO()
    written.write(encode_image(photo))
    tags = Image.Exif()
    tags[0x0112] = 6
    opaque = np.dstack([photo, np.full(photo.shape[:2], 255, np.uint8)])
    return [
        (written, "rgb"),
        (Image.fromarray(photo), "bgr"),  # The channel order applies only to arrays.
        (Image.open(io.BytesIO(encode_image(np.rot90(photo), exif=tags))), "rgb"),
        (Image.open(io.BytesIO(encode_image(np.rot90(photo), "TIFF", exif=tags))), "rgb"),
        (opaque, "rgb"),
        (opaque / 255, "rgb"),
        (photo[..., ::-1], "bgr"),
        (opaque[..., [2, 1, 0, 3]], "bgr"),
        (Tensor(photo.transpose(2, 0, 1)), "rgb"),
        (Tensor(photo.transpose(2, 0, 1)[None] / np.float32(255)), "rgb"),
    ]


def test_every_source_type_gives_the_same_pixels(photo):
    for source, channels in make_sources(photo):
        assert np.array_equal(load_image(source, channels=channels).pixels, photo)


def test_the_client_accepts_every_source_type(proposer, server, photo):
    small = photo[::4, ::4]
    expected = proposer.propose(small, max_side=64).boxes
    with Client(server.address) as client:
        for source, channels in make_sources(small):
            result = client.propose(source, channels=channels, max_side=64)
            assert np.array_equal(result.boxes, expected)


def test_greyscale_arrays_and_masks_are_accepted(photo):
    grey = photo[..., 1]
    for source in (grey, grey[None], grey[..., None], Image.fromarray(grey * np.uint16(257))):
        assert np.array_equal(load_image(source).pixels, np.dstack([grey] * 3))
    assert np.array_equal(load_image(grey > 99).pixels[..., 0], 255 * (grey > 99))


def test_tensor_that_requires_gradients_is_accepted(photo):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(photo).permute(2, 0, 1).bfloat16().requires_grad_()
    assert np.array_equal(load_image(tensor).pixels, photo)


def test_the_callers_pil_image_is_not_modified(photo_jpeg):
    image = Image.open(io.BytesIO(photo_jpeg))
    assert load_image(image, 32).pixels.shape == (21, 32, 3)
    assert image.size == (300, 200)


def test_an_endless_file_is_refused():
    class Endless:
        def read(self, size):
            return bytes(size)

    with pytest.raises(TooLargeError, match="1,000 bytes"):
        load_image(Endless(), limits=Limits(max_bytes=1000))


@pytest.mark.parametrize(
    ("source", "kind", "cause"),
    [
        (np.zeros((0, 4, 3), np.uint8), ImageError, "shape"),
        (np.zeros((8, 8, 8)), ImageError, "shape"),
        (np.zeros((2, 3, 8, 8)), ImageError, r"not \(2, 3, 8, 8\)"),
        (np.zeros((8, 8), complex), ImageError, "real numbers"),
        (io.StringIO("text"), InvalidInputError, "'rb'"),
        (None, InvalidInputError, "not NoneType"),
    ],
)
def test_an_invalid_source_is_reported(source, kind, cause):
    with pytest.raises(kind, match=cause):
        load_image(source)
