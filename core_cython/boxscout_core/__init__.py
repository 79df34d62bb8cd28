"""Edges, Edge Boxes, Selective Search and box operations: arrays in, arrays out, no GIL."""

from boxscout_core.boxes import box_iou, iou_guided_nms, nms
from boxscout_core.edgeboxes import edge_boxes
from boxscout_core.edges.thinning import thin_edges
from boxscout_core.selectivesearch import Strategies, selective_search

__all__ = [
    "Strategies",
    "box_iou",
    "edge_boxes",
    "iou_guided_nms",
    "nms",
    "selective_search",
    "thin_edges",
]
