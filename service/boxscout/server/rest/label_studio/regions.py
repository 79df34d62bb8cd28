"""Label Studio's requests, and conversion between its regions and boxes in pixels."""

import math
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from boxscout.server.rest.label_studio.config import LabelConfig

# x1, y1, x2, y2 in pixels.
Box = Sequence[float]
Size = tuple[int, int]


class RegionValue(msgspec.Struct):
    """Percentages of the image's sides, and degrees clockwise about the corner (x, y)."""

    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0
    rotation: float = 0
    rectanglelabels: list[str] = []
    labels: list[str] = []


class RegionResult(msgspec.Struct):
    """What one control tag says about a region. A region's results share an ``id``."""

    type: str
    id: str = ""
    from_name: str = ""
    to_name: str = ""
    value: msgspec.Raw = msgspec.Raw(b"{}")  # Its form depends on ``type``.


class Annotation(msgspec.Struct):
    result: list[RegionResult] | None = None


class Task(msgspec.Struct):
    id: int
    data: dict[str, msgspec.Raw]
    drafts: list[Annotation] = []


class PredictParameters(msgspec.Struct):
    context: Annotation | None = None  # In interactive mode, the regions that the user drew.


class PredictRequest(msgspec.Struct):
    tasks: list[Task]
    label_config: str
    project: str = ""
    params: PredictParameters = msgspec.field(default_factory=PredictParameters)


class SetupRequest(msgspec.Struct):
    schema: str
    project: str = ""
    access_token: str | None = None


class Region(msgspec.Struct):
    """A rectangle with its labels, and the names of the tags that it belongs to."""

    value: RegionValue
    labels: list[str]
    control_names: dict[str, str]

    def compute_box(self, size: Size) -> Box:
        """The axis-aligned box around the rectangle, clipped to an image of (width, height)."""
        value, pixels_per_percent = self.value, np.array(size) / 100
        width, height = (value.width, value.height) * pixels_per_percent
        cos, sin = math.cos(math.radians(value.rotation)), math.sin(math.radians(value.rotation))
        offsets = np.array([[0, 0], [width, 0], [0, height], [width, height]])
        corners = (value.x, value.y) * pixels_per_percent + offsets @ [[cos, sin], [-sin, cos]]
        corners = corners.clip(0, size)
        return [*corners.min(0).tolist(), *corners.max(0).tolist()]


def read_regions(results: Iterable[RegionResult], config: LabelConfig) -> dict[str, Region]:
    """The rectangles on the configuration's image, by id."""
    regions: dict[str, Region] = {}
    for index, result in enumerate(results):
        is_relevant = result.type in ("rectangle", "rectanglelabels", "labels")
        if not is_relevant or result.to_name != config.image_name:
            continue
        value = msgspec.json.decode(result.value, type=RegionValue)
        if value.width and value.height:
            region = regions.setdefault(result.id or str(index), Region(value, [], {}))
            region.labels += value.rectanglelabels or value.labels
            region.control_names[result.type] = result.from_name
    return regions


def make_region_value(box: Box, size: Size) -> RegionValue:
    x1, y1, x2, y2 = (100 * value / side for value, side in zip(box, size * 2, strict=True))
    return RegionValue(x1, y1, min(x2, 100) - x1, min(y2, 100) - y1)


def encode_region(
    region: Region, score: float, size: Size, config: LabelConfig
) -> list[dict[str, Any]]:
    """One result for each of the region's tags."""
    names = ("x", "y", "width", "height", "rotation")
    geometry = {name: getattr(region.value, name) for name in names}
    shared = {"id": secrets.token_hex(5), "to_name": config.image_name, "score": score}
    shared |= {"original_width": size[0], "original_height": size[1], "image_rotation": 0}
    return [
        {
            **shared,
            "type": result_type,
            "from_name": name,
            "value": geometry
            | ({} if result_type == "rectangle" else {result_type: region.labels}),
        }
        for result_type, name in region.control_names.items()
        if region.labels or result_type != "labels"
    ]
