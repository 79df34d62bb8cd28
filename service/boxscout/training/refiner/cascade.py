"""Train the rejection classifiers.

One trained against background would reject every unlabelled class. These learn instead to predict
the refiner's own score, which ranks unknown objects too, and so they need no labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from boxscout.training.loop import Schedule, fit_model
from boxscout.training.runs import Run
from boxscout_core.arrays import Floats
from boxscout_models.networks.refiner.branches import Rejector
from boxscout_models.refiner.dense import DenseCandidates, clip_to_image
from boxscout_models.refiner.ranked import RankedBoxes
from boxscout_models.refiner.refiner import Refiner
from boxscout_models.refiner.rejection import rank_by_margin, select_passing
from boxscout_models.store.tuning import Stage

_CALIBRATION_INTERVAL = 4
_EPOCHS, _IMAGES_PER_STEP, _RATE = 8, 3, 0.01
# Scores are compared by their logarithms; this offset keeps the lowest from dominating.
_SCORE_FLOOR = 0.05


@dataclass(frozen=True)
class CascadeExample:
    """One image's candidates, and the score that the heads would give each."""

    levels: dict[int, Floats]
    boxes: Floats
    evidence: Floats
    scores: Floats

    @classmethod
    def from_candidates(
        cls, refiner: Refiner, candidates: RankedBoxes, dense: DenseCandidates
    ) -> CascadeExample:
        features = dense.features
        regressed = clip_to_image(
            refiner.run_heads(features, candidates.boxes)["regressed"], features
        )
        outputs = refiner.run_heads(features, regressed)
        scores = np.cbrt(
            refiner.compute_scores(outputs, dense.compute_support(regressed), candidates.scores)
        )
        levels = {x.stride: features[f"level{x.stride}"].copy() for x in refiner.tuning.stages}
        return cls(levels, candidates.boxes, dense.compute_evidence(candidates), scores)

    def compute_margins(self, rejector: Rejector) -> Tensor:
        inputs = (self.levels[rejector.stage.stride], self.boxes, self.evidence)
        return rejector.forward(*(torch.from_numpy(example)[None] for example in inputs))[0]

    def apply_rejector(self, rejector: Rejector) -> CascadeExample:
        kept = select_passing(rejector.stage, self.boxes, self.compute_margins(rejector).numpy())
        return CascadeExample(self.levels, self.boxes[kept], self.evidence[kept], self.scores[kept])


def train_cascade(
    examples: Sequence[CascadeExample], stages: Sequence[Stage], run: Run, seed: int
) -> list[Rejector]:
    """Fit each stage on the previous one's survivors, and calibrate it on held-out images."""
    torch.manual_seed(seed)
    rejectors = [Rejector(stage) for stage in stages]
    total = sum(len(example.boxes) for example in examples[::_CALIBRATION_INTERVAL])
    for rejector in rejectors:
        train_set = [
            example for index, example in enumerate(examples) if index % _CALIBRATION_INTERVAL
        ]
        _fit_rejector(rejector, train_set, run.make_subrun(f"cascade{rejector.stage.stride}"), seed)
        with torch.no_grad():
            pass_count = rejector.stage.passing_share * total
            _calibrate_threshold(rejector, examples[::_CALIBRATION_INTERVAL], pass_count)
            examples = [example.apply_rejector(rejector) for example in examples]
    return rejectors


def _fit_rejector(
    rejector: Rejector, examples: Sequence[CascadeExample], run: Run, seed: int
) -> None:
    def compute_losses(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        batch = [examples[int(i)] for i in rng.integers(len(examples), size=_IMAGES_PER_STEP)]
        predicted = torch.cat([example.compute_margins(rejector) for example in batch]).sigmoid()
        scores = torch.from_numpy(np.hstack([example.scores for example in batch]))
        errors = ((predicted + _SCORE_FLOOR) / (scores + _SCORE_FLOOR)).log()
        return {"rejection": errors.square().mean()}

    steps = 100 + _EPOCHS * len(examples) // _IMAGES_PER_STEP
    fit_model(rejector, compute_losses, Schedule(steps, _RATE, seed), run, "learning the cascade")


def _calibrate_threshold(
    rejector: Rejector, examples: Sequence[CascadeExample], pass_count: float
) -> None:
    """Set the threshold at which ``pass_count`` candidates pass, those that always do included."""
    other_margins = []
    for example in examples:
        margins = example.compute_margins(rejector).numpy()
        ranked = margins[rank_by_margin(rejector.stage, example.boxes, margins)]
        pass_count -= len(ranked[: rejector.stage.min_kept])
        other_margins += ranked[rejector.stage.min_kept :].tolist()
    passed = sorted(other_margins, reverse=True)[: max(1, round(pass_count))]
    rejector.threshold.fill_(min(passed, default=0))
