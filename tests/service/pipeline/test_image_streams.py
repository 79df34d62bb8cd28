import io

import numpy as np
import pytest
from PIL import Image, ImageSequence

from boxscout import ImageError, InvalidInputError, Proposer
from tests.helpers import encode_image

OPTIONS = {"top_k": 3, "max_side": 64, "method": "dense"}


@pytest.fixture(scope="module")
def threaded_proposer():
    return Proposer("cpu", 2)


def reuse_array(frames):
    buffer = np.empty_like(frames[0])
    for frame in frames:
        buffer[:] = frame
        yield buffer


def reuse_pil_image(frames):
    first, *others = map(Image.fromarray, frames)
    first.save(file := io.BytesIO(), "TIFF", save_all=True, append_images=others)
    return ImageSequence.Iterator(Image.open(file))


def close_files(frames):
    for frame in frames:
        with io.BytesIO(encode_image(frame)) as file:
            yield file


@pytest.mark.parametrize("generate_images", [reuse_array, reuse_pil_image, close_files])
def test_iterator_may_reuse_its_image(proposer, threaded_proposer, photo, generate_images):
    frames = [np.roll(photo[::4, ::4], 9 * index, 1) for index in range(6)]
    results = threaded_proposer.propose_many(generate_images(frames), **OPTIONS)
    expected = [proposer.propose(frame, **OPTIONS).to_dict() for frame in frames]
    assert [result.to_dict() for result in results] == expected


def test_single_image_is_refused_and_a_batch_is_not(proposer, photo):
    pil_image, file = Image.fromarray(photo), io.BytesIO(encode_image(photo))
    for image in (photo, photo[..., 0], photo.transpose(2, 0, 1), pil_image, file):
        with pytest.raises(InvalidInputError, match="several images"):
            proposer.propose_many(image)
    results = proposer.propose_many(np.stack([photo, photo]), **OPTIONS)
    assert [result.width for result in results] == [300, 300]


def test_on_error_return_yields_errors_in_position(threaded_proposer, photo, tmp_path):
    images = iter([b"junk", tmp_path / "missing.jpg", 7, photo])
    *errors, result = threaded_proposer.propose_many(images, on_error="return", **OPTIONS)
    assert [type(error) for error in errors] == [ImageError, FileNotFoundError, InvalidInputError]
    assert len(result) == 3
