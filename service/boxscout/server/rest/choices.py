"""The page's own route: which options this server accepts for an image."""

from typing import Any

import orjson
from fastapi import Response

from boxscout.errors import InvalidInputError
from boxscout.pipeline.options import NO_REFINER, Options
from boxscout.pipeline.plan import resolve_options
from boxscout.pipeline.results import MIN_LABEL_CONFIDENCE
from boxscout.server.core.service import Call
from boxscout.server.rest.calls import Upload

# The page's tile options, by their value in the form. The empty one is the refiner's default.
_TILE_OPTIONS = {"": {}, "0": {"tile": 0}, "256": {"tile": 256}, "512": {"tile": 512}}


def handle_choices(_: Call, upload: Upload) -> Response:
    """For each refiner: the accepted tile sides, and whether it has classes and embeddings."""
    operations = upload.service.operations
    width, height = size = operations.read_image_size(upload.body)

    def is_accepted(refiner: str, options: dict[str, Any]) -> bool:
        try:
            parsed = Options.parse({"refiner": refiner, **options})
            resolved = resolve_options(parsed, operations.limits.catalog)
            if resolved.tile:
                operations.limits.check_tiles(size, resolved)
        except InvalidInputError:
            return False
        return True

    refiners = {
        name: {
            "tiles": [tile for tile, option in _TILE_OPTIONS.items() if is_accepted(name, option)],
            "has_classes": is_accepted(name, {"labels": True, "tile": 0}),
            "has_embeddings": is_accepted(name, {"embeddings": True, "tile": 0}),
        }
        for name in (*operations.refiners, NO_REFINER)
    }
    reply = {"width": width, "height": height, "refiners": refiners}
    reply["min_label_confidence"] = MIN_LABEL_CONFIDENCE
    return Response(orjson.dumps(reply), media_type="application/json")
