"""All that decides a refiner's boxes, beside its weights. It is stored in ``model.json``."""

from math import ceil, sqrt
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field

_Share = Annotated[float, Field(ge=0, le=1)]
_Count = Annotated[int, Field(ge=1, le=10_000)]
_Side = Annotated[int, Field(ge=32, le=16_384)]
_Positive = Annotated[float, Field(gt=0)]


class _Stored(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


class Stage(_Stored):
    """One classifier of the cascade."""

    stride: int
    """The stride of the feature map that it pools from, in pixels."""
    passing_share: _Share
    """The fraction of the candidates that pass. Training sets the threshold by it."""
    nms_iou: _Share
    """The IoU threshold of NMS among the candidates, by margin."""
    min_kept: _Count
    """The number of candidates that pass whatever their margins."""

    @property
    def file(self) -> str:
        return f"cascade{self.stride}.onnx"


class Tuning(_Stored):
    """How a refiner searches and ranks. ``boxscout train tune`` chooses the values.

    A default is the value that changes nothing, so a model that lacks it keeps its boxes and hash.
    """

    max_side: _Side
    """The default of the option `max_side`, in pixels."""
    tile: _Side | None
    """The default of the option `tile`, in pixels."""
    nms_iou: _Share
    """The default of the option `nms_iou`."""
    cascade: bool
    """The default of the option `cascade`."""
    distinct_score: _Share
    """The default `min_score` with `distinct`."""

    proposed: tuple[_Count, _Count]
    """The candidates from each proposal method, in the normal and the deep search."""
    cells: tuple[_Count, _Count]
    """The dense head's candidates by objectness, in the normal and the deep search."""
    quality_cells: Annotated[int, Field(ge=0, le=10_000)]
    """The dense head's further candidates by predicted IoU."""
    cell_nms_iou: _Share
    """The IoU threshold of NMS among the dense head's boxes."""
    crowd_objectness: _Share
    """Every cell with a higher objectness is a candidate, beyond `cells`."""
    stages: tuple[Stage, ...]
    """The classifiers of the cascade, in order."""
    usual_pixels: Annotated[int, Field(ge=1)] = 1
    """A view with fewer pixels gets proportionally fewer candidates."""
    edge_step: Annotated[int, Field(ge=1, le=4)] = 1
    """The step, in pixels, of the edge map that Edge Boxes searches."""

    survivors: tuple[_Count, _Count]
    """The minimum and maximum number of candidates that get a second pass."""
    surviving_share: _Share
    """The fraction of the candidates that get a second pass of the heads."""
    survivor_nms_iou: _Share
    """The IoU threshold of NMS before the second pass."""
    second_regression: _Share
    """The fraction of the second regression applied at an objectness of 1."""
    always_judged: Annotated[int, Field(ge=0, le=10_000)] = 0
    """This many top survivors get the second pass however little they moved."""
    settled_shift: _Share = 0
    """Another survivor skips it if its sides moved less, relative to its size."""

    any_object_share: _Share
    """The weight of any-object objectness; the rest is for labelled objects."""
    tile_any_object_share: _Share | None = None
    """If set, replaces `any_object_share` in a search with tiles."""
    agreement_power: _Positive
    """The exponent on a box's IoU with the dense box that supports it."""
    prior_share: _Share
    """The weight in the score of the term from the prior and the predicted IoU."""
    rank_decay: tuple[_Positive, float]
    """The prior of a proposal of rank r is `(1 + r / first) ** second`."""
    cell_prior: _Share
    """The prior of a candidate from the dense head."""
    softness: Annotated[float, Field(ge=0)]
    """How strongly soft NMS lowers the score of an overlapping box."""
    min_contrast: Annotated[float, Field(ge=0, le=255)]
    """In grey levels. An image with less contrast gets lower scores."""

    refine_gains: tuple[float, float]
    """The gains in predicted IoU at which `refine` moves a box at all, and fully."""
    ascent_step: _Positive
    """The step size of the gradient ascent of `refine_steps`."""
    ascent_min_gain: _Positive
    """The ascent stops when a step gains less predicted IoU."""

    similarity_scale: Annotated[float, Field(gt=0, le=30)] = 12
    """The slope of the similarity's logit in the cosine of two embeddings."""
    similarity_offset: _Share = 0.5
    """The cosine at which boxes of equal area have a similarity of one half."""
    similarity_size_weight: Annotated[float, Field(ge=0, le=4)] = 0.5
    """What the similarity's logit loses per unit of absolute log area ratio."""
    similarity_weight: _Share = 0.5
    """The exponent on the similarity in a score; the rest is for the refiner's own score."""
    example_any_object_share: _Share | None = None
    """If set, replaces `any_object_share` in a search with examples."""
    example_cells: _Count = 300
    """The dense head's boxes that are compared with the examples to choose the candidates."""
    example_nms_iou: _Share = 0.4
    """The IoU threshold of the NMS that leaves one box for each object like the examples."""
    example_score: _Share = 0.5
    """The default `min_score` with `example_boxes`."""
    example_embedding_score: _Share = 0.5
    """The default `min_score` with only `example_embeddings`."""

    def adapt_to_examples(self) -> Self:
        """The tuning for a search with examples."""
        if (share := self.example_any_object_share) is None:
            return self
        return self.model_copy(update={"any_object_share": share, "tile_any_object_share": None})

    def adapt_to_view(self, pixels: int, is_tile: bool) -> Self:
        """The tuning for one pass over so many pixels."""
        changes: dict[str, object] = {}
        # A tile is not framed around a subject, as the photographs that people labelled are.
        if is_tile and self.tile_any_object_share is not None:
            changes["any_object_share"] = self.tile_any_object_share
        if (share := pixels / self.usual_pixels) < 1:
            enough_cells = min(self.cells[0], self.survivors[0])
            changes |= {
                "proposed": (ceil(share * self.proposed[0]), self.proposed[1]),
                "cells": (max(enough_cells, ceil(share * self.cells[0])), self.cells[1]),
                "surviving_share": min(1, self.surviving_share / share),
                "always_judged": ceil(share * self.always_judged),
                "settled_shift": min(1, self.settled_shift / sqrt(share)),
            }
        return self.model_copy(update=changes) if changes else self
