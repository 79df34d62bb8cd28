"""The options as keyword arguments, for editors and ``help``. A test holds them to options.py."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict, TypeVar

from numpy.typing import ArrayLike

from boxscout.pipeline.options import EXAMPLE_OPTIONS, ValidatedModel

_Function = TypeVar("_Function", bound=Callable[..., Any])


class ImageKeywords(TypedDict, total=False):
    max_side: int | None
    exif: bool


class EdgeKeywords(ImageKeywords, total=False):
    edges: Literal["network", "forest"]
    multiscale: bool
    sharpen: int


class RefineKeywords(ImageKeywords, total=False):
    refiner: str
    refine_steps: int
    nms_iou: float | None
    features: bool
    embeddings: bool
    tile: int | Literal["auto", "auto-large"] | None
    tile_overlap: float


class ProposeKeywords(RefineKeywords, EdgeKeywords, total=False):
    method: Literal["edge-boxes", "selective-search", "combined", "dense"]
    preset: str | None
    top_k: int | None
    min_score: float
    min_size: float
    max_size: float | None
    distinct: bool
    max_candidates: int | None
    cascade: bool
    labels: bool
    example_boxes: ArrayLike | None
    example_embeddings: ArrayLike | None
    example_labels: Sequence[int | str] | None
    seed: int
    segment_scale: float | None
    alpha: float | None
    beta: float | None
    eta: float | None
    gamma: float | None
    kappa: float
    min_magnitude: float
    min_area: float
    max_aspect_ratio: float | None


def document_options(
    model: type[ValidatedModel], **defaults: object
) -> Callable[[_Function], _Function]:
    """Spell out a function's ``**options`` in its signature and its docstring."""

    def add_option_parameters(function: _Function) -> _Function:
        signature = inspect.signature(function)
        *parameters, _ = signature.parameters.values()
        lines = [inspect.getdoc(function) or "", "", "Other Parameters", "----------------"]
        for name, field in model.model_fields.items():
            default, kind = defaults.get(name, field.default), inspect.Parameter.KEYWORD_ONLY
            # The constraints on a list would fill several lines of the signature.
            annotation = list | None if name in EXAMPLE_OPTIONS else field.annotation
            parameters.append(inspect.Parameter(name, kind, default=default, annotation=annotation))
            lines += name, f"    {field.description}"
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__doc__ = "\n".join(lines)
        return function

    return add_option_parameters
