"""The worker thread pool and its bounded queue. Call it from the event loop only."""

import asyncio
import threading
import time
import traceback
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from boxscout.errors import OverloadedError
from boxscout.server.core.metrics import Metrics

# A worker thread and a cancelled caller race to pop the job from its one-element list.
_Entry = tuple[list[Callable[[], Any]], asyncio.Future[Any], dict[str, float], float]


class WorkQueue:
    """Runs jobs off the event loop, and rejects a job that would exceed a limit."""

    def __init__(
        self, thread_count: int, max_waiting: int, max_bytes: int, metrics: Metrics
    ) -> None:
        self._metrics = metrics
        self.thread_count = thread_count
        self.reserved_bytes = 0
        self._job_count = 0
        self._max_jobs, self._max_bytes = thread_count + max_waiting, max_bytes
        self._capacity_freed = asyncio.Event()
        # An executor's futures and locks would double the time that a request holds the GIL here.
        self._entries: SimpleQueue[_Entry | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []

    def check_capacity(self, size: int = 0) -> None:
        if not self._has_capacity(size):
            raise OverloadedError("the server's queue is full; try again shortly")

    async def wait_for_capacity(self, size: int) -> None:
        while not self._has_capacity(size):
            self._capacity_freed.clear()
            await self._capacity_freed.wait()

    def reserve_bytes(self, size: int) -> None:
        if self.reserved_bytes + size > self._max_bytes:
            raise OverloadedError("the server holds too many uploads; try again shortly")
        self.reserved_bytes += size
        self._metrics.queue_bytes.set(self.reserved_bytes)

    def release_bytes(self, size: int) -> None:
        self.reserved_bytes -= size
        self._metrics.queue_bytes.set(self.reserved_bytes)
        self._capacity_freed.set()

    async def run_job[Result](
        self, job: Callable[[], Result], timings: dict[str, float] | None = None
    ) -> Result:
        """A job that is cancelled while queued never runs. ``timings`` gets its wait, in ms."""
        self.check_capacity()
        self._set_job_count(self._job_count + 1)
        if len(self._threads) < min(self._job_count, self.thread_count):
            self._threads.append(
                threading.Thread(target=self._run_worker, name="worker", daemon=True)
            )
            self._threads[-1].start()
        pending = [job]
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._entries.put(
            (pending, future, {} if timings is None else timings, time.perf_counter())
        )
        try:
            return await future
        except asyncio.CancelledError:
            # A running job occupies its queue slot until it returns.
            if _pop_job(pending):
                self._finish_job(future)
            raise
        finally:
            del future  # Break the cycle future -> traceback -> frame, which retains the image.

    def close(self) -> None:
        for _ in self._threads:
            self._entries.put(None)
        for thread in self._threads:
            thread.join()

    def _has_capacity(self, size: int) -> bool:
        return self._job_count < self._max_jobs and self.reserved_bytes + size <= self._max_bytes

    def _set_job_count(self, job_count: int) -> None:
        if max(job_count, self._job_count) > self.thread_count:
            self._metrics.queue_depth.set(job_count - self.thread_count)
        self._job_count = job_count

    def _run_worker(self) -> None:
        while entry := self._entries.get():
            self._run_entry(*entry)
            del entry

    def _run_entry(
        self,
        pending: list[Callable[[], Any]],
        future: asyncio.Future[Any],
        timings: dict[str, float],
        enqueue_time: float,
    ) -> None:
        if job := _pop_job(pending):
            timings["queue"] = 1000 * (time.perf_counter() - enqueue_time)
            schedule = future.get_loop().call_soon_threadsafe
            try:
                schedule(self._finish_job, future, job())
            except BaseException as error:
                # Free the job's arrays before the next job starts, in case of a MemoryError.
                traceback.clear_frames(error.__traceback__)
                schedule(self._finish_job, future, None, error)
                del future

    def _finish_job(
        self, future: asyncio.Future[Any], result: object = None, error: BaseException | None = None
    ) -> None:
        self._set_job_count(self._job_count - 1)
        self._capacity_freed.set()
        if future.cancelled():
            return
        if error:
            future.set_exception(error)
        else:
            future.set_result(result)


def _pop_job(pending: list[Callable[[], Any]]) -> Callable[[], Any] | None:
    try:
        return pending.pop()
    except IndexError:
        return None
