"""The options of a request, defined and validated once for every interface."""

import json
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictInt,
    StrictStr,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from boxscout.errors import InvalidInputError
from boxscout_core import edgeboxes, selectivesearch
from boxscout_core.arrays import MAX_SIDE

DEFAULT_REFINER, NO_REFINER = "fast", "none"
MAX_BYTES = 64 * 2**20
MAX_PIXELS = 200_000_000
MAX_TOP_K = 1_000_000
MAX_CANDIDATES = 10_000
DEFAULT_TOP_K = 100
# Edge maps keep the image's own size up to here, unless the caller says otherwise.
EDGE_MAP_SIDE = 4096
MIN_TILE, MAX_TILE = 64, 2048
Tile = int | Literal["auto", "auto-large"] | None
# A refiner needs 300 bytes per pixel of a view, and finds little in a larger view than this.
MAX_VIEW_PIXELS = 2**21
EMBEDDING_SIZE = 128
MAX_EXAMPLE_BOXES, MAX_EXAMPLE_EMBEDDINGS = 100, 256
# Of an example option as JSON text or protobuf. The most embeddings take about 800,000.
MAX_EXAMPLE_BYTES = 2**20
EXAMPLE_OPTIONS = "example_boxes", "example_embeddings", "example_labels"

_MIN_NORM = 1e-9
_EDGE_BOX_METHODS = "edge-boxes", "combined"
_SELECTIVE_SEARCH_METHODS = "selective-search", "combined"
_FOREST_OPTIONS = {"multiscale", "sharpen"}
_EDGE_BOX_OPTIONS = {"edges", *_FOREST_OPTIONS, *edgeboxes.LIMITS}
_SELECTIVE_SEARCH_OPTIONS = {"seed", "segment_scale"}
_CLEARABLE_OPTIONS = (
    _EDGE_BOX_OPTIONS | _SELECTIVE_SEARCH_OPTIONS | {"refine_steps", "tile_overlap"}
)


def clear_unused_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """Resolved options by name, with None for each that the others make ineffective."""
    unused: set[str] = set()
    if values.get("method") not in _EDGE_BOX_METHODS:
        unused |= _EDGE_BOX_OPTIONS
    if values.get("edges") != "forest":
        unused |= _FOREST_OPTIONS
    if values.get("method") not in _SELECTIVE_SEARCH_METHODS:
        unused |= _SELECTIVE_SEARCH_OPTIONS
    if not (uses_refiner := values.get("refiner") != NO_REFINER):
        unused.add("refine_steps")
    may_force_tiles = uses_refiner and (values.get("max_side") or MAX_SIDE) ** 2 > MAX_VIEW_PIXELS
    if not (values.get("tile") or may_force_tiles):
        unused.add("tile_overlap")
    return {name: None if name in unused else value for name, value in values.items()}


def _make_edge_box_field(name: str, description: str) -> Any:
    low, high = edgeboxes.LIMITS[name]
    return Field(ge=low, le=high, description=f"Edge Boxes: {description}")


def _convert_to_list(value: Any) -> Any:
    """A query, a form and a flag give a list as JSON text, and Python may give arrays."""
    if isinstance(value, str):
        if len(value) > MAX_EXAMPLE_BYTES:
            raise ValueError(f"the JSON text is over the limit of {MAX_EXAMPLE_BYTES:,} characters")
        try:
            return json.loads(value)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"must be a JSON array: {error}") from None
    return _convert_array(value)


def _convert_array(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _constrain_list(min_length: int, max_length: int) -> Any:
    return Field(min_length=min_length, max_length=max_length, fail_fast=True)


_Number = Annotated[float, Field(ge=-1e9, le=1e9)]
_Box = Annotated[list[_Number], _constrain_list(4, 4), BeforeValidator(_convert_array)]
_Embedding = Annotated[
    list[_Number], _constrain_list(EMBEDDING_SIZE, EMBEDDING_SIZE), BeforeValidator(_convert_array)
]
_Label = Annotated[
    Annotated[StrictInt, Field(ge=-(2**63), lt=2**63)]
    | Annotated[StrictStr, Field(min_length=1, max_length=200)],
    BeforeValidator(_convert_array),
]


class ValidatedModel(BaseModel):
    """A model that refuses unknown fields, and raises ``InvalidInputError`` for invalid values."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, values: object) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InvalidInputError.from_validation_errors(error.errors()) from None


class ImageOptions(ValidatedModel):
    """How an image is brought to the working size."""

    max_side: Annotated[
        int | None,
        Field(
            ge=32,
            le=MAX_SIDE,
            description="Shrink the image to this longer side; by default, the refiner's own.",
        ),
    ] = 512
    exif: Annotated[
        bool, Field(description="Turn the image as its EXIF orientation says, as viewers do.")
    ] = True


class EdgeOptions(ImageOptions):
    """How edges are found."""

    edges: Annotated[Literal["network", "forest"], Field(description="The edge detector.")] = (
        "network"
    )
    multiscale: Annotated[
        bool, Field(description="Forest: average the edges at half, full and double size.")
    ] = False
    sharpen: Annotated[
        int, Field(ge=0, le=2, description="Forest: how many pixels an edge may move to fit.")
    ] = 0


class RefineOptions(ImageOptions):
    """How boxes are tightened."""

    refiner: Annotated[
        str,
        Field(max_length=100, description="`fast`, `accurate`, `none`, or an added model."),
    ] = DEFAULT_REFINER
    refine_steps: Annotated[
        int, Field(ge=0, le=10, description="Steps of gradient ascent on the predicted IoU.")
    ] = 0
    nms_iou: Annotated[
        float | None,
        Field(
            ge=0,
            le=1,
            description="Drop a box that overlaps a better one by more than this. "
            "For proposals, the default is the refiner's own.",
        ),
    ] = None
    features: Annotated[bool, Field(description="Add each box's pooled vector.")] = False
    embeddings: Annotated[
        bool, Field(description="Add each box's unit vector, for comparing objects.")
    ] = False
    tile: Annotated[
        Tile,
        Field(
            description="Also search full-resolution tiles of this side; 0 is off. `auto` uses "
            "tiles where they add objects, and `auto-large` does so only in an image over twice "
            "`max_side`. By default, the refiner's own; `auto-large` for a shipped one's "
            "proposals.",
        ),
    ] = None
    tile_overlap: Annotated[
        float, Field(ge=0, le=0.5, description="The fraction of a tile that its neighbour repeats.")
    ] = 0.2

    @property
    def uses_refiner(self) -> bool:
        return self.refiner != NO_REFINER

    @model_validator(mode="before")
    @classmethod
    def _drop_cleared_options(cls, values: Any) -> Any:
        """A result's ``options`` are valid options, so a cleared one counts as unset."""
        if not isinstance(values, dict) or all(x is not None for x in values.values()):
            return values
        clearable = _CLEARABLE_OPTIONS & cls.model_fields.keys()
        return {name: x for name, x in values.items() if x is not None or name not in clearable}

    @field_validator("tile", mode="wrap")
    @classmethod
    def _check_tile(cls, value: object, validate: ValidatorFunctionWrapHandler) -> Tile:
        range_error = ValueError(f"must be auto, auto-large, or an integer from 0 to {MAX_TILE}")
        try:
            tile: Tile = validate(value)
        except ValidationError:  # It has one error for each member of the union.
            raise range_error from None
        if isinstance(tile, int) and not 0 <= tile <= MAX_TILE:
            raise range_error
        if isinstance(tile, int) and 0 < tile < MIN_TILE:
            raise ValueError(f"must be at least {MIN_TILE}, or 0 for no tiles")
        return tile or None


class Options(RefineOptions, EdgeOptions):
    """How boxes are proposed. An option left at None is filled in where it applies."""

    method: Annotated[
        Literal["edge-boxes", "selective-search", "combined", "dense"],
        Field(description="Where the candidates come from; `dense` takes only the refiner's own."),
    ] = "edge-boxes"
    preset: Annotated[
        str | None,
        Field(
            description="Edge Boxes: `70`, `50` or `90`. "
            "Selective Search: `fast`, `single` or `quality`."
        ),
    ] = None
    top_k: Annotated[
        int | None,
        Field(
            ge=1,
            le=MAX_TOP_K,
            description="The most boxes to return; with `distinct` or examples, by default all.",
        ),
    ] = DEFAULT_TOP_K
    min_score: Annotated[
        float,
        Field(
            ge=0,
            le=1,
            description="Drop boxes that score less. With `distinct` or examples, "
            "the default is the refiner's own.",
        ),
    ] = 0.0
    min_size: Annotated[
        float,
        Field(ge=0, le=1e9, description="Drop boxes with a shorter side, in the image's pixels."),
    ] = 0.0
    max_size: Annotated[
        float | None,
        Field(gt=0, le=1e9, description="Drop boxes with a longer side, in the image's pixels."),
    ] = None
    distinct: Annotated[
        bool, Field(description="One box for each object, without duplicates, parts or groups.")
    ] = False
    max_candidates: Annotated[
        int | None, Field(ge=1, le=MAX_CANDIDATES, description="The most boxes from each proposer.")
    ] = None
    cascade: Annotated[
        bool,
        Field(description="Reject most candidates cheaply; by default, the refiner's own choice."),
    ] = False
    labels: Annotated[bool, Field(description="Add each box's class and its confidence.")] = False
    example_boxes: Annotated[
        Annotated[list[_Box], _constrain_list(1, MAX_EXAMPLE_BOXES)] | None,
        BeforeValidator(_convert_to_list),
        Field(description="Return the objects like these, given as [[x1, y1, x2, y2], ...]."),
    ] = None
    example_embeddings: Annotated[
        Annotated[list[_Embedding], _constrain_list(1, MAX_EXAMPLE_EMBEDDINGS)] | None,
        BeforeValidator(_convert_to_list),
        Field(description="Return the objects like these `embeddings` of other images."),
    ] = None
    example_labels: Annotated[
        Annotated[list[_Label], _constrain_list(1, MAX_EXAMPLE_BOXES + MAX_EXAMPLE_EMBEDDINGS)]
        | None,
        BeforeValidator(_convert_to_list),
        Field(description="A list with the class of each example box, then of each embedding."),
    ] = None
    seed: Annotated[
        int, Field(ge=0, lt=2**32, description="Selective Search: the seed of its ranking.")
    ] = 0
    segment_scale: Annotated[
        float | None,
        Field(
            ge=selectivesearch.MIN_SCALE,
            le=1,
            description="Selective Search: shrink the working size by this factor; "
            "by default, the preset's own.",
        ),
    ] = None
    alpha: Annotated[
        float | None, _make_edge_box_field("alpha", "IoU of neighbouring windows.")
    ] = None
    beta: Annotated[float | None, _make_edge_box_field("beta", "NMS threshold.")] = None
    eta: Annotated[float | None, _make_edge_box_field("eta", "factor on beta after each box.")] = (
        None
    )
    gamma: Annotated[float | None, _make_edge_box_field("gamma", "exponent of affinities.")] = None
    kappa: Annotated[float, _make_edge_box_field("kappa", "exponent of the perimeter.")] = 1.5
    min_magnitude: Annotated[float, _make_edge_box_field("min_magnitude", "weakest edge.")] = 0.1
    min_area: Annotated[
        float, _make_edge_box_field("min_area", "smallest window, at the working size.")
    ] = 1000.0
    max_aspect_ratio: Annotated[
        float | None, _make_edge_box_field("max_aspect_ratio", "most elongated window.")
    ] = None

    @property
    def explicit_values(self) -> dict[str, Any]:
        """The options that the caller set, without those that were filled in."""
        return self.model_dump(exclude_unset=True)

    @property
    def example_count(self) -> int:
        return len(self.example_boxes or ()) + len(self.example_embeddings or ())

    @property
    def uses_edge_boxes(self) -> bool:
        return self.method in _EDGE_BOX_METHODS

    @property
    def uses_selective_search(self) -> bool:
        return self.method in _SELECTIVE_SEARCH_METHODS

    @property
    def preset_names(self) -> list[str]:
        """The presets of ``method``, with the default first."""
        return [
            *(edgeboxes.PRESETS if self.uses_edge_boxes else ()),
            *(selectivesearch.PRESETS if self.uses_selective_search else ()),
        ]

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.preset not in (None, *(names := self.preset_names)):
            expected = f"the presets {', '.join(names)}" if names else "no presets"
            raise ValueError(f"preset: {self.method} has {expected}")
        if self.method == "dense" and not self.uses_refiner:
            raise ValueError("method: dense needs a refiner, and refiner is none")
        for name in ("features", "embeddings", "labels", "cascade", "distinct", *EXAMPLE_OPTIONS):
            if getattr(self, name) and not self.uses_refiner:
                raise ValueError(f"{name}: this needs a refiner, and refiner is none")
        if self.example_labels and len(self.example_labels) != self.example_count:
            raise ValueError(
                f"example_labels: there are {len(self.example_labels)} labels for "
                f"{self.example_count} example_boxes and example_embeddings"
            )
        for index, (x1, y1, x2, y2) in enumerate(self.example_boxes or ()):
            if x1 >= x2 or y1 >= y2:
                raise ValueError(f"example_boxes: box {index} must have x1 < x2 and y1 < y2")
        if any(math.hypot(*vector) < _MIN_NORM for vector in self.example_embeddings or ()):
            raise ValueError("example_embeddings: a vector has length 0, and so no direction")
        return self
