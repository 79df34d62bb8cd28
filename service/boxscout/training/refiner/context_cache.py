"""Keeps each scene's DINOv2 features on disk: they cost more to compute than to learn from."""

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import grid_sample

from boxscout_core.arrays import Floats, Pixels
from boxscout_models.runtime.sessions import Graph, Runtime, Values
from boxscout_models.store import StoredModel
from boxscout_models.store.manifest import CONTEXT

# The features are normalised, so int8 in steps of 1/8 loses less than the graph's quantisation.
_QUANTIZATION_STEP = np.float32(0.125)
_STRIDE = 16


class ContextCache(NamedTuple):
    """Can be sent to a worker process, which then loads the graph itself."""

    model_directory: Path
    cache_directory: Path

    @cache  # noqa: B019 (one for each run)
    def load_graph(self) -> Graph:
        """The model's context graph, which runs once for each image."""
        runtime = Runtime("cpu", torch.get_num_threads())
        graph = runtime.load_graph(StoredModel.open(self.model_directory), CONTEXT)
        return _CachedGraph(graph, self.cache_directory)

    def get_map(self, pixels: Pixels) -> ContextMap:
        features = Runtime("cpu", 1).extract_features([self.load_graph()], pixels)
        return ContextMap(features["context"], np.array(features["pixels"].shape[1::-1]))


class _CachedGraph(Graph):
    def __init__(self, graph: Graph, directory: Path) -> None:
        super().__init__(graph.session)
        self._directory = directory
        directory.mkdir(parents=True, exist_ok=True)

    def run_inference(self, values: Values) -> dict[str, Any]:
        path = self._directory / f"{hashlib.sha256(values['pixels']).hexdigest()}.npy"
        if not path.exists():
            steps = np.rint(
                np.asarray(super().run_inference(values)["context"]) / _QUANTIZATION_STEP
            )
            # Two workers may compute the same scene at once.
            with NamedTemporaryFile(dir=self._directory, delete=False) as file:
                np.save(file, steps.clip(-127, 127).astype(np.int8))
            Path(file.name).replace(path)
        return {"context": np.load(path) * _QUANTIZATION_STEP}


@dataclass(frozen=True)
class ContextMap:
    """A scene's context. Views sample it, so it is computed once however they differ."""

    values: Floats  # (channels, rows, columns)
    extent: NDArray[np.intp]  # the width and height that it spans, padding included

    def sample_view(
        self, scale: NDArray[np.float64], shift: NDArray[np.float64], size: tuple[int, int]
    ) -> Tensor:
        """The map (height, width, channels) of the view that maps x to ``x * scale + shift``."""
        centres = np.meshgrid(*(np.arange(_STRIDE / 2, side, _STRIDE) for side in size))
        grid = torch.from_numpy(2 * (np.stack(centres, -1) - shift) / scale / self.extent - 1)
        values = torch.from_numpy(self.values)[None]
        sampled = grid_sample(values, grid[None].float(), "bilinear", "border", align_corners=False)
        return sampled[0].permute(1, 2, 0)
