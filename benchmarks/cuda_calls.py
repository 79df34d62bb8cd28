"""Counts the CUDA path's library calls. It uses no GPU, and measures no time.

Run it with stand-ins for CUDA's libraries in LD_LIBRARY_PATH. ``counter`` is the Python file that
goes with them: ``start()`` keeps the real libraries out, ``calls()`` gives the count of each call
since the last time (a name that starts with BAD would fail or stall on a GPU), and ``allocated()``
gives the bytes of device memory that were requested.
"""

import argparse
import runpy
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import print_table
from benchmarks.server import wait_until
from boxscout import Proposer
from boxscout_models.runtime.sessions import Runtime

_SIZE_COUNT, _CALLER_COUNTS, _FULL_BATCH = 64, (1, 2, 4, 8, 16, 32), 16
_MAX_COPIES = 6
_OTHER_OPTIONS = (
    {"tile": 512},
    {"max_side": 1024},
    {"features": True, "refine_steps": 2},
    {"labels": True, "min_score": 1},
)
# Each figure adds up the calls whose names start with one of these.
_FIGURES = {
    "Plans built": ("cuDNN plans",),
    "BAD calls": ("BAD",),
    "Kernel launches": ("__cudaLaunchKernel", "cudaLaunchKernel"),
    "cuDNN and cuBLAS operations": (
        "cudnnBackendExecute",
        "cudnnReduceTensor",
        "cudnnBatchNormalization",
        "cublasSgemm",
        "cublasGemm",
    ),
    "Copies to the host": ("copies to the host",),
    "Synchronisations": ("cudaStreamSynchronize", "cudaDeviceSynchronize"),
}
_TOTALS = ("Plans built", "BAD calls")


def count_calls(calls: Callable[[], dict[str, int]], work: Callable[[], object]) -> Counter[str]:
    calls()
    work()
    call_counts = calls()
    return Counter(
        {
            figure: sum(count for name, count in call_counts.items() if name.startswith(prefixes))
            for figure, prefixes in _FIGURES.items()
        }
    )


def make_row(figures: Counter[str], images: int) -> list[float]:
    return [figures[name] if name in _TOTALS else figures[name] / images for name in _FIGURES]


def propose_concurrently(
    propose: Callable[..., object], images: Sequence[np.ndarray], callers: int
) -> None:
    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(propose, images))


def run_single_request_then_full_batch(proposer: Proposer, refiner: str, image: np.ndarray) -> None:
    """A single request holds the device until a full batch has queued behind it."""
    runtime, propose = proposer.runtime, partial(proposer.propose, image, refiner=refiner)
    with ThreadPoolExecutor(_FULL_BATCH) as pool:
        queued = []

        def fill_queue(_: int) -> None:
            runtime.on_batch = lambda size: None
            queued.extend(pool.submit(propose) for _ in range(_FULL_BATCH))
            wait_until(lambda: runtime.batcher.queue_length == _FULL_BATCH)

        runtime.on_batch = fill_queue
        propose()
    for future in queued:
        future.result()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("counter")
    parser.add_argument("--refiner", default="fast")
    parser.add_argument("--model", type=Path, action="append", default=[])
    arguments = parser.parse_args()
    counter, refiner = runpy.run_path(arguments.counter), arguments.refiner
    counter["start"]()
    count = partial(count_calls, counter["calls"])
    proposer = Proposer("cuda", 1, models=arguments.model)
    propose = partial(proposer.propose, refiner=refiner)
    sizes = np.random.default_rng(0).integers(100, 900, (_SIZE_COUNT, 2)).tolist()
    images = [np.zeros((*size, 3), np.uint8) for size in sizes]

    plans = count(lambda: proposer.warm_up([refiner]))["Plans built"]
    print(f"Counted calls, not a GPU run. Warm-up builds {plans} plans.")
    print("Plans and BAD calls are totals; the other figures are for each image.\n")
    counts_by_callers = {
        callers: count(partial(propose_concurrently, propose, images, callers))
        for callers in _CALLER_COUNTS
    }
    print_table(
        ["Callers", *_FIGURES],
        [[n, *make_row(counts, _SIZE_COUNT)] for n, counts in counts_by_callers.items()],
    )
    print(f"Device memory so far: {counter['allocated']() >> 20} MiB\n")

    rows, large = [], [np.zeros((*size, 3), np.uint8) for size in ((900, 1200), (1200, 700))] * 2
    for options in _OTHER_OPTIONS:
        if "labels" not in options or proposer.catalog.stored[refiner].manifest.classes:
            run_pass = partial(propose_concurrently, partial(propose, **options), large, 1)
            run_pass()
            rows.append([options, *make_row(count(run_pass), len(large))])
    print_table(["Options, on a second pass", *_FIGURES], rows)

    # However busy this machine is, the images of a batch then reach the barrier before its timeout.
    runtime = Runtime("cuda", 1, barrier_timeout=60)
    proposer = Proposer(threads=1, models=arguments.model, runtime=runtime)
    propose = partial(proposer.propose, refiner=refiner)
    image = np.zeros((375, 500, 3), np.uint8)
    run_full_batch = partial(run_single_request_then_full_batch, proposer, refiner, image)
    run_full_batch()
    single = count(partial(propose, image))
    full = make_row(count(run_full_batch) - single, _FULL_BATCH)
    print_table(["Batch", *_FIGURES], [[1, *make_row(single, 1)], [_FULL_BATCH, *full]])
    print(f"Device memory in all: {counter['allocated']() >> 20} MiB")
    sys.exit(
        any(counts[name] for counts in counts_by_callers.values() for name in _TOTALS)
        or any(
            counts["Copies to the host"] > _MAX_COPIES * _SIZE_COUNT
            for counts in counts_by_callers.values()
        )
    )


if __name__ == "__main__":
    main()
