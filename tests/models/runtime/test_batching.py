import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from benchmarks.server import wait_until
from boxscout_models.runtime.batching import BatchBarrier, Batcher

LONG_TIMEOUT = 60


def queue_calls(run_batch, calls, max_size=8):
    """Queue ``calls`` in order while another call runs, and return their futures."""
    started, release = threading.Event(), threading.Event()

    def run_items(key, items):
        started.set()
        release.wait(LONG_TIMEOUT)
        return items if key == "lone" else run_batch(key, items)

    batcher, futures = Batcher(run_items), []
    with ThreadPoolExecutor(len(calls) + 1) as pool:
        pool.submit(batcher.run_item, "lone", 0, max_size)
        assert started.wait(LONG_TIMEOUT)
        for call in calls:
            futures.append(pool.submit(batcher.run_item, *call, max_size))
            wait_until(lambda: batcher.queue_length == len(futures))
        release.set()
    return futures


@pytest.fixture
def batches():
    return []


@pytest.fixture
def negate_items(batches):
    def run_items(key, items):
        batches.append(sorted(items))
        if key == "bad":
            raise KeyError(key)
        return [-item for item in items]

    return run_items


def test_queued_calls_with_one_key_share_a_batch_of_bounded_size(negate_items, batches):
    calls = [("a", 1), ("b", 2), ("a", 3), ("a", 4)]
    futures = queue_calls(negate_items, calls, max_size=2)
    assert [future.result() for future in futures] == [-1, -2, -3, -4]
    assert batches == [[1, 3], [2], [4]]


def test_an_error_fails_only_its_own_batch(negate_items):
    first, second, other = queue_calls(negate_items, [("bad", 1), ("bad", 2), ("a", 3)])
    assert [type(future.exception()) for future in (first, second)] == [KeyError] * 2
    assert other.result() == -3


def test_out_of_memory_fails_only_the_call_that_does_not_fit_alone():
    references = []

    def run_items(key, items):
        assert not any(reference() is not None for reference in references)
        maps = np.zeros(1)
        references.append(weakref.ref(maps))
        if sum(items) > 10:
            raise MemoryError
        return items

    small, large, last = queue_calls(run_items, [("a", 1), ("a", 20), ("a", 2)])
    assert (small.result(), last.result()) == (1, 2)
    assert isinstance(large.exception(), MemoryError)


def test_barrier_runs_one_batch_for_each_key(negate_items, batches):
    barrier = BatchBarrier(negate_items, 3, LONG_TIMEOUT)
    with ThreadPoolExecutor(3) as pool:
        for _ in range(2):
            assert list(pool.map(barrier.run_item, range(3), "aba", (1, 2, 3))) == [-1, -2, -3]
    assert sorted(batches) == [[1, 3], [1, 3], [2], [2]]


def test_barrier_does_not_wait_for_a_removed_member(negate_items):
    barrier = BatchBarrier(negate_items, 2, LONG_TIMEOUT)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(barrier.run_item, 0, "a", 1)
        with pytest.raises(TimeoutError):
            future.result(0.05)
        barrier.remove_member(1)
        assert future.result(LONG_TIMEOUT / 2) == -1


def test_a_member_that_timed_out_runs_in_a_separate_batch(negate_items, batches):
    barrier = BatchBarrier(negate_items, 2, 0.01)
    assert [barrier.run_item(member, "a", item) for member, item in ((0, 1), (0, 2), (1, 3))] == [
        -1,
        -2,
        -3,
    ]
    assert batches == [[1], [2], [3]]
