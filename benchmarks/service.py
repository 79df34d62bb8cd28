"""The service under bounded load on loopback. Name the checks to run, or none for all."""

import argparse
import http.client
import io
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import encode_jpeg, make_mosaic, read_process_memory_mb, time_call
from benchmarks.server import Server, run_server
from boxscout import BoxscoutError, Client, Proposer
from boxscout.datasets import Sample, read_dataset
from boxscout.evaluation.coverage import Coverage

_SAMPLE_RATE = 1000


def open_connection(server: Server) -> http.client.HTTPConnection:
    return http.client.HTTPConnection("127.0.0.1", server.http_port, timeout=120)


def send_http(
    server: Server, body: bytes | None, path: str = "/proposals"
) -> tuple[int | str, float]:
    """The status and the seconds, on a connection of its own. Without a body it is a GET."""
    start = time.perf_counter()
    try:
        with closing(open_connection(server)) as connection:
            connection.request("GET" if body is None else "POST", path, body)
            reply = connection.getresponse()
            reply.read()
            return reply.status, time.perf_counter() - start
    except OSError as error:
        return type(error).__name__, time.perf_counter() - start


def send_grpc(client: Client, body: bytes, **options: object) -> tuple[int | str, float]:
    """As ``send_http``, over gRPC."""
    start = time.perf_counter()
    try:
        client.propose(body, **options)
    except BoxscoutError as error:
        return type(error).__name__, time.perf_counter() - start
    return "OK", time.perf_counter() - start


def read_memory_mb(server: Server, field: str) -> int:
    return round(read_process_memory_mb(server.process.pid, field))


def measure_recall(samples: list[Sample], images: list[bytes]) -> None:
    """Default options, through HTTP."""
    with run_server() as server, closing(open_connection(server)) as connection:
        boxes_by_image = []
        for image in images:
            connection.request("POST", "/proposals", image)
            rows = json.load(connection.getresponse())["proposals"]
            boxes_by_image.append(np.array([row["box"] for row in rows], np.float32).reshape(-1, 4))
    coverage = Coverage.from_results(zip(samples, boxes_by_image, strict=True))
    print(
        f"R50@10 {coverage.compute_recall(10, 0.5):.1f}, "
        f"R70@10 {coverage.compute_recall(10, 0.7):.1f}"
    )


@contextmanager
def open_sequential_callers() -> Iterator[tuple[Server, dict[str, Callable[[bytes], object]]]]:
    """A server with one thread, and a default request over each protocol."""
    with (
        run_server("--threads=1", "--refiners=fast") as server,
        Client(server.address) as client,
        closing(open_connection(server)) as connection,
    ):

        def send_rest(image: bytes) -> object:
            connection.request("POST", "/proposals", image)
            return json.load(connection.getresponse())["proposals"]

        yield server, {"gRPC": client.propose, "REST": send_rest}


def measure_overhead(_: list[Sample], images: list[bytes]) -> None:
    """What each protocol adds to the library call, as the median over images."""
    proposer = Proposer("cpu", threads=1)
    with open_sequential_callers() as (_, callers):
        senders = (proposer.propose, callers["REST"], callers["gRPC"])
        times = 1000 * np.array(
            [[time_call(sender, x)[1] for sender in senders] for x in images[:120]]
        )
    times = times[len(times) // 6 :]
    rest_ms, grpc_ms = np.median(times[:, 1:] - times[:, :1], 0)
    print(
        f"library {np.median(times[:, 0]):.1f} ms; REST +{rest_ms:.2f} ms; gRPC +{grpc_ms:.2f} ms"
    )


def read_transport_cpu_ms(pid: int) -> float:
    """The CPU time of a process's threads, except those that run the pipeline."""
    tasks = [
        x for x in Path(f"/proc/{pid}/task").iterdir() if (x / "comm").read_text() != "worker\n"
    ]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e6


def measure_cpu(_: list[Sample], images: list[bytes]) -> None:
    """The CPU time of a request in the server's and the client's transport threads."""
    with open_sequential_callers() as (server, callers):
        pids, batch = (server.process.pid, os.getpid()), images[:40]
        for protocol, caller in callers.items():
            caller(batch[0])
            start = np.array([read_transport_cpu_ms(pid) for pid in pids])
            for image in batch:
                caller(image)
            server_ms, client_ms = ([*map(read_transport_cpu_ms, pids)] - start) / len(batch)
            print(f"{protocol}: server {server_ms:.2f} ms, client {client_ms:.2f} ms")


def measure_gil(_: list[Sample], images: list[bytes]) -> None:
    """How long a request holds the server's GIL, from py-spy's samples that find it held."""
    with (
        open_sequential_callers() as (server, callers),
        tempfile.NamedTemporaryFile("r") as profile,
    ):
        spy_command = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking"]
        spy_command += ["--format=raw", f"--rate={_SAMPLE_RATE}", f"--pid={server.process.pid}"]
        for protocol, caller in callers.items():
            caller(images[0])
            with subprocess.Popen(
                [*spy_command, "-o", profile.name], stdout=subprocess.PIPE
            ) as sampler:
                sampler.stdout.readline()  # It has attached.
                count = len([caller(image) for image in images[:200]])
                sampler.send_signal(signal.SIGINT)
                report = sampler.communicate()[0].decode()
            stacks = [line.rpartition(" ") for line in Path(profile.name).read_text().splitlines()]
            in_library = sum(int(n) for stack, _, n in stacks if "proposer.py" in stack)
            # A sample fails when the stack changes as it is read, so the GIL was held then too.
            samples = sum(map(int, re.search(r"Samples: (\d+) Errors: (\d+)", report).groups()))
            fraction = in_library / sum(int(n) for _, _, n in stacks)
            milliseconds = 1000 * samples / _SAMPLE_RATE / count
            print(f"{protocol} {milliseconds:.2f} ms, {fraction:.0%} of it in the library call")


def measure_capacity(server: Server, images: list[bytes]) -> float:
    with ThreadPoolExecutor(6) as pool:
        replies, seconds = time_call(
            lambda: list(pool.map(lambda x: send_http(server, x), images[:150]))
        )
    return len(replies) / seconds


def measure_throughput(_: list[Sample], images: list[bytes]) -> None:
    with run_server("--threads=1") as one_thread, run_server() as all_threads:
        single, several = (
            measure_capacity(one_thread, images),
            measure_capacity(all_threads, images),
        )
    print(f"one thread {single:.1f}/s; all {several:.1f}/s; {several / single:.2f}x")


def measure_overload(_: list[Sample], images: list[bytes]) -> None:
    """Ten times the capacity for 60 s, half over each protocol."""
    with run_server() as server, Client(server.address, retries=0) as client:
        rate = 10 * measure_capacity(server, images)
        with ThreadPoolExecutor(200) as pool:
            start, futures, checks = time.perf_counter(), [], []
            for index in range(int(60 * rate)):
                time.sleep(max(0, start + index / rate - time.perf_counter()))
                sender = (send_http, server) if index % 2 else (send_grpc, client)
                futures.append(pool.submit(*sender, images[index % len(images)]))
                if index % 100 == 0:
                    checks.append(pool.submit(send_http, server, None, "/healthz"))
        replies, health = [item.result() for item in futures], [item.result() for item in checks]
        rejection_seconds = [seconds for status, seconds in replies if status not in (200, "OK")]
        print(f"{rate:.0f}/s for {time.perf_counter() - start:.0f} s")
        print(
            Counter(status for status, _ in replies), f"peak {read_memory_mb(server, 'VmHWM')} MB"
        )
        print(f"median refusal {1000 * np.median(rejection_seconds):.1f} ms")
        slowest = 1000 * max(seconds for _, seconds in health)
        print(f"health checks {Counter(status for status, _ in health)}, slowest {slowest:.0f} ms")


def measure_huge(samples: list[Sample], _: list[bytes]) -> None:
    """Twenty 100-megapixel uploads at once."""
    photos = [Image.open(item.path) for item in samples[:20]]
    image = make_mosaic(photos, 2500, 2500).resize((10_000, 10_000), Image.Resampling.BILINEAR)
    nearest_upscaled = photos[0].convert("RGBA").resize((10_000, 10_000), Image.Resampling.NEAREST)
    nearest_upscaled.save(png := io.BytesIO(), "PNG")
    files = {
        "JPEG": encode_jpeg(image),
        "progressive JPEG": encode_jpeg(image, progressive=True),
        "RGBA PNG": png.getvalue(),
    }
    with run_server() as server, ThreadPoolExecutor(20) as pool:
        for name, body in files.items():
            statuses = Counter(x for x, _ in pool.map(send_http, [server] * 20, [body] * 20))
            peak_mb = read_memory_mb(server, "VmHWM")
            print(f"{name}, {len(body) >> 20} MB: {statuses}; peak {peak_mb} MB")


def measure_soak(samples: list[Sample], images: list[bytes]) -> None:
    """10,000 mixed requests: both protocols, each method, many sizes, and bad input."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(40, 256, (len(samples), 2)).tolist()
    small = [
        encode_jpeg(Image.open(x.path).resize(size)) for x, size in zip(samples, sizes, strict=True)
    ]
    bodies = itertools.cycle(
        [*small, *images[:50], b"", b"<html>", *(x[:900] for x in images[:50])]
    )
    variants = [
        {},
        {"refiner": "none"},
        {"edges": "forest", "refiner": "none"},
        {"method": "combined"},
    ]
    with (
        run_server() as server,
        Client(server.address) as client,
        ThreadPoolExecutor(4) as pool,
    ):

        def send_request(index: int, body: bytes) -> int | str:
            options = variants[index // 2 % len(variants)]
            query = "&".join(f"{key}={value}" for key, value in options.items())
            return (
                send_http(server, body, f"/proposals?{query}")
                if index % 2
                else send_grpc(client, body, **options)
            )[0]

        statuses, memory = Counter(), []
        for _ in range(10):
            statuses.update(pool.map(send_request, range(1000), bodies))
            memory.append(read_memory_mb(server, "VmRSS"))
    print(f"{statuses}; MB after each thousand: {memory}")


def measure_shutdown(_: list[Sample], images: list[bytes]) -> None:
    """SIGTERM with a full queue: every request that the server counted gets its answer."""
    with (
        run_server() as server,
        Client(server.address, retries=0) as client,
        ThreadPoolExecutor(30) as pool,
    ):
        senders = itertools.cycle([(send_http, server), (send_grpc, client)])
        futures = [
            pool.submit(*sender, image)
            for sender, image in zip(senders, images[:100], strict=False)
        ]
        time.sleep(2)
        server.process.send_signal(signal.SIGTERM)
        statuses = Counter(item.result()[0] for item in futures)
        status = server.process.wait(70)
        outcomes = Counter(item["outcome"] for item in server.read_log() if "outcome" in item)
    print(f"clients saw {statuses}; the server logged {outcomes}; exit status {status}")


def main() -> None:
    functions = (measure_recall, measure_overhead, measure_cpu, measure_gil, measure_throughput)
    functions += measure_overload, measure_huge, measure_soak, measure_shutdown
    checks = {function.__name__.removeprefix("measure_"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("checks", nargs="*", metavar="|".join(checks))
    arguments = parser.parse_args()
    samples = read_dataset(arguments.dataset).samples
    images = [item.path.read_bytes() for item in samples]
    for name in arguments.checks or checks:
        print(f"{name}:", flush=True)
        checks[name](samples, images)


if __name__ == "__main__":
    main()
