"""Cost limits: reject requests that would occupy a shared thread or its memory for too long."""

from dataclasses import dataclass, replace

import numpy as np

from boxscout.errors import InvalidInputError, TooLargeError
from boxscout.pipeline.catalog import Catalog
from boxscout.pipeline.options import (
    EDGE_MAP_SIDE,
    MAX_TOP_K,
    EdgeOptions,
    ImageOptions,
    Options,
    RefineOptions,
)
from boxscout.pipeline.plan import Plan, make_view_plan
from boxscout.pipeline.results import Proposals
from boxscout.pipeline.views import plan_auto_tiles, plan_views
from boxscout_core.arrays import MAX_SIDE
from boxscout_core.edgeboxes import PRESETS

# The tile side that counts as one tile against `max_tiles`.
_REFERENCE_TILE_SIDE = 512
_MAX_ALPHA = PRESETS["90"][0]
# Approximate factor by which each slow option multiplies the time of a pass.
_SLOW_FACTOR = 3
# Encoding a number as JSON takes about 60 bytes of memory.
_MAX_RESULT_VALUES = 4_000_000
_MAX_TILED_TOP_K_WITH_FEATURES = 10_000


@dataclass(frozen=True)
class CostLimits:
    """The limits of one server. All ``options`` must have their defaults resolved."""

    max_side_limit: int
    max_tiles: int
    catalog: Catalog

    def get_side_limit(self, options: ImageOptions) -> int:
        """The largest ``max_side`` or ``tile``, in pixels, without slow options."""
        if isinstance(options, RefineOptions):
            if options.uses_refiner:  # A refiner's own default sizes are always allowed.
                tuning = self.catalog.get_tuning(options.refiner)
                return max(self.max_side_limit, tuning.max_side, tuning.tile or 0)
        elif isinstance(options, EdgeOptions) and options.edges == "network":
            return max(self.max_side_limit, EDGE_MAP_SIDE)  # It runs on tiles, in bounded memory.
        return self.max_side_limit

    def check_side(self, name: str, side: int | None, options: ImageOptions) -> None:
        """Above half of the limit a slow option costs over a second, so only one is allowed."""
        side, limit = side or MAX_SIDE, self.get_side_limit(options)
        if side > limit:
            raise InvalidInputError(f"{name}: this server allows at most {limit}")
        slow_options = _list_slow_options(options)
        if causes := slow_options if len(slow_options) > 1 else _list_dense_window_options(options):
            refiner = options.refiner if isinstance(options, RefineOptions) else None
            if refiner not in self.catalog.refiners:
                refiner = self.catalog.default_refiner
            limit = max(self.catalog.get_tuning(refiner).max_side, limit // 2)
            if side > limit:
                raise InvalidInputError(
                    f"{name}: this server allows at most {limit} with {' and '.join(causes)}"
                )

    def limit_auto_tiles(self, plan: Plan) -> Plan:
        """Make ``tile="auto"`` use no more tiles than ``check_tiles`` accepts, rather than fail."""
        options, tile_count = plan.options, self._get_tile_limit(plan.options, _REFERENCE_TILE_SIDE)
        if _list_dense_window_options(options) or _has_too_many_vectors(options):
            tile_count = 0
        return replace(plan, views=plan.views._replace(max_auto_tiles=tile_count))

    def check_tiles(self, size: tuple[int, int], options: RefineOptions) -> None:
        """Weight each tile by its area and its slow options. ``size`` is (width, height)."""
        whole, *tiles = plan_views(size, plan := make_view_plan(options), self.max_tiles)
        if not isinstance(options, Options):  # `refine` has no plan for `limit_auto_tiles`.
            tiles = tiles or plan_auto_tiles(whole, plan, self.max_tiles)
        if not (tile_count := len(tiles)):
            return
        if causes := _list_dense_window_options(options):
            raise InvalidInputError(f"tile: this server allows no tiles with {causes[0]}")
        slow_options = _list_slow_options(options)
        side = options.tile if isinstance(options.tile, int) else _REFERENCE_TILE_SIDE
        if tile_count > (max_tile_count := self._get_tile_limit(options, side)):
            raise TooLargeError(
                f"the image of {size[0]} x {size[1]} makes {tile_count} tiles, over the limit of "
                f"{max_tile_count} with {' and '.join([f'tile={side}', *slow_options])}"
            )
        if _has_too_many_vectors(options):
            raise InvalidInputError(
                f"top_k: this server allows at most {_MAX_TILED_TOP_K_WITH_FEATURES:,} "
                f"with {'features' if options.features else 'embeddings'} and tiles"
            )

    def _get_tile_limit(self, options: RefineOptions, side: int) -> int:
        area_weight = max(1, (side / _REFERENCE_TILE_SIDE) ** 2)
        return int(self.max_tiles / area_weight / _SLOW_FACTOR ** len(_list_slow_options(options)))


def check_result_size(result: Proposals) -> None:
    """Reject a result before it is encoded, if that would take too much memory."""
    columns = result.get_columns().values()
    count = sum(column.size for column in columns if isinstance(column, np.ndarray))
    if count > _MAX_RESULT_VALUES:
        raise TooLargeError(
            f"the result has {len(result):,} boxes with {count:,} numbers, over this server's "
            f"limit of {_MAX_RESULT_VALUES:,} numbers; lower top_k or raise min_score"
        )


def _has_too_many_vectors(options: RefineOptions) -> bool:
    """Whether tiles could return more vectors than the server allows."""
    return (
        isinstance(options, Options)
        and (options.features or options.embeddings)
        and not (options.distinct or options.example_count)
        and (options.top_k or MAX_TOP_K) > _MAX_TILED_TOP_K_WITH_FEATURES
    )


def _list_slow_options(options: ImageOptions) -> list[str]:
    detects_edges = not isinstance(options, Options) or options.uses_edge_boxes
    values: dict[str, object] = {}
    if isinstance(options, EdgeOptions) and detects_edges and options.edges == "forest":
        values |= {"multiscale": options.multiscale, "sharpen": options.sharpen}
    if isinstance(options, Options):
        values["preset quality"] = options.preset == "quality"
    if isinstance(options, RefineOptions) and options.uses_refiner:
        values["refine_steps"] = options.refine_steps
    return [name for name, value in values.items() if value]


def _list_dense_window_options(options: ImageOptions) -> list[str]:
    is_dense = (
        isinstance(options, Options)
        and options.uses_edge_boxes
        and (options.alpha or 0) > _MAX_ALPHA
    )
    return [f"alpha above {_MAX_ALPHA}"] if is_dense else []
