"""Combines the calls of several threads into batches."""

import threading
import traceback
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

# Maps the items that share a key to one result each.
type RunBatch[Key, Item, Result] = Callable[[Key, Sequence[Item]], Sequence[Result]]


@dataclass(eq=False)
class _Call[Key: Hashable, Item, Result]:
    key: Key
    item: Item
    future: Future[Result] = field(default_factory=Future)


class Batcher[Key: Hashable, Item, Result]:
    """Runs one batch at a time, with no delay: the calls queued during the previous batch."""

    def __init__(self, run_batch: RunBatch[Key, Item, Result]) -> None:
        self._run_batch = run_batch
        self._condition = threading.Condition()
        self._is_busy = False
        self._queue: list[_Call[Key, Item, Result]] = []

    @property
    def queue_length(self) -> int:
        """The number of calls whose batch has not started."""
        return len(self._queue)

    def run_item(self, key: Key, item: Item, max_size: int) -> Result:
        """Return the result of ``item``, from a batch of up to ``max_size`` items with ``key``."""
        call: _Call[Key, Item, Result] = _Call(key, item)
        with self._condition:
            self._queue.append(call)
            try:
                self._condition.wait_for(
                    lambda: call.future.done() or (not self._is_busy and self._queue[0] is call)
                )
            except KeyboardInterrupt:
                # At the head of the queue, this call would block all others.
                self._queue = [queued for queued in self._queue if queued is not call]
                self._condition.notify_all()
                raise
            if call.future.done():
                return call.future.result()
            self._is_busy = True
            batch = [queued for queued in self._queue if queued.key == key][:max_size]
            self._queue = [queued for queued in self._queue if queued not in batch]
        _resolve_calls(self._run_batch, batch)
        with self._condition:
            self._is_busy = False
            self._condition.notify_all()
        return call.future.result()


class BatchBarrier[Key: Hashable, Item, Result]:
    """Batches the later calls of a batch's members, which run on separate threads.

    A call blocks until every member has called or been removed, for at most ``timeout`` seconds.
    A member that timed out is not awaited again until it has called.
    """

    def __init__(self, run_batch: RunBatch[Key, Item, Result], size: int, timeout: float) -> None:
        self._run_batch = run_batch
        self._timeout = timeout
        self._condition = threading.Condition()
        self._awaited = set(range(size))
        self._pending: dict[int, _Call[Key, Item, Result]] = {}

    def run_item(self, member: int, key: Key, item: Item) -> Result:
        """Return the result of ``item``. Each member makes one call at a time."""
        call: _Call[Key, Item, Result] = _Call(key, item)
        calls: list[_Call[Key, Item, Result]] = []
        with self._condition:
            self._awaited.discard(member)
            self._pending[member] = call
            self._condition.wait_for(lambda: not self._awaited or call.future.done(), self._timeout)
            if member in self._pending:
                calls = list(self._pending.values())
                self._awaited, self._pending = set(self._pending), {}
        if calls:
            for batch_key in dict.fromkeys(other.key for other in calls):
                batch = [other for other in calls if other.key == batch_key]
                _resolve_calls(self._run_batch, batch)
            with self._condition:
                self._condition.notify_all()
        return call.future.result()

    def remove_member(self, member: int) -> None:
        """Stop waiting for ``member``, which will not call again."""
        with self._condition:
            self._awaited.discard(member)
            if not self._awaited:
                self._condition.notify_all()


def _resolve_calls[Key: Hashable, Item, Result](
    run_batch: RunBatch[Key, Item, Result], calls: Sequence[_Call[Key, Item, Result]]
) -> None:
    """Run ``calls`` as one batch. After a ``MemoryError``, retry them one at a time."""
    try:
        results = run_batch(calls[0].key, [call.item for call in calls])
    except BaseException as error:
        # The traceback's frames reference device memory.
        traceback.clear_frames(error.__traceback__)
        for call in calls:
            if isinstance(error, MemoryError) and len(calls) > 1:
                _resolve_calls(run_batch, [call])
            else:
                call.future.set_exception(error)
    else:
        for call, result in zip(calls, results, strict=True):
            call.future.set_result(result)
