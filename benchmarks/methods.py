"""Each method beside its peer: time on one thread, and recall, from one run."""

import argparse
import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

import boxscout_core
from benchmarks.common import encode_jpeg, print_table, time_call
from benchmarks.peers import Peers
from boxscout import Proposer
from boxscout.datasets import Sample, read_dataset
from boxscout.evaluation.coverage import Coverage
from boxscout_core.edgeboxes import PRESETS

# From an image's bytes to boxes and the measured seconds.
Method = Callable[[bytes], tuple[np.ndarray, float]]
# The methods of a group alternate after this many images, so load changes affect all equally.
_BATCH_SIZE = 10


def create_groups(peers: Peers) -> dict[str, dict[str, Method]]:
    """In each group, the first method is the baseline of the speed ratios."""
    proposer = Proposer("cpu", threads=1)
    proposer.warm_up()

    def create_method(**options: Any) -> Method:
        def run_method(encoded: bytes) -> tuple[np.ndarray, float]:
            result, seconds = time_call(proposer.propose, encoded, **options)
            return result.boxes, seconds

        return run_method

    def create_search_group(preset: str) -> dict[str, Method]:
        return {
            f"OpenCV Selective Search `{preset}`": lambda x: peers(
                "run_selective_search", x, preset
            ),
            f"Selective Search `{preset}`": create_method(
                method="selective-search", preset=preset, refiner="none", top_k=None
            ),
        }

    def create_box_stage_group(preset: str) -> dict[str, Method]:
        alpha, beta = PRESETS[preset]

        def run_method(encoded: bytes) -> tuple[np.ndarray, float]:
            maps = proposer.edges(encoded)
            (boxes, _), seconds = time_call(boxscout_core.edge_boxes, *maps, alpha=alpha, beta=beta)
            return boxes, seconds

        return {
            f"OpenCV Edge Boxes `{preset}`, box stage": lambda x: peers(
                "run_edge_boxes", proposer.edges(x), alpha, beta
            ),
            f"`boxscout_core.edge_boxes` `{preset}`": run_method,
            f"`refiner=none`, `preset={preset}`": create_method(
                refiner="none", preset=preset, top_k=1000
            ),
        }

    return {
        "yardstick": {
            **create_search_group("fast"),
            "dlib `find_candidate_object_locations`": lambda x: peers("run_dlib", x),
            "default request": create_method(),
            "`refiner=accurate`": create_method(refiner="accurate"),
            "`method=selective-search`, refined": create_method(method="selective-search"),
            "`method=combined`, refined": create_method(method="combined"),
        },
        "single": create_search_group("single"),
        "quality": create_search_group("quality"),
        "boxes70": create_box_stage_group("70"),
        "boxes90": create_box_stage_group("90"),
        "forest": {
            "OpenCV Edge Boxes, box stage, forest's edges": lambda x: peers(
                "run_edge_boxes", proposer.edges(x, edges="forest"), *PRESETS["70"]
            ),
            "`edges=forest`, `refiner=none`": create_method(
                edges="forest", refiner="none", top_k=1000
            ),
        },
    }


def create_release_groups(baseline: Peers, current: Peers) -> dict[str, dict[str, Method]]:
    """Compare this checkout with another boxscout installation, each in its own process."""
    proposer, workers = Proposer("cpu", threads=1), {"baseline": baseline, "current": current}

    def create_method(worker: Peers, **options: Any) -> Method:
        options |= {"method": "selective-search", "refiner": "none", "top_k": None}
        worker("run_boxscout", encode_jpeg(Image.new("RGB", (64, 64))), options)  # warm-up
        return lambda encoded: worker("run_boxscout", encoded, options)

    groups = {
        preset: {
            f"Selective Search `{preset}`, {name}": create_method(worker, preset=preset)
            for name, worker in workers.items()
        }
        for preset in ("single", "fast")
    }
    groups["boxes70"] = {
        f"Edge Boxes `70`, box stage, {name}": lambda encoded, worker=worker: worker(
            "run_boxscout_box_stage", proposer.edges(encoded)
        )
        for name, worker in workers.items()
    }
    return groups


def wrap_with_downscaling(method: Method, side: int) -> Method:
    """Downscaling is not timed, and the boxes are scaled back to the image's size."""

    def run_method(encoded: bytes) -> tuple[np.ndarray, float]:
        image = Image.open(io.BytesIO(encoded)).convert("RGB")
        thumbnail = ImageOps.contain(image, (side, side))
        boxes, seconds = method(encode_jpeg(thumbnail))
        return boxes * np.tile(np.divide(image.size, thumbnail.size), 2), seconds

    return run_method


def measure_group(methods: dict[str, Method], samples: list[Sample]) -> list[list[object]]:
    outputs: dict[str, list[tuple[np.ndarray, float]]] = {name: [] for name in methods}
    for start in range(0, len(samples), _BATCH_SIZE):
        images = [sample.path.read_bytes() for sample in samples[start : start + _BATCH_SIZE]]
        for name, method in methods.items():
            outputs[name] += map(method, images)
    times = {name: 1000 * float(np.mean([t for _, t in runs])) for name, runs in outputs.items()}
    rows = []
    for name, results in outputs.items():
        boxes = [boxes for boxes, _ in results]
        coverage = Coverage.from_results(zip(samples, boxes, strict=True))
        count = round(np.mean([len(array) for array in boxes]))
        row = [
            name,
            len(samples),
            count,
            times[name],
            f"{next(iter(times.values())) / times[name]:.2f}x",
        ]
        row += [
            coverage.compute_recall(10, 0.5),
            coverage.compute_recall(10, 0.7),
            coverage.compute_recall(100, 0.5),
        ]
        row += [coverage.compute_average_recall(100), coverage.compute_recall(1000, 0.5)]
        row += [coverage.compute_recall(1000, 0.7), coverage.compute_average_recall(1000)]
        rows.append([*row, f"{coverage.compute_mabo(None):.3f}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--peer-python", required=True)
    parser.add_argument(
        "--release",
        action="store_true",
        help="--peer-python has another boxscout release; the groups are single fast boxes70",
    )
    parser.add_argument(
        "--groups", nargs="+", help="yardstick single quality boxes70 boxes90 forest"
    )
    parser.add_argument("--every", type=int, default=1, help="take only every nth image")
    parser.add_argument("--shrink", type=int, help="make thumbnails with this longer side")
    arguments = parser.parse_args()
    samples = read_dataset(arguments.dataset).samples[:: arguments.every]
    header = (
        "Method Images Boxes ms Speed R50@10 R70@10 R50@100 AR@100 R50@1000 R70@1000 AR@1000 MABO"
    )
    with Peers(arguments.peer_python) as peers, Peers(sys.executable) as current:
        release = arguments.release
        groups = create_release_groups(peers, current) if release else create_groups(peers)
        selected = [groups[name] for name in arguments.groups or groups]
        if side := arguments.shrink:
            selected = [
                {name: wrap_with_downscaling(x, side) for name, x in group.items()}
                for group in selected
            ]
        print_table(
            header.split(), [row for group in selected for row in measure_group(group, samples)]
        )


if __name__ == "__main__":
    main()
