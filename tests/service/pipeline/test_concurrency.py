import itertools
import multiprocessing
import pickle
import subprocess
import sys

import numpy as np
import pytest

from boxscout import ImageError, InvalidInputError, Proposer, TooLargeError


def test_propose_many_preserves_order_of_an_infinite_iterator(proposer, photo):
    images, read_counter = [photo[::4, ::4], photo[::-4, ::3], photo[::5, ::-4]], itertools.count()
    endless = (images[index % 3] for index in read_counter)
    results = Proposer("cpu", 2).propose_many(endless, top_k=5, max_side=64)
    for image, result in zip(images * 2, results, strict=False):
        assert result.to_dict() == proposer.propose(image, top_k=5, max_side=64).to_dict()
    assert next(read_counter) < 20


def test_invalid_options_fail_eagerly_and_an_invalid_image_at_its_index(photo):
    proposer = Proposer("cpu", 2)
    with pytest.raises(InvalidInputError, match="top_k"):
        proposer.propose_many([], top_k=0)
    with pytest.raises(InvalidInputError, match="several images"):
        proposer.propose_many("photo.jpg")
    results = proposer.propose_many([photo, b"junk"], top_k=2, max_side=64)
    assert len(next(results)) == 2
    with pytest.raises(ImageError):
        next(results)


def test_a_pickled_proposer_keeps_its_models_and_limits(make_retuned_model, photo, monkeypatch):
    monkeypatch.chdir(make_retuned_model(max_side=64).parent)
    original = Proposer("cpu", 1, models=["mine"], max_pixels=60_000)
    expected = original.propose(photo, refiner="mine")
    monkeypatch.chdir("..")
    copy = pickle.loads(pickle.dumps(original))
    assert copy.propose(photo, refiner="mine").to_dict() == expected.to_dict()
    with pytest.raises(TooLargeError):
        copy.propose(np.vstack([photo, photo]))


FORKING = """
import os, signal, sys
import numpy as np
from boxscout import Proposer

image = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
kept, replaced = Proposer("cpu", 2), Proposer("cpu", 2)
expected = kept.propose(image, max_side=64).to_dict()
replaced.propose(image, max_side=64)
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(60)
replaced = Proposer("cpu", 1)
assert kept.propose(image, max_side=64).to_dict() == expected
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child_can_use_and_delete_inherited_proposers():
    process = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
