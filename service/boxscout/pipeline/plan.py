"""Stage 1: resolve every default once, and give each later stage its own parameters."""

from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from boxscout.errors import InvalidInputError
from boxscout.pipeline.catalog import Catalog
from boxscout.pipeline.options import (
    DEFAULT_TOP_K,
    EMBEDDING_SIZE,
    MAX_CANDIDATES,
    Options,
    RefineOptions,
    Tile,
    clear_unused_options,
)
from boxscout_core import Strategies, edgeboxes, selectivesearch
from boxscout_core.arrays import MAX_SIDE, Floats
from boxscout_models.store.tuning import Tuning

DEFAULT_EDGE_BOX_COUNT = 1000
# Chosen on VOC2007 trainval for each detector's maps. The paper has 1, 2 and 3.
_EDGE_BOX_DEFAULTS = {
    "forest": {"eta": 0.9998, "gamma": 4.0, "max_aspect_ratio": 4.5},
    "network": {"eta": 0.9999, "gamma": 5.0, "max_aspect_ratio": 4.5},
}
# The IoU of duplicates for Selective Search, which has no NMS threshold of its own.
_DEFAULT_DUPLICATE_IOU = 0.9
# With `auto-large`, an image gets automatic tiles if it is over this many times `max_side`.
_MAX_UNTILED_RATIO = 2


class ViewPlan(NamedTuple):
    """The orientation, working size and tiles. The first fields are the options of those names."""

    max_side: int | None
    tile: Tile
    tile_overlap: float
    uses_refiner: bool
    exif: bool
    max_auto_tiles: int | None = None
    max_untiled_side: int = 0  # An image with no longer side gets no automatic tiles.


class EdgePlan(NamedTuple):
    """The edge detector, ``network`` or ``forest``, and the forest's parameters."""

    detector: str
    sharpen: int
    multiscale: bool


class MethodPlan(NamedTuple):
    """The parameters of the proposal methods; None for a method that does not run."""

    edge_boxes: dict[str, float] | None
    selective_search: Strategies | None
    seed: int


class RefinementPlan(NamedTuple):
    """How a search's candidates are suppressed and tightened."""

    nms_iou: float | None
    step_count: int = 0  # of gradient ascent
    max_count: int | None = None  # of the boxes that can be returned


class Search(NamedTuple):
    """One round of generating, rejecting and refining a view's candidates."""

    refinement: RefinementPlan
    depth: int = 0  # index into Tuning.proposed and Tuning.cells
    proposal_count: int | None = None  # per method; None for the tuning's or the method's own
    dense_count: int | None = None  # None for the tuning's, which grows in a crowd
    cascade: bool = False


class FilterPlan(NamedTuple):
    """Which boxes are returned. The fields are the options of the same names."""

    min_size: float
    max_size: float | None
    distinct: bool
    min_score: float
    top_k: int | None


class ExamplePlan(NamedTuple):
    """(n, 4) boxes in the image's pixels, (m, 128) unit embeddings, and n + m labels or none."""

    boxes: Floats
    embeddings: Floats
    labels: list[int | str] | None
    nms_iou: float


class ColumnPlan(NamedTuple):
    """The optional columns that the refiner computes."""

    features: bool
    embeddings: bool
    labels: bool = False


@dataclass(frozen=True)
class Plan:
    """Every resolved value of a ``propose`` request."""

    options: Options  # for the caller, not for the stages
    used_options: dict[str, Any]  # what the result reports
    views: ViewPlan
    min_tile_score: float | None  # of an object that makes `tile="auto"` search finer tiles
    refiner: str | None
    edges: EdgePlan | None
    methods: MethodPlan
    searches: tuple[Search, ...]
    tile_searches: tuple[Search, ...]
    duplicate_iou: float  # between the boxes of different searches or views
    filters: FilterPlan
    examples: ExamplePlan | None
    columns: ColumnPlan
    class_names: tuple[str, ...]  # empty without labels


class RefinePlan(NamedTuple):
    """Every resolved value of a ``refine`` request."""

    used_options: dict[str, Any]
    views: ViewPlan
    refiner: str
    nms_iou: float | None
    refine_steps: int
    columns: ColumnPlan


def resolve_options[T: RefineOptions](options: T, catalog: Catalog) -> T:
    """A copy with every default filled in: the refiner's, then the proposal methods'."""
    defaults: dict[str, Any] = {}
    if "refiner" not in options.model_fields_set:
        options = options.model_copy(update={"refiner": catalog.default_refiner})
    if options.uses_refiner:
        tuning = catalog.get_tuning(options.refiner)
        defaults |= {"max_side": tuning.max_side, "tile": tuning.tile}
        catalog.check_refiner(options.refiner, embeddings=options.embeddings)
        if isinstance(options, Options):
            needs_classifier = options.labels and not options.example_labels
            has_examples = options.example_count > 0
            catalog.check_refiner(options.refiner, needs_classifier, options.cascade, has_examples)
            defaults |= {"cascade": tuning.cascade, "nms_iou": tuning.nms_iou}
            # An added refiner's training chose its `tile`, and it must keep its results.
            if options.refiner not in catalog.added_refiners:
                defaults["tile"] = tuning.tile or "auto-large"
            if options.distinct:
                defaults |= {"min_score": tuning.distinct_score, "top_k": None}
            if has_examples:
                # The cascade was trained to pass objects of any class, not those like the examples.
                defaults |= {"min_score": tuning.example_score, "top_k": None, "cascade": False}
                if not options.example_boxes:
                    defaults["min_score"] = tuning.example_embedding_score
    values = {name: x for name, x in defaults.items() if name not in options.model_fields_set}
    if isinstance(options, Options):
        defaults = _get_method_defaults(options) | {"nms_iou": defaults.get("nms_iou")}
        values |= {name: x for name, x in defaults.items() if getattr(options, name) is None}
        if options.example_labels:
            values["labels"] = True
    return options.model_copy(update=values)


def make_plan(options: Options, catalog: Catalog, strategies: Strategies | None = None) -> Plan:
    """``strategies`` replace the preset of Selective Search."""
    if strategies and not options.uses_selective_search:
        raise InvalidInputError("strategies need method selective-search or combined")
    if strategies and options.segment_scale is None:
        options = Options.parse(options.explicit_values | {"segment_scale": strategies.scale})
    options = resolve_options(options, catalog)
    used_options = clear_unused_options(options.model_dump())
    if strategies:
        used_options["strategies"] = asdict(strategies)
        if options.preset in selectivesearch.PRESETS:
            used_options["preset"] = None

    edges = edge_boxes = None
    if options.uses_edge_boxes:
        edges = EdgePlan(options.edges, options.sharpen, options.multiscale)
        edge_boxes = options.model_dump(include=set(edgeboxes.LIMITS))
    if options.uses_selective_search and options.segment_scale:
        strategies = replace(strategies or _get_strategies(options), scale=options.segment_scale)
    tuning = catalog.get_tuning(options.refiner) if options.uses_refiner else None
    examples = _plan_examples(options, tuning) if tuning and options.example_count else None
    columns = ColumnPlan(options.features, options.embeddings)
    filters = FilterPlan(**options.model_dump(include=set(FilterPlan._fields)))
    class_names = [x for x in dict.fromkeys(options.example_labels or ()) if isinstance(x, str)]
    if options.labels and not options.example_labels:
        columns = columns._replace(labels=True)
        class_names = list(catalog.stored[options.refiner].manifest.classes)
    may_drop_boxes = examples or options.distinct or options.min_size or options.max_size
    thresholds = (options.nms_iou, options.beta, _DEFAULT_DUPLICATE_IOU)
    return Plan(
        options=options,
        used_options=used_options,
        views=make_view_plan(options),
        # Similarity scores do not tell where a finer scale has more objects.
        min_tile_score=tuning.distinct_score if tuning and not examples else None,
        refiner=options.refiner if options.uses_refiner else None,
        edges=edges,
        methods=MethodPlan(edge_boxes, strategies, options.seed),
        searches=_plan_searches(options, None if may_drop_boxes else options.top_k),
        tile_searches=_plan_searches(options, None)[:1],
        duplicate_iou=next(iou for iou in thresholds if iou is not None),
        # A search with examples already gives one box for each object.
        filters=filters._replace(distinct=False) if examples else filters,
        examples=examples,
        columns=columns,
        class_names=tuple(class_names),
    )


def make_refine_plan(options: RefineOptions, catalog: Catalog) -> RefinePlan:
    options = resolve_options(options, catalog)
    catalog.check_refiner(options.refiner)
    values = options.model_dump(include=set(RefinePlan._fields))
    values["columns"] = ColumnPlan(options.features, options.embeddings)
    return RefinePlan(clear_unused_options(options.model_dump()), make_view_plan(options), **values)


def make_view_plan(options: RefineOptions) -> ViewPlan:
    plan = ViewPlan(
        options.max_side, options.tile, options.tile_overlap, options.uses_refiner, options.exif
    )
    if options.tile != "auto-large":
        return plan
    max_untiled_side = _MAX_UNTILED_RATIO * (options.max_side or MAX_SIDE)
    return plan._replace(tile="auto", max_untiled_side=max_untiled_side)


def _plan_examples(options: Options, tuning: Tuning) -> ExamplePlan:
    boxes = np.array(options.example_boxes or (), np.float32).reshape(-1, 4)
    vectors = np.array(options.example_embeddings or (), np.float32).reshape(-1, EMBEDDING_SIZE)
    embeddings = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return ExamplePlan(boxes, embeddings, options.example_labels, tuning.example_nms_iou)


def _plan_searches(options: Options, max_count: int | None) -> tuple[Search, ...]:
    """The first search never depends on ``top_k``, so a smaller ``top_k`` gives a prefix."""
    count = options.max_candidates
    refinement = RefinementPlan(options.nms_iou, options.refine_steps)
    dense_count = count if options.method == "dense" else None
    first = Search(refinement._replace(max_count=max_count), 0, count, dense_count, options.cascade)
    is_distinct = options.distinct or options.example_count
    if count or is_distinct or (options.uses_selective_search and not options.uses_refiner):
        return (first,)
    first_top_k = DEFAULT_TOP_K if options.uses_refiner else DEFAULT_EDGE_BOX_COUNT
    has_size_filter = options.min_size or options.max_size
    if options.top_k is not None and options.top_k <= first_top_k and not has_size_filter:
        return (first,)
    return first, Search(refinement, 1, None if options.uses_refiner else MAX_CANDIDATES)


def _get_method_defaults(options: Options) -> dict[str, Any]:
    defaults: dict[str, Any] = {"preset": next(iter(options.preset_names), None)}
    if options.uses_edge_boxes:
        alpha, beta = edgeboxes.PRESETS.get(options.preset or "", edgeboxes.PRESETS["70"])
        defaults |= {"alpha": alpha, "beta": beta, **_EDGE_BOX_DEFAULTS[options.edges]}
    if options.uses_selective_search:
        defaults["segment_scale"] = _get_strategies(options).scale
    return defaults


def _get_strategies(options: Options) -> Strategies:
    """With method ``combined``, ``preset`` may name a preset of Edge Boxes."""
    return selectivesearch.PRESETS.get(options.preset or "", selectivesearch.PRESETS["fast"])
