"""Runs a stored refiner through the pipeline's stages, on pixels at the working size."""

from functools import cache
from typing import Literal, NamedTuple

import torch

from boxscout.pipeline.backbone import run_backbone
from boxscout.pipeline.candidates import ProposalMethods, generate_candidates
from boxscout.pipeline.catalog import Catalog
from boxscout.pipeline.options import Options
from boxscout.pipeline.plan import RefinementPlan, Search, make_plan
from boxscout.pipeline.refinement import refine_candidates
from boxscout_core.arrays import Pixels
from boxscout_models.refiner.dense import DenseCandidates
from boxscout_models.refiner.ranked import RankedBoxes
from boxscout_models.refiner.refiner import Refiner
from boxscout_models.runtime.sessions import Features, Runtime
from boxscout_models.store import StoredModel
from boxscout_models.store.tuning import Tuning


class PreparedView(NamedTuple):
    """One view after the stages that no searched tuning value changes."""

    refiner: Refiner
    features: Features
    methods: ProposalMethods

    def with_tuning(self, tuning: Tuning) -> PreparedView:
        size = self.features.width, self.features.height
        return self._replace(refiner=self.refiner.with_tuning(tuning).adapt_to_view(size))

    def generate_candidates(
        self, dense_count: int | None = None
    ) -> tuple[RankedBoxes, DenseCandidates]:
        search = Search(RefinementPlan(None), dense_count=dense_count)
        candidates, dense = generate_candidates(
            self.methods, self.features, self.refiner.tuning, search
        )
        assert dense
        return candidates, dense

    def rank_boxes(self, dense_count: int | None = None) -> RankedBoxes:
        plan = RefinementPlan(self.refiner.tuning.nms_iou)
        return refine_candidates(*self.generate_candidates(dense_count), self.refiner, plan)


class RefinerRunner:
    def __init__(self, model: StoredModel) -> None:
        self._catalog = Catalog(Runtime("cpu", torch.get_num_threads()))
        self.refiner = Refiner(model, self._catalog.runtime)

    def prepare_view(
        self, pixels: Pixels, method: Literal["edge-boxes", "dense"] = "edge-boxes"
    ) -> PreparedView:
        plan, tuning = make_plan(Options(method=method), self._catalog), self.refiner.tuning
        features, edge_strength = run_backbone(pixels, self._catalog, self.refiner, plan.edges)
        assert features
        methods = ProposalMethods(pixels, edge_strength, plan.methods, tuning)
        methods.generate_proposals = cache(methods.generate_proposals)  # type: ignore[method-assign]
        return PreparedView(self.refiner, features, methods).with_tuning(tuning)
