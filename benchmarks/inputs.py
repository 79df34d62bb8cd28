"""Latency by image size and content, on one thread: scaling, patterns, and the slowest options."""

import argparse
import ctypes
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import (
    make_mosaic,
    make_noise,
    measure_median_ms,
    print_table,
    read_process_memory_mb,
    time_call,
)
from boxscout import Proposer
from boxscout.datasets import read_dataset
from boxscout_core import edge_boxes, selective_search, thin_edges

SEARCH = {"method": "selective-search", "refiner": "none"}
VARIANTS = {
    "default request": {},
    "Edge Boxes, network": {"refiner": "none"},
    "Edge Boxes, forest": {"refiner": "none", "edges": "forest"},
    **{f"Selective Search `{x}`": {**SEARCH, "preset": x} for x in ("single", "fast", "quality")},
}


def benchmark_patterns(proposer: Proposer, photographs: list[Image.Image]) -> None:
    ys, xs = np.indices((375, 500))
    patterns = {"Flat": xs < 0, "Checkerboard": (xs // 8 + ys // 8) % 2, "Stripes": xs // 2 % 2}
    images = {name: np.dstack([mask * 255] * 3).astype(np.uint8) for name, mask in patterns.items()}
    images["Noise"] = make_noise(500, 375)
    photos = [np.asarray(image.resize((500, 375))) for image in photographs[:8]]

    def time_box_stage(maps: tuple[np.ndarray, np.ndarray]) -> float:
        return measure_median_ms(edge_boxes, *maps, runs=3)

    timers = {
        name: partial(measure_median_ms, proposer.propose, runs=3, **options)
        for name, options in VARIANTS.items()
    }
    timers["Box stage"] = lambda image: time_box_stage(proposer.edges(image))
    rows = []
    for name, measure_ms in timers.items():
        baseline_ms = float(np.mean([measure_ms(image) for image in photos]))
        rows.append(
            [
                name,
                baseline_ms,
                *(f"{measure_ms(image) / baseline_ms:.1f}x" for image in images.values()),
            ]
        )
    as_maps = (
        time_box_stage(thin_edges(image[..., 0] / 255)) / baseline_ms for image in images.values()
    )
    rows.append(
        ["Box stage, the pattern as its edge map", baseline_ms, *(f"{x:.1f}x" for x in as_maps)]
    )
    print_table(["500 x 375", "Photograph, ms", *images], rows)


def _measure_search_memory_mb(image: np.ndarray, preset: str) -> float:
    """How far one search raises the resident size, on Linux with glibc."""
    selective_search(image[:32, :32], preset)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = read_process_memory_mb("self", "VmRSS")
    selective_search(image, preset)
    return read_process_memory_mb("self", "VmHWM") - before


def _run_in_new_process(function: Callable[..., float], *arguments: object) -> float:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def benchmark_scaling(proposer: Proposer, photographs: list[Image.Image]) -> None:
    """Ten photographs side by side, against the mean of the ten."""
    small = [np.asarray(make_mosaic([image], 500, 375)) for image in photographs[:10]]
    large = np.asarray(make_mosaic(photographs[:10], 2500, 750))
    rows = []
    for preset in ("single", "fast", "quality"):
        measure_ms = partial(
            measure_median_ms, proposer.propose, runs=3, max_side=None, preset=preset, **SEARCH
        )
        small_mb, large_mb = (
            _run_in_new_process(_measure_search_memory_mb, image, preset)
            for image in (small[0], large)
        )
        time = measure_ms(large) / np.mean([measure_ms(image) for image in small])
        rows.append([preset, f"{time:.1f}x", small_mb, large_mb, f"{large_mb / small_mb:.1f}x"])
    print_table(["Ten times the pixels", "Time", "MB before", "MB after", "Memory"], rows)


def benchmark_slowest_options(proposer: Proposer, photographs: list[Image.Image]) -> None:
    """The slowest options that a server with default settings accepts."""
    base_options = {"method": "combined", "refiner": "accurate", "top_k": None, "labels": True}
    base_options |= {"edges": "forest", "min_area": 64, "max_aspect_ratio": 10, "min_magnitude": 0}
    slow = {"multiscale": True, "sharpen": 2, "preset": "quality", "refine_steps": 10}
    variants = {
        "`max_side=640`, all of the below": {"max_side": 640, "alpha": 0.9, **slow},
        **{
            f"`max_side=1024`, `{name}={value}`": {"max_side": 1024, "alpha": 0.85, name: value}
            for name, value in slow.items()
        },
    }
    images = {
        "Photographs": np.asarray(make_mosaic(photographs, 1024, 1024)),
        "Noise": make_noise(1024, 1024),
    }
    rows = [
        [
            name,
            *(
                time_call(proposer.propose, x, **base_options, **options)[1]
                for x in images.values()
            ),
        ]
        for name, options in variants.items()
    ]
    print_table(["The slowest requests, seconds", *images], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    samples = read_dataset(parser.parse_args().dataset).samples
    photographs = [Image.open(sample.path).convert("RGB") for sample in samples[:20]]
    proposer = Proposer("cpu", threads=1)
    benchmark_patterns(proposer, photographs)
    benchmark_scaling(proposer, photographs)
    benchmark_slowest_options(proposer, photographs)


if __name__ == "__main__":
    main()
