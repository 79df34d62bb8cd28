"""Helpers for all benchmarks."""

import io
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from boxscout import Proposer


def time_call(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    """A call's result, and its seconds."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start


def measure_median_ms(
    function: Callable[..., Any], *arguments: Any, runs: int = 7, **options: Any
) -> float:
    """After one call to warm up."""
    times = [time_call(function, *arguments, **options)[1] for _ in range(runs + 1)]
    return 1000 * float(np.median(times[1:]))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, ready for the docs."""
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{x:.1f}" if isinstance(x, float) else str(x) for x in row), "|")
    print(flush=True)


def make_mosaic(photos: Sequence[Image.Image], width: int, height: int) -> Image.Image:
    """Photographs side by side, so that a large image has the detail of a small one."""
    canvas = Image.new("RGB", (width, height))
    corners = ((x, y) for y in range(0, height, 375) for x in range(0, width, 500))
    for index, corner in enumerate(corners):
        canvas.paste(photos[index % len(photos)].resize((500, 375)), corner)
    return canvas


def encode_jpeg(image: Image.Image, **settings: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=90, **settings)
    return buffer.getvalue()


def make_noise(width: int, height: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def make_command(*arguments: object) -> list[str]:
    """A ``boxscout`` command line for this interpreter."""
    return [sys.executable, "-m", "boxscout", *map(str, arguments)]


def make_flags(options: Mapping[str, object]) -> list[str]:
    return [
        f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}"
        for name, value in options.items()
    ]


def run_measured(command: Sequence[object]) -> tuple[float, float]:
    """A command's seconds and peak MB. Its parent is small, since a peak starts at the parent's."""
    script = (
        "import resource, subprocess, sys, time;"
        "start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, *map(str, command)])
    seconds, kilobytes = map(float, output.split())
    return seconds, kilobytes / 1024


def read_process_memory_mb(process: int | str, field: str) -> float:
    """``VmRSS`` for the resident size, or ``VmHWM`` for its peak."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024


class SharedNetworks:
    """Lets a proposer's calls on one image share a run of its networks, and keeps its time."""

    def __init__(self, proposer: Proposer) -> None:
        self._extract, proposer.runtime.extract_features = proposer.runtime.extract_features, self
        self._pixels, self._runs, self.milliseconds = np.empty(0), {}, 0.0

    def __call__(self, graphs: Sequence[object], pixels: np.ndarray) -> object:
        if not np.array_equal(pixels, self._pixels):
            self._pixels, self._runs = pixels, {}
        if (key := tuple(graphs)) not in self._runs:
            self._runs[key] = time_call(self._extract, graphs, pixels)
        features, seconds = self._runs[key]
        self.milliseconds = 1000 * seconds
        return features
