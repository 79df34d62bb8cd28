from pathlib import Path

import numpy as np
import pytest

from boxscout import Proposals
from boxscout.datasets import LabelledBox, Sample
from boxscout.training.metrics import fit_score_threshold


def make_results(scores, matches):
    """One image for each box, with an object if the box is a true positive."""
    box = (0, 0, 9, 9)
    return [
        (
            Sample(index, Path(f"{index}.png"), [LabelledBox(box, "thing")] * int(is_match)),
            Proposals(9, 9, np.float32([box]), np.float32([score])),
        )
        for index, (score, is_match) in enumerate(zip(scores, matches, strict=True))
    ]


def test_the_threshold_separates_true_and_false_positives():
    assert (
        0.45
        < fit_score_threshold(make_results([0.9, 0.8, 0.3, 0.2, 0.1], [1, 1, 0, 0, 0]), default=0)
        < 0.65
    )


def test_the_threshold_is_where_the_match_probability_is_half_of_f1():
    rng = np.random.default_rng(0)
    scores = rng.random(1500)
    matches = rng.random(1500) < 1 / (1 + np.exp(12 * (0.6 - scores)))
    assert fit_score_threshold(make_results(scores, matches), default=0) == pytest.approx(
        0.575, abs=0.03
    )


@pytest.mark.parametrize("matches", [[0, 0], [1, 1]])
def test_the_default_is_kept_if_all_boxes_match_or_none_does(matches):
    assert fit_score_threshold(make_results([0.9, 0.2], matches), default=0.4) == 0.4


def test_a_large_data_set_does_not_outweigh_a_small_one():
    large = make_results([0.9] * 100 + [0.5] * 30, [1] * 100 + [0] * 30)
    small = make_results([0.4] * 4 + [0.1] * 4, [1] * 4 + [0] * 4)
    assert fit_score_threshold(large + small, default=0) > 0.5
    assert 0.1 < fit_score_threshold(large, small, default=0) <= 0.4
