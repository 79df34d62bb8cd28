"""Keeps a view's feature maps between the stages that read them."""

from collections.abc import Callable
from typing import NamedTuple

from boxscout.pipeline.backbone import run_backbone
from boxscout.pipeline.box_sources import BoxSources, Columns
from boxscout.pipeline.catalog import Catalog
from boxscout.pipeline.decoding import DecodedImage
from boxscout.pipeline.plan import EdgePlan, Plan
from boxscout.pipeline.request import Request
from boxscout_core.arrays import Floats, Pixels
from boxscout_models.refiner.refiner import Refiner
from boxscout_models.runtime.sessions import Features

# A view's feature maps take 5 to 11 MB. Later views run the backbone again for their columns.
_MAX_CACHED_VIEWS = 24


class BackboneOutput(NamedTuple):
    """What the later stages read of one view."""

    pixels: Pixels
    refiner: Refiner | None  # with the view's tuning
    features: Features | None
    edge_strength: Floats | None


class BackboneCache:
    """Runs the backbone on an image's views, and keeps the outputs that a later stage needs."""

    def __init__(self, request: Request, image: DecodedImage, plan: Plan) -> None:
        self._request, self._image, self._plan = request, image, plan
        self._outputs: dict[int, BackboneOutput] = {}

    def run_for_search(self, index: int, catalog: Catalog) -> BackboneOutput:
        return self._get_output(index, catalog, self._plan.edges, any(self._plan.columns))

    def map_boxes(
        self,
        function: Callable[[Floats, Features, Refiner], Columns],
        sources: BoxSources,
        is_before_search: bool = False,
    ) -> Columns:
        """The columns that ``function`` computes for each box, from its view's feature maps."""
        edges = self._plan.edges if is_before_search else None

        def compute_in_view(boxes: Floats, index: int, catalog: Catalog) -> Columns:
            _, refiner, features, _ = self._get_output(index, catalog, edges, is_before_search)
            assert features
            assert refiner
            return function(boxes, features, refiner)

        return self._request.map_boxes(compute_in_view, sources, self._image.is_tiled)

    def _get_output(
        self, index: int, catalog: Catalog, edges: EdgePlan | None, is_needed_later: bool
    ) -> BackboneOutput:
        image, plan, view = self._image, self._plan, self._image.views[index]
        if not (output := self._outputs.pop(index, None)):
            pixels, refiner = image.extract_pixels(view), None
            if plan.refiner:
                with_embeddings = plan.columns.embeddings or plan.examples is not None
                refiner = catalog.get_refiner(plan.refiner, with_embeddings)
                if plan.examples:
                    refiner = refiner.with_tuning(refiner.tuning.adapt_to_examples())
                refiner = refiner.adapt_to_view(view.size, image.is_tiled)
            output = BackboneOutput(pixels, refiner, *run_backbone(pixels, catalog, refiner, edges))
        if is_needed_later and output.features and self._can_cache(index, output.features):
            self._outputs[index] = output
        return output

    def _can_cache(self, index: int, features: Features) -> bool:
        """The other tiles of a batch wait for a tile until its features are freed."""
        return not self._image.is_tiled or (index < _MAX_CACHED_VIEWS and not features.barrier)
