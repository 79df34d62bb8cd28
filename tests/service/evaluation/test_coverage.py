from pathlib import Path

import numpy as np
import pytest

from boxscout.datasets import LabelledBox, Sample
from boxscout.evaluation.coverage import Coverage


def test_metrics_on_a_worked_example():
    objects = [
        LabelledBox((0, 0, 10, 10), "cat"),
        LabelledBox((20, 0, 30, 10), "cat"),
        LabelledBox((40, 0, 50, 10), "dog"),
        LabelledBox((60, 0, 70, 10), "dog", difficult=True),
    ]
    boxes = np.array([[0, 0, 10, 10], [20, 0, 30, 7]], np.float32)
    empty_coverage = (Sample(2, Path()), np.empty((0, 4), np.float32))
    coverage = Coverage.from_results(
        [(Sample(1, Path(), objects), boxes), empty_coverage], [1, None]
    )
    assert coverage.compute_recall(1, 0.5) == pytest.approx(100 / 3)
    assert coverage.summarize(None) == pytest.approx(
        {"R50": 200 / 3, "R70": 200 / 3, "AR": 50, "MABO": (0.85 + 0) / 2}
    )
