"""Compares CUDA with the CPU, lists the nodes that ran on the CPU, and times the gRPC service."""

import argparse
import json
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

from benchmarks.common import encode_jpeg, time_call
from benchmarks.server import run_server
from boxscout import Client, Proposer
from boxscout_core import box_iou
from boxscout_models.errors import DeviceError
from boxscout_models.runtime.devices import choose_device
from boxscout_models.runtime.sessions import Device, Runtime

_SIZE_COUNT = 50
# The CPU runs part of `accurate` in int8 and CUDA does not, so its boxes differ more.
_MIN_IOU = {"fast": 0.99, "accurate": 0.8}


def compare_with_cpu(device: Device, refiner: str, images: list[bytes]) -> bool:
    """Compare single images and batches with a CPU that pads in the same way."""
    cpu, proposer = (Proposer(threads=1, runtime=Runtime(x, 1, True)) for x in ("cpu", device))
    expected = [cpu.propose(image, refiner=refiner, top_k=10).boxes for image in images]
    print(f"warm-up: {time_call(proposer.warm_up, [refiner])[1]:.1f} s")
    min_iou, fractions = _MIN_IOU[refiner], []
    for caller_count in (1, 16):
        with ThreadPoolExecutor(caller_count) as pool:
            results = pool.map(partial(proposer.propose, refiner=refiner, top_k=20), images)
        overlaps = [
            box_iou(boxes, result.boxes).max(1, initial=0)
            for boxes, result in zip(expected, results, strict=True)
        ]
        fractions.append(np.mean(np.concatenate(overlaps) >= min_iou))
        print(f"{caller_count} callers: {fractions[-1]:.1%} of the CPU's top 10 at IoU {min_iou}")
    return min(fractions) >= 0.98


def list_fallbacks(device: Device, refiner: str, image: bytes) -> None:
    """Shape arithmetic runs on the CPU by design, so only large durations matter."""
    with tempfile.TemporaryDirectory() as directory:

        class ProfilingRuntime(Runtime):
            def create_session_options(self, weights):
                options = super().create_session_options(weights)
                options.enable_profiling = True
                options.profile_file_prefix = f"{directory}/{len(self.graphs)}"
                return options

        runtime = ProfilingRuntime(device, 1)
        proposer = Proposer(threads=1, runtime=runtime)
        proposer.propose(image, refiner=refiner, refine_steps=1, cascade=True, labels=True)
        run_counts, microseconds = Counter(), Counter()
        for wrapper in {graph.session for graph in runtime.graphs.values()}:
            # On CUDA, a graph has several sessions.
            for session in getattr(wrapper, "sessions", [wrapper]):
                for event in json.loads(Path(session.end_profiling()).read_bytes()):
                    if event.get("args", {}).get("provider") == "CPUExecutionProvider":
                        run_counts[event["args"]["op_name"]] += 1
                        microseconds[event["args"]["op_name"]] += event["dur"]
    print("nodes run on the CPU:")
    for name, duration in microseconds.most_common():
        print(f"  {name}: {run_counts[name]} runs, {duration / 1000:.2f} ms")


def time_service(device: Device, refiner: str, images: list[bytes], rounds: int) -> None:
    flags = f"--device={device}", f"--refiners={refiner}"
    with run_server(*flags) as server, Client(server.address) as client:
        latencies = [1000 * time_call(client.propose, image)[1] for image in images]
        print(f"1 caller: median {np.median(latencies):.1f} ms, slowest {max(latencies):.1f} ms")
        with ThreadPoolExecutor(32) as pool:
            results, seconds = time_call(lambda: list(pool.map(client.propose, images * rounds)))
        print(f"32 callers: {len(results) / seconds:.0f} images/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu checks this script itself")
    parser.add_argument("--refiner", default="fast", choices=_MIN_IOU)
    parser.add_argument("--rounds", type=int, default=40)
    arguments = parser.parse_args()
    sources = [Image.fromarray(load()) for load in (data.astronaut, data.coffee, data.chelsea)]
    sizes = np.random.default_rng(0).integers(200, 900, (_SIZE_COUNT, 2)).tolist()
    images = [encode_jpeg(sources[index % 3].resize(size)) for index, size in enumerate(sizes)]
    try:
        device = choose_device(arguments.device)
    except DeviceError as error:
        sys.exit(str(error))
    list_fallbacks(device, arguments.refiner, images[0])
    matches_cpu = compare_with_cpu(device, arguments.refiner, images)
    time_service(device, arguments.refiner, images, arguments.rounds)
    sys.exit(not matches_cpu)


if __name__ == "__main__":
    main()
