"""Propose on a Ray cluster. Workers only compute; the driver keeps the checkpoint."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import ray

from boxscout.errors import BoxscoutError
from boxscout.jobs.placement import Placement
from boxscout.jobs.workers import Outcome, process_image
from boxscout.pipeline.results import Proposals
from boxscout.settings import PipelineSettings

# Small blocks limit the work that is repeated after a worker fails, and the checkpoint's lag.
_IMAGES_PER_BLOCK = 16
_MAX_BLOCKS = 20_000


class _Worker:
    def __init__(
        self, settings: PipelineSettings, options: Mapping[str, Any], models: Mapping[str, str]
    ) -> None:
        self._proposer, self._options = settings.create_proposer(), options
        if not models.items() <= self._proposer.info()["models"].items():
            raise BoxscoutError("a worker's models differ from the driver's; install one version")

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        outcome = process_image(self._proposer, os.fsdecode(row["path"]), self._options)
        if isinstance(outcome, str):
            return {"index": row["index"], "error": outcome, "result": b""}
        return {"index": row["index"], "error": "", "result": outcome.to_bytes()}


def run_on_ray(
    address: str,
    settings: PipelineSettings,
    options: Mapping[str, Any],
    metadata: Mapping[str, Any],
    paths: list[str],
) -> Iterator[tuple[str, Outcome]]:
    """Every node needs boxscout, and the images and added models under the same paths."""
    try:
        ray.init(address, logging_level="warning")
    except (ConnectionError, ValueError) as error:
        raise BoxscoutError(f"cannot reach Ray at {address}: {error}") from error
    try:
        ray.data.DataContext.get_current().enable_progress_bars = False
        rows = [
            {"index": index, "path": os.fsencode(os.path.abspath(path))}
            for index, path in enumerate(paths)
        ]
        block_count = int(np.clip(len(rows) // _IMAGES_PER_BLOCK, 1, _MAX_BLOCKS))
        placement = Placement.from_resources(ray.cluster_resources(), settings)
        size = placement.worker_count
        pool = ray.data.ActorPoolStrategy(min_size=1, max_size=size, initial_size=size)
        results = ray.data.from_items(rows, override_num_blocks=block_count).map(
            _Worker,
            fn_constructor_args=(placement.settings, options, metadata["models"]),
            compute=pool,
            num_cpus=1,
            num_gpus=placement.gpu_fraction,
        )
        for row in results.iter_rows():
            outcome = row["error"] or Proposals.from_bytes(row["result"], metadata["options"])
            yield paths[row["index"]], outcome
    finally:
        ray.shutdown()
