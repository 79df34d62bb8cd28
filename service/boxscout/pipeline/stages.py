"""The order of the stages, for each of the three operations."""

from dataclasses import replace
from functools import partial

import numpy as np

from boxscout.pipeline.auto_tiles import search_coarse_to_fine
from boxscout.pipeline.backbone import detect_edges, run_backbone
from boxscout.pipeline.backbone_cache import BackboneCache
from boxscout.pipeline.box_sources import BoxSources, Columns
from boxscout.pipeline.candidates import ProposalMethods, generate_candidates
from boxscout.pipeline.catalog import Catalog
from boxscout.pipeline.columns import compute_columns
from boxscout.pipeline.decoding import DecodedImage
from boxscout.pipeline.examples import ExampleSearch, embed_examples
from boxscout.pipeline.filtering import filter_boxes, is_list_full
from boxscout.pipeline.input_boxes import clip_input_boxes, suppress_by_label
from boxscout.pipeline.merging import append_extra_boxes, merge_views
from boxscout.pipeline.plan import EdgePlan, ExamplePlan, Plan, RefinePlan, ViewPlan
from boxscout.pipeline.refinement import refine_candidates
from boxscout.pipeline.rejection import reject_candidates
from boxscout.pipeline.request import Request
from boxscout.pipeline.results import Label, Proposals
from boxscout.pipeline.timing import track_request, track_stage
from boxscout_core import thin_edges
from boxscout_core.arrays import Floats
from boxscout_models.refiner.ranked import RankedBoxes


def propose_boxes(request: Request, plan: Plan) -> Proposals:
    """Run every stage on one image."""

    def search_view(index: int, catalog: Catalog, threads: int) -> RankedBoxes:
        pixels, refiner, features, edge_strength = backbones.run_for_search(index, catalog)
        tuning, ranked = refiner.tuning if refiner else None, RankedBoxes.make_empty()
        methods = ProposalMethods(pixels, edge_strength, plan.methods, tuning, threads)
        cell_scores = examples.score_cells(index, features, refiner) if examples else None
        for search in plan.tile_searches if image.is_tiled else plan.searches:
            if search.depth and is_list_full(ranked, image.views[index], plan.filters):
                break
            candidates, dense = generate_candidates(methods, features, tuning, search, cell_scores)
            if search.cascade and refiner and dense:
                candidates = reject_candidates(candidates, dense, refiner)
            new = refine_candidates(candidates, dense, refiner, search.refinement)
            ranked = append_extra_boxes(ranked, new, plan.duplicate_iou) if search.depth else new
        return examples.rescore_boxes(ranked, index, features, refiner) if examples else ranked

    with track_request(request.is_cancelled) as timings:
        image = DecodedImage(request.source, request.channels, request.limits, plan.views)
        backbones = BackboneCache(request, image, plan)
        examples = _embed_examples(plan.examples, image, backbones) if plan.examples else None
        search_views = partial(request.map_views, search_view, is_tiled=image.is_tiled)
        min_tile_score = plan.min_tile_score if image.has_auto_tiles else None
        view_boxes = search_coarse_to_fine(image.views, search_views, min_tile_score)
        merged, sources = merge_views(image.views, view_boxes, plan.duplicate_iou)
        if examples:
            merged, sources = examples.select_matches(merged, sources)
        kept = filter_boxes(merged.boxes, merged.scores, image.size, plan.filters)
        columns: Columns = merged.take(kept)._asdict() | {"class_names": plan.class_names}
        if any(plan.columns):
            add_columns = partial(compute_columns, plan=plan.columns)
            columns |= backbones.map_boxes(add_columns, sources.take(kept))
        if examples:
            columns |= examples.assign_labels(sources.take(kept))
    return Proposals(*image.size, **columns, options=dict(plan.used_options), timings=timings)


def refine_boxes(
    request: Request,
    plan: RefinePlan,
    boxes: Floats,
    scores: Floats | None,
    labels: list[Label] | None,
) -> Proposals:
    """Tighten the caller's (n, 4) boxes, each in the finest view that contains it."""

    def refine_in_view(view_boxes: Floats, index: int, catalog: Catalog) -> Columns:
        view = image.views[index]
        refiner = catalog.get_refiner(plan.refiner, plan.columns.embeddings)
        features, _ = run_backbone(image.extract_pixels(view), catalog, refiner)
        assert features
        with track_stage("refiner"):
            refined = refiner.refine_boxes(features, view_boxes, plan.refine_steps)
        columns = compute_columns(refined.boxes, features, refiner, plan.columns)
        return columns | refined._replace(boxes=view.map_to_image(refined.boxes))._asdict()

    with track_request(request.is_cancelled) as timings:
        image = DecodedImage(request.source, request.channels, request.limits, plan.views)
        sources = BoxSources.from_image(image.views, clip_input_boxes(boxes, *image.size))
        columns = request.map_boxes(refine_in_view, sources, image.is_tiled)
    kept, scores = np.arange(len(boxes)), columns["scores"] if scores is None else scores
    result = Proposals(*image.size, **columns, indexes=kept, labels=labels, timings=timings)
    if (nms_iou := plan.nms_iou) is not None:
        kept, scores = suppress_by_label(result.boxes, scores, columns["ious"], labels, nms_iou)
    return replace(result[kept], scores=scores, options=plan.used_options)


def compute_edge_maps(
    request: Request, plan: EdgePlan, max_side: int | None, exif: bool
) -> tuple[Floats, Floats]:
    """The thinned edge magnitude and its orientation, each of shape (height, width)."""
    with track_request(request.is_cancelled):
        view_plan = ViewPlan(max_side, tile=None, tile_overlap=0, uses_refiner=False, exif=exif)
        image = DecodedImage(request.source, request.channels, request.limits, view_plan)
        return thin_edges(detect_edges(image.extract_pixels(image.views[0]), request.catalog, plan))


def _embed_examples(
    plan: ExamplePlan, image: DecodedImage, backbones: BackboneCache
) -> ExampleSearch:
    """Embed each example box in the finest view that contains it."""
    boxes = clip_input_boxes(plan.boxes, *image.size, "example_boxes")
    sources = BoxSources.from_image(image.views, boxes)
    columns = backbones.map_boxes(embed_examples, sources, is_before_search=True)
    return ExampleSearch(plan._replace(boxes=boxes), image.views, sources, columns)
