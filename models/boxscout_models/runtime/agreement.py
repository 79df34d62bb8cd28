"""Checks a device against the CPU, on a generated image."""

import cv2
import numpy as np

from boxscout_core.arrays import Floats, Pixels
from boxscout_models.errors import DeviceError
from boxscout_models.runtime.sessions import Runtime
from boxscout_models.store import SHIPPED, StoredModel

# Rounding errors in scores (0 to 1) and in pixels are at most a hundredth of these.
_SCORE_TOLERANCE, _PIXEL_TOLERANCE = 0.01, 0.5
# One box for each pyramid level.
_BOXES = np.array([[20, 30, 70, 90], [90, 20, 230, 140], [10, 8, 250, 245]], np.float32)


def check_agreement(runtime: Runtime) -> None:
    """Raise ``DeviceError`` unless the edge network and ``fast`` agree with the CPU."""
    expected = _compute_outputs(Runtime("cpu", 1, is_batched=True))
    for name, actual in _compute_outputs(runtime).items():
        difference = np.abs(actual - expected[name]).max()
        tolerance = _PIXEL_TOLERANCE if name in ("cell_boxes", "regressed") else _SCORE_TOLERANCE
        if not difference <= tolerance:
            raise DeviceError(
                f"on a test image, its `{name}` differs from the CPU's by {difference:.3g}"
            )


def _compute_outputs(runtime: Runtime) -> dict[str, Floats]:
    edges, refiner = (StoredModel.open(SHIPPED / name) for name in ("network", "fast"))
    chain = [runtime.load_graph(edges, name) for name in ("trunk.onnx", "decoder.onnx")]
    chain += [runtime.load_graph(refiner, name) for name in ("trunk.onnx", "pyramid.onnx")]
    features = runtime.extract_features(chain, _draw_test_image())
    head_outputs = features.run_box_graph(runtime.load_graph(refiner, "heads.onnx"), _BOXES)
    return {name: features[name] for name in ("strength", "cell_objectness", "cell_boxes")} | {
        name: head_outputs[name] for name in ("objectness", "iou", "regressed")
    }


def _draw_test_image() -> Pixels:
    """Draw an ellipse and a rectangle in the first two boxes, on a noisy background."""
    pixels = np.random.default_rng(0).integers(90, 130, (256, 256, 3), np.uint8)
    cv2.ellipse(pixels, (45, 60), (24, 29), 0, 0, 360, (220, 40, 30), cv2.FILLED)
    cv2.rectangle(pixels, (94, 24), (226, 136), (20, 60, 200), cv2.FILLED)
    return pixels
