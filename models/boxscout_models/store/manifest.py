"""The schema of ``model.json``."""

from typing import Literal, Self

from pydantic import BaseModel, JsonValue, model_validator

from boxscout_models.store.migrations import get_tuning_before_format_3
from boxscout_models.store.tuning import Tuning

# 4 adds the edge and embedding heads, and trunks that differ from the edge network's.
FORMAT_VERSION = 4
# The files that only some models have.
CONTEXT, LABELS, SEEN_IMAGES = "context.onnx", "labels.onnx", "seen-images.txt"
EMBEDDING_MAP, EMBEDDER = "embedding_map.onnx", "embedder.onnx"

Kind = Literal["edge-network", "edge-forest", "refiner"]


class Versioned(BaseModel):
    """The field that the manifests of all formats have."""

    format_version: int


class Manifest(Versioned):
    """A model's description. An earlier format is migrated during validation."""

    kind: Kind
    files: dict[str, str]  # name -> SHA-256
    classes: list[str] = []  # a refiner's class names
    tuning: Tuning | None = None  # every refiner has one
    # One entry for each training run that led to these weights, oldest first.
    training: list[dict[str, JsonValue]] = []

    @model_validator(mode="after")
    def _migrate_tuning(self) -> Self:
        if self.kind == "refiner" and self.format_version < 3:
            self.tuning = Tuning.model_validate(get_tuning_before_format_3(CONTEXT in self.files))
        return self
