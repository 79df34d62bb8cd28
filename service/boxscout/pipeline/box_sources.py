"""The view that each box is from, so that a later stage can read that view's feature maps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxscout.pipeline.views import View, find_finest_views
from boxscout_core.arrays import Floats
from boxscout_models.refiner.ranked import RankedBoxes

Columns = dict[str, Any]  # by attribute of Proposals; each has one row per box
type _Indexes = NDArray[np.intp]


class BoxSources(NamedTuple):
    """For n boxes: each one's view, and the (n, 4) boxes in the pixels of their views."""

    view_indexes: _Indexes
    boxes: Floats
    rows: _Indexes  # in the views' boxes concatenated; from -n to -1 for the caller's own boxes

    @classmethod
    def from_views(cls, view_boxes: Sequence[RankedBoxes]) -> BoxSources:
        boxes = [ranked.boxes for ranked in view_boxes]
        indexes = np.repeat(np.arange(len(boxes)), [*map(len, boxes)])
        return cls(indexes, np.concatenate(boxes), np.arange(len(indexes)))

    @classmethod
    def from_image(cls, views: Sequence[View], image_boxes: Floats) -> BoxSources:
        """Assign each of the caller's boxes to the finest view that contains it."""
        indexes = find_finest_views(views, image_boxes)
        sources = cls(indexes, np.empty_like(image_boxes), np.arange(-len(indexes), 0))
        for index, group in sources.group_by_view().items():
            sources.boxes[group] = views[index].map_from_image(image_boxes[group])
        return sources

    def take(self, indexes: _Indexes) -> BoxSources:
        return BoxSources(self.view_indexes[indexes], self.boxes[indexes], self.rows[indexes])

    def concatenate(self, other: BoxSources) -> BoxSources:
        return BoxSources(*(np.concatenate([self[index], other[index]]) for index in range(3)))

    def group_by_view(self) -> dict[int, _Indexes]:
        """The indexes of each view's boxes. With no box, view 0 still gives the columns' shapes."""
        order = np.argsort(self.view_indexes, kind="stable")
        indexes, starts = np.unique(self.view_indexes[order], return_index=True)
        return dict(zip(indexes.tolist() or [0], np.split(order, starts[1:]), strict=True))


def gather_columns(parts: Sequence[Columns], groups: dict[int, _Indexes]) -> Columns:
    """Join the columns of the views of ``group_by_view``, in the boxes' original order."""
    order = np.argsort(np.concatenate(list(groups.values())))
    columns: Columns = {}
    for name, first in parts[0].items():
        if isinstance(first, list):
            values = [value for part in parts for value in part[name]]
            columns[name] = [values[index] for index in order]
        else:
            columns[name] = np.concatenate([part[name] for part in parts])[order]
    return columns
