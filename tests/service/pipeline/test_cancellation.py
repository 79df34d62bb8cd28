import itertools

import pytest

from boxscout import CancelledError, Proposer

TILED = {"max_side": 64, "tile": 64, "tile_overlap": 0}  # 22 tiles of the photograph


def cancel_after_polls(poll_count):
    polls = itertools.count()
    return lambda: next(polls) >= poll_count


@pytest.mark.parametrize("threads", [1, 2])
def test_tiled_request_stops_before_its_remaining_tiles(photo, threads, monkeypatch):
    proposer, view_counter = Proposer("cpu", threads), itertools.count()
    runtime_class, extract = type(proposer.runtime), type(proposer.runtime).extract_features
    monkeypatch.setattr(
        runtime_class, "extract_features", lambda *x: (next(view_counter), extract(*x))[1]
    )
    with pytest.raises(CancelledError):
        proposer.propose(photo, is_cancelled=cancel_after_polls(10), **TILED)
    assert 1 <= next(view_counter) <= 3


def test_every_operation_can_be_cancelled_after_decoding(proposer, photo):
    for operation, arguments in (("propose", ()), ("edges", ()), ("refine", ([[5, 5, 50, 50]],))):
        with pytest.raises(CancelledError, match="networks"):
            getattr(proposer, operation)(photo, *arguments, is_cancelled=cancel_after_polls(1))
    assert len(proposer.propose(photo, top_k=3, is_cancelled=lambda: False)) == 3
