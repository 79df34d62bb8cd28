"""What CUDA's padding of images to a few shapes does to recall, measured on the CPU."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.common import print_table
from boxscout import Proposer
from boxscout.datasets import read_dataset
from boxscout.evaluation.coverage import Coverage
from boxscout_models.runtime.sessions import Runtime

_COUNTS = (10, 100)
_MEASURES = ("R50", "R70", "AR")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take only every nth image")
    parser.add_argument("--refiner", default="fast")
    parser.add_argument("--model", type=Path, action="append", default=[])
    arguments = parser.parse_args()
    samples = read_dataset(arguments.dataset).samples[:: arguments.every]
    boxes = {}
    for name, is_batched in (("CPU", False), ("CUDA", True)):
        proposer = Proposer(
            threads=1, models=arguments.model, runtime=Runtime("cpu", 1, is_batched)
        )
        boxes[name] = [
            proposer.propose(sample.path, refiner=arguments.refiner).boxes for sample in samples
        ]
    changed_indexes = [
        index
        for index, is_equal in enumerate(map(np.array_equal, *boxes.values(), strict=True))
        if not is_equal
    ]
    rows = []
    for title, indexes in (("All", range(len(samples))), ("Changed", changed_indexes)):
        for name, image_boxes in boxes.items() if indexes else ():
            coverage = Coverage.from_results(
                (samples[index], image_boxes[index]) for index in indexes
            )
            figures = [
                coverage.summarize(count)[measure] for count in _COUNTS for measure in _MEASURES
            ]
            rows.append([f"{title} {len(indexes)}", name, *figures])
    header = [f"{measure}@{count}" for count in _COUNTS for measure in _MEASURES]
    print_table(["Images", "Padded as on", *header], rows)


if __name__ == "__main__":
    main()
