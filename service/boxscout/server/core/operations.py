"""Pipeline calls with the server's refiners, default refiner and cost limits applied."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from numpy.typing import ArrayLike

from boxscout.errors import InvalidInputError
from boxscout.pipeline.images import ImageSource, OpenImage, WorkingImage, load_image
from boxscout.pipeline.options import (
    EDGE_MAP_SIDE,
    NO_REFINER,
    EdgeOptions,
    ImageOptions,
    Options,
    RefineOptions,
)
from boxscout.pipeline.plan import Plan
from boxscout.pipeline.proposer import Proposer
from boxscout.pipeline.results import Label, Proposals
from boxscout.pipeline.timing import CancellationCheck
from boxscout.server.core.costs import CostLimits, check_result_size
from boxscout.settings import ServerSettings
from boxscout_core.arrays import Floats

InputBoxes = tuple[ArrayLike, ArrayLike | None, Sequence[Label] | None]  # boxes, scores, labels

_PREVIEW_SIDE = 1600


class Operations:
    """The operations that worker threads run, shared by all protocols."""

    def __init__(self, settings: ServerSettings, proposer: Proposer) -> None:
        self._proposer = proposer
        self.default_refiner, self.refiners = _select_refiners(settings, proposer)
        self.limits = CostLimits(settings.max_side_limit, settings.max_tiles, proposer.catalog)

    def get_info(self) -> dict[str, Any]:
        """The version, the device, and the loaded models."""
        info = self._proposer.info()
        unloaded = set(info["refiners"]) - set(self.refiners)
        models = {name: digest for name, digest in info["models"].items() if name not in unloaded}
        info["embedding_refiners"] = [x for x in self.refiners if x in info["embedding_refiners"]]
        return {**info, "refiners": self.refiners, "models": models}

    def warm_up(self) -> None:
        self._proposer.warm_up(self.refiners)

    def find_proposals(
        self,
        image: ImageSource,
        options: Mapping[str, Any],
        is_cancelled: CancellationCheck | None = None,
    ) -> Proposals:
        plan = self._make_plan(options) if options else self._default_plan
        self._check_costs(image, plan.options)
        result = self._proposer.run_plan(image, plan, is_cancelled=is_cancelled)
        check_result_size(result)
        return result

    def refine_boxes(
        self,
        image: ImageSource,
        input_boxes: InputBoxes,
        options: Mapping[str, Any],
        is_cancelled: CancellationCheck | None = None,
    ) -> Proposals:
        if not self.refiners:
            raise InvalidInputError("this server runs no refiner")
        options = {"refiner": self.refiners[0], **options}
        # Parsing also rejects unknown names, which could collide with keyword arguments.
        parsed = self._parse_options(RefineOptions, options)
        self._check_costs(image, self._proposer.resolve_options(parsed))
        return self._proposer.refine(image, *input_boxes, is_cancelled=is_cancelled, **options)

    def detect_edges(
        self,
        image: ImageSource,
        options: Mapping[str, Any],
        is_cancelled: CancellationCheck | None = None,
    ) -> tuple[Floats, Floats]:
        """Magnitudes and angles, (height, width). A size over the limit is not downscaled."""
        parsed = EdgeOptions.parse({"max_side": EDGE_MAP_SIDE, **options})
        side = parsed.max_side
        if parsed.edges != "network" and "max_side" not in options:
            side = min(max(self.read_image_size(image)), EDGE_MAP_SIDE)
        self.limits.check_side("max_side", side, parsed)
        return self._proposer.edges(image, is_cancelled=is_cancelled, **options)

    def load_preview(self, image: ImageSource, options: Mapping[str, Any]) -> WorkingImage:
        """The decoded image, with a longer side of at most 1600 pixels."""
        parsed = ImageOptions.parse({"max_side": _PREVIEW_SIDE, **options})
        side = min(parsed.max_side or _PREVIEW_SIDE, _PREVIEW_SIDE)
        return load_image(image, side, exif=parsed.exif, limits=self._proposer.limits)

    @cached_property
    def _default_plan(self) -> Plan:
        return self._make_plan({})

    def _make_plan(self, options: Mapping[str, Any]) -> Plan:
        parsed = self._parse_options(Options, {"refiner": self.default_refiner, **options})
        return self.limits.limit_auto_tiles(self._proposer.make_plan(parsed))

    def _parse_options[T: RefineOptions](self, model: type[T], options: Mapping[str, Any]) -> T:
        parsed = model.parse(options)
        if parsed.uses_refiner and parsed.refiner not in self.refiners:
            available = ", ".join([*self.refiners, NO_REFINER])
            raise InvalidInputError(
                f"refiner: {parsed.refiner!r} is not among this server's refiners ({available})"
            )
        return parsed

    def _check_costs(self, image: ImageSource, resolved: RefineOptions) -> None:
        self.limits.check_side("max_side", resolved.max_side, resolved)
        if isinstance(resolved.tile, int):
            self.limits.check_side("tile", resolved.tile, resolved)
        # With `auto`, the plan of a proposal request already holds its tile limit.
        if resolved.tile and not (isinstance(resolved.tile, str) and isinstance(resolved, Options)):
            self.limits.check_tiles(self.read_image_size(image), resolved)

    def read_image_size(self, image: ImageSource) -> tuple[int, int]:
        """(width, height) in pixels after EXIF orientation, from the header alone."""
        opened = OpenImage(image, limits=self._proposer.limits)
        return opened.width, opened.height


def _select_refiners(settings: ServerSettings, proposer: Proposer) -> tuple[str, list[str]]:
    """The default refiner, and those to load, with the default first."""
    listed = [name.strip() for name in (settings.refiners or "").split(",") if name.strip()]
    default = settings.refiner or next(iter(listed), proposer.default_refiner)
    if listed and default not in (*listed, NO_REFINER):
        raise InvalidInputError(f"refiner: {default!r} is not among --refiners {settings.refiners}")
    names = dict.fromkeys([default, *(listed or proposer.catalog.refiners)])
    loaded = [name for name in names if name != NO_REFINER]
    for name in loaded:
        proposer.catalog.check_refiner(name)
    return default, loaded
