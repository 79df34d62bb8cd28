"""Runs the peers in their own environment: pickled requests in, boxes and seconds out."""

import pickle
import sys
import time
from functools import cache
from typing import Any

import cv2
import numpy as np

# boxscout's working size. At full size, a large photograph would take OpenCV many minutes.
_WORKING_SIDE = 512
_PRESETS = {
    "single": "switchToSingleStrategy",
    "fast": "switchToSelectiveSearchFast",
    "quality": "switchToSelectiveSearchQuality",
}


def run_selective_search(encoded: bytes, preset: str) -> np.ndarray:
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    image = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR)
    scale = min(1, _WORKING_SIDE / max(image.shape))
    search.setBaseImage(cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    getattr(search, _PRESETS[preset])()
    return np.divide(search.process(), scale)


def run_edge_boxes(maps: tuple[np.ndarray, np.ndarray], alpha: float, beta: float) -> np.ndarray:
    finder = cv2.ximgproc.createEdgeBoxes(alpha=alpha, beta=beta, maxBoxes=1000)
    return finder.getBoundingBoxes(*maps)[0]


def run_dlib(encoded: bytes) -> np.ndarray:
    import dlib  # A boxscout environment has no dlib, and a peers environment no boxscout.

    rectangles: list[dlib.rectangle] = []
    image = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR_RGB)
    dlib.find_candidate_object_locations(image, rectangles)
    return np.array([(box.left(), box.top(), box.width(), box.height()) for box in rectangles])


@cache
def _get_proposer() -> Any:
    from boxscout import Proposer

    return Proposer("cpu", threads=1)


def run_boxscout(encoded: bytes, options: dict[str, Any]) -> np.ndarray:
    return _get_proposer().propose(encoded, **options).xywh


def run_boxscout_box_stage(maps: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    import boxscout_core

    boxes, _ = boxscout_core.edge_boxes(*maps)
    boxes[:, 2:] -= boxes[:, :2]
    return boxes


def main() -> None:
    cv2.setNumThreads(0)
    while sys.stdin.buffer.peek(1):
        name, *arguments = pickle.load(sys.stdin.buffer)
        start = time.perf_counter()
        rectangles = globals()[name](*arguments)
        seconds = time.perf_counter() - start
        boxes = np.array(rectangles, np.float32).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        pickle.dump((boxes, seconds), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
