"""One call's image and resources, and how its views are spread over threads."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from boxscout.pipeline.box_sources import BoxSources, Columns, gather_columns
from boxscout.pipeline.catalog import Catalog
from boxscout.pipeline.images import Channels, ImageSource, Limits
from boxscout.pipeline.parallel import map_in_order
from boxscout.pipeline.timing import CancellationCheck
from boxscout_core.arrays import Floats

# Tiles that wait for a GPU at the same time run as one batch.
_CUDA_TILE_WORKERS = 16


class Request(NamedTuple):
    """One call's image, and the resources that it may use."""

    source: ImageSource
    channels: Channels
    limits: Limits
    catalog: Catalog
    worker_catalog: Catalog  # with single-threaded sessions, for tiles
    threads: int
    is_cancelled: CancellationCheck | None

    def map_views[T](
        self, function: Callable[[int, Catalog, int], T], indexes: Collection[int], is_tiled: bool
    ) -> list[T]:
        """Call ``function(index, catalog, threads)`` for each view; tiles get one thread each."""
        if not is_tiled:
            return [function(0, self.catalog, self.threads)]
        workers = _CUDA_TILE_WORKERS if self.catalog.runtime.device == "cuda" else self.threads
        return list(map_in_order(lambda x: function(x, self.worker_catalog, 1), indexes, workers))

    def map_boxes(
        self,
        function: Callable[[Floats, int, Catalog], Columns],
        sources: BoxSources,
        is_tiled: bool,
    ) -> Columns:
        """Call ``function(boxes, index, catalog)`` for each view that has any of ``sources``."""
        groups = sources.group_by_view()
        parts = self.map_views(
            lambda x, catalog, _: function(sources.boxes[groups[x]], x, catalog), groups, is_tiled
        )
        return gather_columns(parts, groups)
