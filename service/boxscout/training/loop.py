"""The optimisation loop that all networks share: seeded, resumable, with progress."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from boxscout.training.reporting import log_progress
from boxscout.training.runs import CHECKPOINT, Run
from boxscout_models.networks.weights import assign_weights

log = logging.getLogger(__name__)

StepLosses = Callable[[int, np.random.Generator], Mapping[str, Tensor]]

_CHECKPOINT_SECONDS = 60
_MAX_GRADIENT_NORM = 5.0
_WEIGHT_DECAY = 0.03


@dataclass(frozen=True)
class Schedule:
    """The step count, the peak learning rate and the random seed."""

    steps: int
    learning_rate: float
    seed: int

    def get_rate_fraction(self, step: int) -> float:
        """A short warm-up, then the full rate for half of the run, then linear decay to zero."""
        warm_up = min(1.0, (step + 1) / min(100, 1 + self.steps / 10))
        return min(warm_up, 2 * (1 - step / self.steps))


def fit_model(
    model: nn.Module,
    compute_losses: StepLosses,
    schedule: Schedule,
    run: Run,
    description: str = "training",
    get_rate_factor: Callable[[str], float] = lambda name: 1.0,
    optional_weights: tuple[str, ...] = (),
) -> None:
    """Minimise the sum of ``compute_losses``, resuming from the run's checkpoint where it exists.

    Each step draws from its own generator, so a resumed run ends as an uninterrupted one does.
    The checkpoint may lack the weights whose names start with one of ``optional_weights``.
    """
    optimizer = _create_optimizer(model, get_rate_factor)
    checkpoint = run.directory / CHECKPOINT
    first_step = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu")
        assign_weights(model, saved["model"], optional_weights)
        # Reinitialise the optimiser if the layers differ, as in an earlier release's checkpoint.
        if saved["model"].keys() == model.state_dict().keys():
            optimizer.load_state_dict(saved["optimizer"])
        first_step = saved["step"]
        log.info("resuming at step %d", first_step)

    recent: defaultdict[str, list[float]] = defaultdict(list)

    def format_recent_losses() -> str:
        means = ", ".join(f"{name} {np.mean(values):.3f}" for name, values in recent.items())
        recent.clear()
        return f"; losses: {means}"

    model.train()
    saved_at = time.monotonic()
    for step in log_progress(range(first_step, schedule.steps), description, format_recent_losses):
        losses = compute_losses(step, np.random.default_rng([schedule.seed, step]))
        model.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), _MAX_GRADIENT_NORM, error_if_nonfinite=True)
        for group in optimizer.param_groups:
            group["lr"] = schedule.learning_rate * schedule.get_rate_fraction(step) * group["scale"]
        optimizer.step()
        for name, loss in zip(losses, torch.stack(list(losses.values())).tolist(), strict=True):
            recent[name].append(loss)

        if time.monotonic() - saved_at > _CHECKPOINT_SECONDS or step + 1 == schedule.steps:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            with run.open(checkpoint) as file:
                torch.save({**state, "step": step + 1}, file)
            saved_at = time.monotonic()
    model.eval()


def _create_optimizer(
    model: nn.Module, get_rate_factor: Callable[[str], float]
) -> torch.optim.Optimizer:
    groups: defaultdict[tuple[float, bool], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            # Unfrozen layers have no normalisation after them that would undo the decay.
            decays = parameter.ndim > 1 and not name.endswith(".original")
            groups[get_rate_factor(name), decays].append(parameter)
    return torch.optim.AdamW(
        [
            {"params": parameters, "scale": scale, "weight_decay": _WEIGHT_DECAY * decays}
            for (scale, decays), parameters in groups.items()
        ],
        betas=(0.9, 0.99),
        fused=True,
    )
