"""Recall of any object, and its cost: the refiners beside OWL-ViT and DETR, and their parts."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import detectors
from benchmarks.common import print_table, time_call
from benchmarks.detection import compute_mean_average_precision
from benchmarks.peers import Peers
from boxscout import Proposals, Proposer
from boxscout.datasets import Sample, read_dataset
from boxscout.evaluation.coverage import Coverage
from boxscout.evaluation.detection import score_detections

Method = Callable[[bytes], Proposals]

BOXSCOUT_METHODS = {
    "fast": {},
    "dense": {"method": "dense"},
    "accurate": {"refiner": "accurate"},
    "accurate-dense": {"refiner": "accurate", "method": "dense"},
    "selective-search": {"method": "selective-search"},
    "combined": {"method": "combined"},
    "no-cascade": {"cascade": False},
    "cascade": {"cascade": True},
    "ascent": {"refine_steps": 5},
    "edge-boxes": {"refiner": "none"},
}
DETECTORS = {"owl-vit": detectors.run_owl_vit, "detr": detectors.run_detr}
_WITH_CLASSES = ("fast", "accurate", "detr")
_WITH_THRESHOLD = ("fast", "accurate")
_HEADER = "Fields AR@100,Fields AR@10,Fields F1,VOC R50@10,VOC R70@10,COCO AR@100,VOC mAP"


def compute_f1(method: Method, samples: list[Sample]) -> float:
    """F1 at IoU 0.5 of all the boxes of ``distinct``, at the model's own threshold."""
    results = (partial(method, distinct=True)(sample.path.read_bytes()) for sample in samples)
    return float(score_detections(zip(samples, results, strict=True)).f1_curve[-1, 1])


def print_recall_tables(
    methods: dict[str, Method],
    fields: dict[str, list[Sample]],
    voc: list[Sample],
    coco: list[Sample],
) -> None:
    def run_method(method: Method, samples: list[Sample]) -> tuple[list[Proposals], Coverage]:
        results = [method(sample.path.read_bytes()) for sample in samples]
        return results, Coverage.from_results(
            zip(samples, (result.boxes for result in results), strict=True)
        )

    rows, by_field = [], {}
    for name, method in methods.items():
        covered = [run_method(method, field_samples)[1] for field_samples in fields.values()]
        by_field[name] = [coverage.compute_average_recall(100) for coverage in covered]
        row = [
            name,
            np.mean(by_field[name]),
            np.mean([x.compute_average_recall(10) for x in covered]),
        ]
        has_classes, has_threshold = name in _WITH_CLASSES, name in _WITH_THRESHOLD
        f1_scores = (compute_f1(method, samples) for samples in fields.values())
        row.append(np.mean(list(f1_scores)) if has_threshold else "")
        results, on_voc = run_method(
            partial(method, labels=True) if has_classes and name in BOXSCOUT_METHODS else method,
            voc,
        )
        row += [on_voc.compute_recall(10, 0.5), on_voc.compute_recall(10, 0.7)]
        row.append(run_method(method, coco)[1].compute_average_recall(100))
        rows.append(
            [
                *row,
                compute_mean_average_precision(voc, [x[:10] for x in results])
                if has_classes
                else "",
            ]
        )
    print_table(["", *_HEADER.split(",")], rows)
    print_table(["AR@100", *by_field], zip(fields, *by_field.values(), strict=True))


def print_time_table(methods: dict[str, Method], samples: list[Sample], peer_python: str) -> None:
    """The methods alternate on each image, so that load changes affect all equally."""
    seconds = []
    with Peers(peer_python) as peers:
        for sample in [samples[0], *samples]:
            encoded = sample.path.read_bytes()
            baseline_seconds = peers("run_selective_search", encoded, "fast")[1]
            seconds.append(
                [baseline_seconds, *(time_call(method, encoded)[1] for method in methods.values())]
            )
    means = 1000 * np.mean(seconds[1:], 0)
    names = ["OpenCV Selective Search", *methods]
    print_table(
        ["", "ms", "Speed"],
        [[name, ms, f"{means[0] / ms:.1f}x"] for name, ms in zip(names, means, strict=True)],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields", type=Path, help="a directory of directories with instances.json")
    parser.add_argument("voc", type=Path)
    parser.add_argument("coco", type=Path)
    parser.add_argument("--rows", nargs="+", choices=[*BOXSCOUT_METHODS, *DETECTORS])
    parser.add_argument("--keep", type=Path, help="a cache directory for the detectors' results")
    parser.add_argument("--time", metavar="PEER_PYTHON", help="time the rows; score nothing")
    parser.add_argument("--every", type=int, default=10, help="time only every nth image of VOC")
    arguments = parser.parse_args()
    propose, voc = Proposer("cpu", threads=1).propose, read_dataset(arguments.voc).samples
    methods = {
        name: partial(propose, tile=0, **BOXSCOUT_METHODS[name])
        if name in BOXSCOUT_METHODS
        else detectors.cache_detector(DETECTORS[name], None if arguments.time else arguments.keep)
        for name in arguments.rows or [*BOXSCOUT_METHODS, *DETECTORS]
    }
    if arguments.time:
        print_time_table(methods, voc[:: arguments.every], arguments.time)
    else:
        files = sorted(arguments.fields.glob("*/instances.json"))
        fields = {path.parent.name: read_dataset(path).samples for path in files}
        print_recall_tables(methods, fields, voc, read_dataset(arguments.coco).samples)


if __name__ == "__main__":
    main()
