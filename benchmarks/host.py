"""The host's limit: requests a second in one process, with the networks' outputs replayed.

It bounds what one process can serve on any GPU. It is not the throughput of a real device.
"""

import argparse
import cProfile
import itertools
import pstats
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.common import print_table
from benchmarks.server import Server, run_server
from benchmarks.service import open_connection
from boxscout import Client, Proposer
from boxscout.datasets import read_dataset

_IMAGE_COUNT, _CALLER_COUNT, _THREAD_COUNT = 20, 4, 2
_KEY_VALUE_COUNT = 16
_SERVER_CODE = (
    "import benchmarks.host, runpy; benchmarks.host.enable_replay();"
    "runpy.run_module('boxscout', run_name='__main__')"
)


class ReplaySession(onnxruntime.InferenceSession):
    """Runs the graph once for each distinct input, and then returns the recorded outputs."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        self._recorded: dict[tuple[object, ...], list[np.ndarray]] = {}

    def run(self, output_names: list[str], inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        # A sample of each input identifies it, so the lookup adds little to the measured time.
        key = (
            *output_names,
            *[
                (x.shape, x.flat[:: x.size // _KEY_VALUE_COUNT + 1].tobytes())
                for x in inputs.values()
            ],
        )
        if key not in self._recorded:
            self._recorded[key] = super().run(output_names, inputs)
        return self._recorded[key]


def enable_replay() -> None:
    onnxruntime.InferenceSession = ReplaySession


def count_calls(send: Callable[[bytes], object], images: Sequence[bytes]) -> float:
    """The mean number of calls of Python and built-in functions in a request."""
    with cProfile.Profile() as profile:
        for image in images:
            send(image)
    return pstats.Stats(profile).total_calls / len(images)


def measure_rate(
    senders: Sequence[Callable[[bytes], object]], images: Sequence[bytes], duration: float
) -> float:
    """Requests a second over ``duration`` seconds, with one thread for each of ``senders``."""

    def send_until(send: Callable[[bytes], object], deadline: float) -> int:
        requests = itertools.takewhile(
            lambda _: time.perf_counter() < deadline, itertools.cycle(images)
        )
        return sum(send(image) is not None for image in requests)

    for image in images:  # Record the outputs.
        senders[0](image)
    start = time.perf_counter()
    with ThreadPoolExecutor(len(senders)) as pool:
        request_count = sum(pool.map(partial(send_until, deadline=start + duration), senders))
    return request_count / (time.perf_counter() - start)


def measure_server_rates(
    server: Server, images: Sequence[bytes], method: str, duration: float
) -> list[float]:
    """The rates over REST and gRPC. The callers use the same cores as the server."""

    def send_rest(connection, image: bytes) -> bytes:
        connection.request("POST", f"/proposals?method={method}", image)
        reply = connection.getresponse()
        assert reply.status == 200, reply.read()
        return reply.read()

    with ExitStack() as stack:
        connections = [
            stack.enter_context(closing(open_connection(server))) for _ in range(_CALLER_COUNT)
        ]
        send_grpc = partial(stack.enter_context(Client(server.address)).propose, method=method)
        return [
            measure_rate([partial(send_rest, x) for x in connections], images, duration),
            measure_rate([send_grpc] * _CALLER_COUNT, images, duration),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help=f"its first {_IMAGE_COUNT} images are sent")
    parser.add_argument("--duration", type=float, default=2.5, help="seconds for each rate")
    arguments = parser.parse_args()
    images = [x.path.read_bytes() for x in read_dataset(arguments.dataset).samples[:_IMAGE_COUNT]]
    enable_replay()
    proposer, rows = Proposer("cpu", threads=1), []
    flags = "--device=cpu", f"--threads={_THREAD_COUNT}", "--refiners=fast"
    with run_server(*flags, entry_point=("-c", _SERVER_CODE)) as server:
        for method in ("dense", "edge-boxes"):
            send = partial(proposer.propose, method=method)
            library_rate = measure_rate([send] * _THREAD_COUNT, images, arguments.duration)
            server_rates = measure_server_rates(server, images, method, arguments.duration)
            rows.append([method, library_rate, *server_rates, round(count_calls(send, images))])
    print_table(["`method`", "Library, /s", "REST, /s", "gRPC, /s", "Calls in the library"], rows)


if __name__ == "__main__":
    main()
