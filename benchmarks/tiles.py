"""Recall and latency of tiling, on large and crowded images."""

import argparse
import math
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import encode_jpeg, make_mosaic, print_table, run_measured, time_call
from boxscout import Proposer
from boxscout.datasets import Sample, read_dataset, stack_boxes
from boxscout.evaluation.coverage import Coverage

TILE = 512
_ENLARGED_PIXELS = 12_000_000
_COUNTS = (100, 300, 1000)
_MOSAIC_SIDE, _BOXES_PER_IMAGE = 5, 100


def benchmark_recall(proposer: Proposer, datasets: Sequence[Path], refiner: str) -> None:
    rows = []
    for path in datasets:
        samples = read_dataset(path).samples
        for tile in (0, TILE, "auto"):
            images = (sample.path for sample in samples)
            results = proposer.propose_many(images, refiner=refiner, tile=tile, top_k=max(_COUNTS))
            coverage = Coverage.from_results(
                zip(samples, (x.boxes for x in results), strict=True), _COUNTS
            )
            recalls = [coverage.compute_recall(count, 0.5) for count in _COUNTS]
            rows.append(
                [path.parent.name, tile or "none", coverage.compute_average_recall(100), *recalls]
            )
    print_table(["Images", "`tile`", "AR@100", *(f"R50@{count}" for count in _COUNTS)], rows)


def _make_labelled_mosaic(samples: Sequence[Sample]) -> tuple[Image.Image, Sample]:
    images = [Image.open(sample.path) for sample in samples]
    width, height = np.max([image.size for image in images], 0).tolist()
    canvas = Image.new(
        "RGB", (_MOSAIC_SIDE * width, math.ceil(len(images) / _MOSAIC_SIDE) * height)
    )
    objects = []
    for index, (image, sample) in enumerate(zip(images, samples, strict=True)):
        corner = (index % _MOSAIC_SIDE * width, index // _MOSAIC_SIDE * height)
        canvas.paste(image, corner)
        boxes = (stack_boxes(sample.objects) + corner * 2).tolist()
        objects += [
            x._replace(box=tuple(box)) for x, box in zip(sample.objects, boxes, strict=True)
        ]
    return canvas, replace(samples[0], objects=objects)


def benchmark_mosaic_recall(proposer: Proposer, dataset: Path, refiner: str) -> None:
    """The mosaic may return as many boxes as its images do apart."""
    samples = read_dataset(dataset).samples[: _MOSAIC_SIDE**2]
    images, count = (sample.path for sample in samples), _BOXES_PER_IMAGE * len(samples)
    separate_results = proposer.propose_many(
        images, refiner=refiner, tile=0, top_k=_BOXES_PER_IMAGE
    )
    canvas, mosaic_sample = _make_labelled_mosaic(samples)
    tiled = proposer.propose(canvas, refiner=refiner, tile=TILE, top_k=count)
    coverages = {
        "Apart": Coverage.from_results(
            zip(samples, (x.boxes for x in separate_results), strict=True), [None]
        ),
        "As one tiled mosaic": Coverage.from_results([(mosaic_sample, tiled.boxes)], [None]),
    }
    print_table(
        [f"{len(samples)} images of {dataset.parent.name}, {count:,} boxes", "R50", "AR"],
        [
            [name, x.compute_recall(None, 0.5), x.compute_average_recall(None)]
            for name, x in coverages.items()
        ],
    )


def benchmark_timing(dataset: Path, refiner: str, width: int) -> None:
    """Each call runs once, from JPEG bytes; it is long enough to be steady."""
    photos = [Image.open(x.path).convert("RGB") for x in read_dataset(dataset).samples[:20]]
    small, large = (encode_jpeg(make_mosaic(photos, x, x * 3 // 4)) for x in (width, 2 * width))
    single_threaded, two_threaded = (Proposer("cpu", threads) for threads in (1, 2))
    options = {"refiner": refiner, "tile": TILE}
    for proposer in (single_threaded, two_threaded):
        proposer.propose(make_mosaic(photos, 2 * TILE, TILE), **options)  # loads the models
    calls = [(single_threaded, small), (two_threaded, small), (two_threaded, large)]
    one_thread_seconds, two_thread_seconds, large_image_seconds = (
        time_call(x.propose, image, **options)[1] for x, image in calls
    )
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(large)
        code = f"import boxscout; boxscout.Proposer('cpu', 2).propose({file.name!r}, **{options})"
        _, megabytes = run_measured([sys.executable, "-c", code])
    megapixels = width * width * 0.75 / 1e6
    print_table(
        ["Megapixels", "Threads", "Seconds", "Against the row above", "Peak MB"],
        [
            [megapixels, 1, one_thread_seconds, "", ""],
            [
                megapixels,
                2,
                two_thread_seconds,
                f"{one_thread_seconds / two_thread_seconds:.2f}x as fast",
                "",
            ],
            [
                4 * megapixels,
                2,
                large_image_seconds,
                f"{large_image_seconds / two_thread_seconds:.2f}x the time",
                round(megabytes),
            ],
        ],
    )


def benchmark_auto_cost(dataset: Path, refiner: str, image_count: int) -> None:
    """``tile="auto"`` may take twice the untiled time on photographs enlarged to 12 megapixels."""
    proposer, seconds, tiled_count = Proposer("cpu", 1), [], 0
    proposer.warm_up([refiner])
    for sample in read_dataset(dataset).samples[:image_count]:
        photo = Image.open(sample.path).convert("RGB")
        scale = math.sqrt(_ENLARGED_PIXELS / math.prod(photo.size))
        image = encode_jpeg(photo.resize([round(scale * length) for length in photo.size]))
        (_, untiled_seconds), (result, auto_seconds) = (
            time_call(proposer.propose, image, refiner=refiner, tile=tile) for tile in (0, "auto")
        )
        seconds.append((untiled_seconds, auto_seconds))
        tiled_count += "merge" in result.timings
    untiled_ms, auto_ms = (1000 * np.mean(seconds, 0)).tolist()
    print_table(
        ["Enlarged images", "With tiles", "Untiled, mean ms", "`auto`, mean ms", "Ratio"],
        [[len(seconds), tiled_count, untiled_ms, auto_ms, f"{auto_ms / untiled_ms:.2f}"]],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recall", type=Path, nargs="+", help="data sets, for each `tile`")
    parser.add_argument("--auto-cost", type=Path, help="a data set whose images are enlarged")
    parser.add_argument("--image-count", type=int, default=200, help="for --auto-cost")
    parser.add_argument("--mosaic", type=Path, help="a data set whose first 25 images are joined")
    parser.add_argument("--timing", type=Path, help="a data set whose images fill large ones")
    parser.add_argument("--width", type=int, default=4000, help="of the smaller timed image")
    parser.add_argument("--refiner", default="fast")
    parser.add_argument("--model", type=Path, action="append", default=[], help="for recall")
    arguments = parser.parse_args()
    proposer = Proposer("cpu", models=arguments.model)
    if arguments.recall:
        benchmark_recall(proposer, arguments.recall, arguments.refiner)
    if arguments.auto_cost:
        benchmark_auto_cost(arguments.auto_cost, arguments.refiner, arguments.image_count)
    if arguments.mosaic:
        benchmark_mosaic_recall(proposer, arguments.mosaic, arguments.refiner)
    if arguments.timing:
        benchmark_timing(arguments.timing, arguments.refiner, arguments.width)


if __name__ == "__main__":
    main()
