"""ODS on BSDS500 by pyEdgeEval (``pip install pyEdgeEval``).

Each threshold takes minutes, so only a few are tried. The best of them is a lower bound on ODS.
"""

import argparse
from pathlib import Path

import numpy as np
from pyEdgeEval.common.binary_label import evaluate_boundaries_threshold_multiple_gts
from scipy.io import loadmat

from benchmarks.common import print_table
from boxscout import Proposer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bsds", type=Path)
    parser.add_argument("options", help="such as edges=forest,sharpen=2")
    parser.add_argument("thresholds", type=float, nargs="+")
    parser.add_argument("--split", default="test")
    parser.add_argument("--every", type=int, default=1, help="take only every nth image")
    arguments = parser.parse_args()
    options = dict(option.split("=") for option in arguments.options.split(","))
    proposer, thresholds = Proposer("cpu", threads=1), np.array(arguments.thresholds)
    counts = np.zeros((4, len(thresholds)))
    for path in sorted(arguments.bsds.glob(f"groundTruth/{arguments.split}/*.mat"))[
        :: arguments.every
    ]:
        boundaries = [entry["Boundaries"][0, 0] for entry in loadmat(path)["groundTruth"][0]]
        image = arguments.bsds / "images" / arguments.split / f"{path.stem}.jpg"
        magnitude, _ = proposer.edges(image, **options)
        counts += evaluate_boundaries_threshold_multiple_gts(thresholds, magnitude, boundaries)
    recall, precision = counts[0] / counts[1], counts[2] / counts[3]
    table = np.column_stack([thresholds, recall, precision, 2 / (1 / recall + 1 / precision)])
    print_table(["Threshold", "Recall", "Precision", "F"], np.char.mod("%.3f", table))


if __name__ == "__main__":
    main()
