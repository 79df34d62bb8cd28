"""The models that a pipeline can use, each loaded on first use."""

import copy
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from boxscout.errors import InvalidInputError
from boxscout.pipeline.options import DEFAULT_REFINER, NO_REFINER
from boxscout_core.edges.forest import Forest
from boxscout_models.edges.forest import load_forest
from boxscout_models.edges.network import EdgeNetwork
from boxscout_models.errors import ModelError
from boxscout_models.refiner.refiner import Refiner
from boxscout_models.runtime.sessions import Runtime
from boxscout_models.store import SHIPPED, StoredModel
from boxscout_models.store.manifest import EMBEDDER, LABELS
from boxscout_models.store.tuning import Tuning

_Model = TypeVar("_Model")
_SHIPPED = ("network", "forest", "fast", "accurate")


def check_refiner_name(directory: Path, reserved_names: Iterable[str] = _SHIPPED) -> None:
    """A refiner is named after its directory, and that name must not be in use."""
    name = directory.absolute().name
    if name in (NO_REFINER, *reserved_names):
        raise ModelError(f"{directory}: the name {name!r} is taken; rename the directory")


class Catalog:
    """The shipped models and the operator's.

    An added refiner is named after its directory. An added edge model replaces the shipped one,
    and a ``StoredModel`` replaces any model of its name.
    """

    def __init__(self, runtime: Runtime, added: Iterable[Path | StoredModel] = ()) -> None:
        self.runtime = runtime
        self._loaded: dict[str, Any] = {}
        self._load_lock = threading.Lock()
        self.stored = {name: StoredModel.open(SHIPPED / name) for name in _SHIPPED}
        shipped_edge_network, added_refiners = self.stored["network"], []
        for source in added:
            model = source if isinstance(source, StoredModel) else StoredModel.open(source)
            if model.manifest.kind == "refiner":
                added_refiners.append(model.name)
                if isinstance(source, Path):
                    check_refiner_name(source, self.stored)
            self.stored[model.name] = model
        self._has_added_edge_network = self.stored["network"] is not shipped_edge_network
        self.added_refiners = frozenset(added_refiners)
        self.default_refiner = added_refiners[0] if len(added_refiners) == 1 else DEFAULT_REFINER

    def with_runtime(self, runtime: Runtime) -> Catalog:
        """The same models, to be loaded by another runtime."""
        catalog = copy.copy(self)
        catalog.runtime, catalog._loaded, catalog._load_lock = runtime, {}, threading.Lock()
        return catalog

    @property
    def refiners(self) -> list[str]:
        return [name for name, model in self.stored.items() if model.manifest.kind == "refiner"]

    @property
    def embedding_refiners(self) -> list[str]:
        """The refiners that have an embedding head."""
        return [name for name, model in self.stored.items() if EMBEDDER in model.manifest.files]

    def get_edge_network(self) -> EdgeNetwork:
        return self._get_or_load("network", lambda model: EdgeNetwork(model, self.runtime))

    def uses_edge_head(self, refiner: Refiner) -> bool:
        """Whether the refiner's edge head replaces the edge network. An added network never is."""
        return refiner.has_edge_head and not self._has_added_edge_network

    def get_forest(self) -> Forest:
        return self._get_or_load("forest", load_forest)

    def get_refiner(self, name: str, with_embeddings: bool = False) -> Refiner:
        self.check_refiner(name, embeddings=with_embeddings)
        refiner = self._get_or_load(name, lambda model: Refiner(model, self.runtime))
        return refiner.with_embedding_map() if with_embeddings else refiner

    def get_tuning(self, name: str) -> Tuning:
        """A refiner's defaults, without loading it."""
        self.check_refiner(name)
        tuning = self.stored[name].tuning
        if tuning.cascade and not self._has_cascade(name):
            return tuning.model_copy(update={"cascade": False})
        return tuning

    def check_refiner(
        self, name: str, labels: bool = False, cascade: bool = False, embeddings: bool = False
    ) -> None:
        """Fail if there is no such refiner, or it lacks a requested part."""
        if name not in self.refiners:
            raise InvalidInputError(
                f"refiner: {name!r} is not among the refiners ({', '.join(self.refiners)})"
            )
        if labels and LABELS not in self.stored[name].manifest.files:
            raise InvalidInputError(f"labels: the refiner {name!r} was trained without classes")
        if embeddings and name not in self.embedding_refiners:
            raise InvalidInputError(
                f"refiner: {name!r} has no embedding head, which embeddings and examples need; add "
                "one with `boxscout train refiner DATASET --start-from MODEL --embedding-only -o "
                "NEW`, or fine-tune the shipped `fast` or `accurate`"
            )
        if cascade and not self._has_cascade(name):
            raise InvalidInputError(f"cascade: the refiner {name!r} was trained without one")

    def _has_cascade(self, name: str) -> bool:
        model = self.stored[name]
        return any(stage.file in model.manifest.files for stage in model.tuning.stages)

    def _get_or_load(self, name: str, load: Callable[[StoredModel], _Model]) -> _Model:
        with self._load_lock:
            if name not in self._loaded:
                self._loaded[name] = load(self.stored[name])
        model: _Model = self._loaded[name]
        return model
